"""Schedules."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mpishard.layout.box import Shape
from mpishard.layout.mesh import describe
from mpishard.layout.sharding import Sharding
from mpishard.planner import serial
from mpishard.planner.boundary import Modes
from mpishard.planner.cost import Cost, Network, cost_of
from mpishard.planner.printing import array_text, cost_text, sharding_text, step_text
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move


@dataclass(frozen=True, repr=False)
class Schedule:
    """The steps that take an array from one sharding to another. Made by `plan`."""

    shape: Shape
    """Of the whole array."""
    dtype: np.dtype[Any]
    """The type of its elements."""
    source: Sharding
    """How the array lies before."""
    target: Sharding
    """How it lies after."""
    steps: tuple[Move | Reduce, ...]
    """Each has an `op`, the name of what it does."""
    boundary: Modes | None = None
    """If the target's ghost cells are to be filled, the mode of each dimension."""

    @cached_property
    def cost(self) -> Cost:
        """The bytes, messages, scratch memory and time that running it takes."""
        return self.cost_on(Network())

    def cost_on(self, network: Network) -> Cost:
        """The cost, with the time estimated for this network."""
        return cost_of(self.steps, network)

    def describe(self, network: Network) -> str:
        """As `str`, with the time estimated for this network."""
        source, target = self.source, self.target
        change = " -> ".join(sharding_text(each, len(self.shape)) for each in (source, target))
        if target.mesh != source.mesh:
            change += f" on {describe(target.mesh)}"
        lines = [f"{array_text(self.shape, self.dtype)} on {describe(source.mesh)}: {change}"]
        lines += [f"  {n}. {step_text(step)}" for n, step in enumerate(self.steps, 1)]
        return "\n".join([*lines, cost_text(self.cost_on(network), network)])

    def verify(self) -> None:
        """Prove without data that the steps do their job, or raise `ShardingError` with the fault.

        Each element of the target must be written exactly once, from the right one of the source, and
        every send must have its receive.
        """
        from mpishard.planner.verification import verify

        verify(self.shape, self.dtype, (self.source, self.target), self.steps, self.boundary)

    def to_json(self) -> str:
        """The schedule as versioned JSON, which every later release reads."""
        return serial.dumps(
            self.shape, self.dtype, self.source, self.target, self.steps, self.boundary
        )

    @staticmethod
    def from_json(text: str | bytes) -> Schedule:
        """The schedule that `to_json` wrote. Its form is checked here, and its sense by `verify`."""
        return Schedule(*serial.loads(text))

    def __repr__(self) -> str:
        return self.describe(Network())
