"""Copies a box out of an array that goes on beyond its ends, as under `numpy.pad`."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place
from mpishard.executor.runner import Task
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core import Block, Frame, Plan, Primitive, Routine
from mpishard.planner.boundary import Modes
from mpishard.planner.planning import window_step


def _plan(
    x: ArraySpec, *, shifts: tuple[int, ...], modes: Modes, splits: tuple[Split, ...] | None = None
) -> Plan:
    result = x if splits is None else assembled(x.sharding.mesh, splits, x.dtype)
    target = result.layout.without_halo()
    windows = tuple(
        tuple(range(start - shift, stop - shift) for start, stop in pairwise(offsets))
        for offsets, shift in zip(target.offsets, shifts)
    )
    step = window_step(x.layout, target, windows, x.dtype, modes or None)

    def prepare(place: Place) -> Routine:
        frame, algorithm = Frame.of(result), algorithm_for(step, place.communicator, place.device)

        def run(operands: tuple[Any, ...]) -> Block:
            Task(algorithm, place.buffers, operands[0].local, (out := frame.new()).local).run()
            return out

        return run

    return Plan(result, prepare, lambda: [step])


extend_p = Primitive("extend", _plan, writes=(), aliases=())
"""Element i of the result is element `i - shifts` of `x`. One step moves all, corners included.

Under the mode None, what comes from beyond the ends is left unset. `splits` are those of the result,
unless that has the shape and the sharding of `x`.
"""
