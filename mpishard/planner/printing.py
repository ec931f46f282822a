"""Steps, costs and arrays as text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpishard.errors import listing
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding
from mpishard.planner.cost import Cost, Network, cost_of
from mpishard.planner.joint import Joint
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move
from mpishard.planner.units import counted, size_text, time_text


def cost_text(cost: Cost, network: Network) -> str:
    if not cost.total_bytes:
        return "moves nothing between ranks"
    speed = f"{network.bandwidth / 1e9:g} GB/s"
    if network.ranks_per_node > 1:
        speed += f" between nodes and {network.node_bandwidth / 1e9:g} GB/s within one"
    return (
        f"moves {size_text(cost.total_bytes)} in all; scratch {size_text(cost.scratch_bytes)} per "
        f"rank; about {time_text(cost.seconds, digits=2)} at {speed}"
    )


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
    if sharding.partial:
        kind = "" if sharding.reduction == "sum" else f" {sharding.reduction}"
        text += f" partial{kind} over {','.join(sharding.partial)}"
    return text


def step_text(step: Move | Reduce | Joint) -> str:
    cost = cost_of([step], Network())
    size, messages = size_text(cost.max_bytes), counted(cost.messages, "message")
    if not cost.total_bytes:
        traffic = "no messages"
    elif cost.total_bytes != cost.max_bytes * step.routes[0].target.mesh.size:
        traffic = f"up to {size} into a rank, {messages}"
    else:
        traffic = f"{size} into each rank, {messages}"
    fields = (
        [step.op, f"of {len(step.moves)} arrays"] if isinstance(step, Joint) else _step_fields(step)
    )
    return f"{'  '.join(fields)}   {traffic}"


def _step_fields(step: Move | Reduce) -> Iterator[str]:
    op, axes, joined, split = step.pattern
    yield op
    if isinstance(step, Reduce) and step.source.reduction != "sum":
        yield step.source.reduction
    if axes:
        yield "over " + ",".join(step.route.source.mesh.names[axis] for axis in axes)
    if joined or split:
        yield "dimension " + " -> ".join(
            ",".join(map(str, dims)) for dims in (joined, split) if dims
        )
    if step.route.modes and any(step.route.modes):
        modes = [mode or "-" for mode in step.route.modes]
        yield "boundary " + (modes[0] if len(set(modes)) == 1 else ",".join(modes))
