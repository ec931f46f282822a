"""Copies a box out of an array that goes on beyond its ends, as under `numpy.pad`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place
from mpishard.executor.runner import Task
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core.block import Block, Frame
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.planner.boundary import Modes
from mpishard.planner.planning import window_step
from mpishard.planner.steps import Move


@dataclass(frozen=True)
class ExtensionPlan:
    """Element i of the result is element `i - shifts` of `x`. One step moves all, corners included."""

    x: ArraySpec
    shifts: tuple[int, ...]
    modes: Modes
    """Under None, the elements that come from beyond the ends are left unset."""
    splits: tuple[Split, ...] | None = None
    """Those of the result, unless it has the shape and the sharding of `x`."""

    @property
    def result(self) -> ArraySpec:
        x = self.x
        return x if self.splits is None else assembled(x.sharding.mesh, self.splits, x.dtype)

    @property
    def step(self) -> Move:
        target = self.result.layout.without_halo()
        windows = tuple(
            tuple(range(start - shift, stop - shift) for start, stop in pairwise(offsets))
            for offsets, shift in zip(target.offsets, self.shifts)
        )
        return window_step(self.x.layout, target, windows, self.x.dtype, self.modes or None)

    @property
    def steps(self) -> list[Move]:
        return [self.step]

    def routine(self, place: Place) -> Routine:
        frame, algorithm = (
            Frame.of(self.result),
            algorithm_for(self.step, place.communicator, place.device),
        )

        def run(operands: tuple[Any, ...]) -> Block:
            result = Block(frame.spec) if frame.layout.has_halo else frame.wrap(frame.allocate())
            Task(algorithm, place.buffers, operands[0].local, result.local).run()
            return result

        return run


extend_p = Prepared("extend", ExtensionPlan)
