"""Schedules, and how they print."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mpishard.errors import listing
from mpishard.layout.box import Shape
from mpishard.layout.mesh import describe
from mpishard.layout.sharding import Sharding
from mpishard.planner.cost import BANDWIDTH, Cost, cost_of
from mpishard.planner.steps import Move
from mpishard.planner.units import counted, size_text, time_text


@dataclass(frozen=True, repr=False)
class Schedule:
    """The steps that take an array from one sharding to another. Made by `plan`."""

    shape: Shape
    dtype: np.dtype[Any]
    source: Sharding
    target: Sharding
    steps: tuple[Move, ...]
    """Each has an `op`, the name of what it does."""

    @cached_property
    def cost(self) -> Cost:
        """The bytes, messages, scratch memory and time that running it takes."""
        return cost_of(self.steps)

    def __repr__(self) -> str:
        ndim, cost = len(self.shape), self.cost
        change = f"{sharding_text(self.source, ndim)} -> {sharding_text(self.target, ndim)}"
        if self.target.mesh != self.source.mesh:
            change += f" on {describe(self.target.mesh)}"
        lines = [f"{array_text(self.shape, self.dtype)} on {describe(self.source.mesh)}: {change}"]
        lines += [f"  {n}. {_step_text(step)}" for n, step in enumerate(self.steps, 1)]
        if cost.total_bytes:
            lines.append(
                f"moves {size_text(cost.total_bytes)} in all; "
                f"scratch {size_text(cost.scratch_bytes)} per rank; "
                f"about {time_text(cost.seconds, digits=2)} at {BANDWIDTH / 1e9:g} GB/s"
            )
        else:
            lines.append("moves nothing between ranks")
        return "\n".join(lines)


def array_text(shape: Shape, dtype: np.dtype[Any]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def sharding_text(sharding: Sharding, ndim: int) -> str:
    axes = sharding.axes + ((),) * (ndim - len(sharding.axes))
    text = f"({', '.join('+'.join(names) or '-' for names in axes)})"
    if sharding.cuts:
        rules = (
            f"{dim}: [{listing(rule)}]" if isinstance(rule, tuple) else f"{dim}: {rule}"
            for dim, rule in sharding.cuts.items()
        )
        text += f" cuts {{{', '.join(rules)}}}"
    if halo := sharding._options().get("halo"):
        widths = halo if isinstance(halo, int) else [a if a == b else (a, b) for a, b in halo]
        text += f" halo {widths}"
    return text


def _step_text(step: Move) -> str:
    cost = cost_of([step])
    size, messages = size_text(cost.max_bytes), counted(cost.messages, "message")
    if not cost.total_bytes:
        traffic = "no messages"
    elif np.ptp(step.route.traffic.received):
        traffic = f"up to {size} into a rank, {messages}"
    else:
        traffic = f"{size} into each rank, {messages}"
    return f"{'  '.join(_step_fields(step))}   {traffic}"


def _step_fields(step: Move) -> Iterator[str]:
    op, axes, joined, split = step.pattern
    yield op
    if axes:
        yield "over " + ",".join(step.route.source.mesh.names[axis] for axis in axes)
    if joined or split:
        yield "dimension " + " -> ".join(
            ",".join(map(str, dims)) for dims in (joined, split) if dims
        )
    if step.route.modes and any(step.route.modes):
        modes = [mode or "-" for mode in step.route.modes]
        yield "boundary " + (modes[0] if len(set(modes)) == 1 else ",".join(modes))
