"""Gives each block another shape, on the rank that holds it. `splits` are those of the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core.block import Block, Frame
from mpishard.ops.core.primitive import Prepared, Routine


@dataclass(frozen=True)
class LocalPlan:
    """`kernel(frame, *elements)` gives a rank's block of the result, unless that is empty."""

    result: ArraySpec
    kernel: Callable[..., Array]
    view: bool

    def routine(self, place: Place) -> Routine:
        frame = Frame.of(self.result)

        def run(operands: tuple[Any, ...]) -> Block:
            if 0 in frame.shape:
                elements = frame.allocate()
            else:
                elements = self.kernel(frame, *(each.local for each in operands))
            return frame.wrap(elements, operands[0] if self.view else None)

        return run


def _plan_reshape(x: ArraySpec, *, splits: tuple[Split, ...], copy: bool | None) -> LocalPlan:
    """With None, a view on each rank whose strides allow one. False promises that all do."""
    return LocalPlan(_like(x, splits), _reshaped_copy if copy else _reshaped, view=not copy)


def _plan_broadcast(x: ArraySpec, *, splits: tuple[Split, ...]) -> LocalPlan:
    return LocalPlan(_like(x, splits), _broadcast, view=True)


def _plan_repeat(
    x: ArraySpec, counts: ArraySpec, *, axis: int, splits: tuple[Split, ...]
) -> LocalPlan:
    """The counts are split as `axis` is."""
    return LocalPlan(_like(x, splits), partial(_repeated, axis=axis), view=False)


reshape_p = Prepared("reshape", _plan_reshape)
broadcast_p = Prepared("broadcast", _plan_broadcast)
repeat_p = Prepared("repeat", _plan_repeat)


def _like(x: ArraySpec, splits: tuple[Split, ...]) -> ArraySpec:
    return assembled(x.sharding.mesh, splits, x.dtype)


def _reshaped(frame: Frame, x: Array) -> Array:
    return x.reshape(frame.shape)


def _reshaped_copy(frame: Frame, x: Array) -> Array:
    elements = frame.allocate()
    elements.reshape(x.shape)[...] = x
    return elements


def _broadcast(frame: Frame, x: Array) -> Array:
    elements: Array = frame.place.buffers.xp.broadcast_to(x, frame.shape)
    return elements


def _repeated(frame: Frame, x: Array, counts: Array, axis: int) -> Array:
    return frame.own(x.repeat(counts, axis), [x])
