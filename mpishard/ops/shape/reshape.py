"""Gives each block another shape, on the rank that holds it. `splits` are those of the result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core import Block, Frame, Plan, Primitive


def _local(
    x: ArraySpec, splits: tuple[Split, ...], kernel: Callable[..., Array], view: bool
) -> Plan:
    """`kernel(frame, *blocks)` gives a rank's block of the result, unless that is empty."""

    def run(frame: Frame, operands: tuple[Any, ...]) -> Block:
        found = (
            frame.allocate() if 0 in frame.shape else kernel(frame, *(x.local for x in operands))
        )
        return frame.wrap(found, operands[0] if view else None)

    result = assembled(x.sharding.mesh, splits, x.dtype)
    return Plan(result, lambda _: partial(run, Frame.of(result)))


def _plan_reshape(x: ArraySpec, *, splits: tuple[Split, ...], copy: bool | None) -> Plan:
    """With None, a view on each rank whose strides allow one. False promises that all do."""
    kernel = _reshaped_copy if copy else lambda frame, block: block.reshape(frame.shape)
    return _local(x, splits, kernel, view=not copy)


def _plan_broadcast(x: ArraySpec, *, splits: tuple[Split, ...]) -> Plan:
    return _local(x, splits, lambda f, block: f.place.buffers.xp.broadcast_to(block, f.shape), True)


def _plan_repeat(x: ArraySpec, counts: ArraySpec, *, axis: int, splits: tuple[Split, ...]) -> Plan:
    """The counts are split as `axis` is."""
    return _local(x, splits, partial(_repeated, axis), view=False)


reshape_p = Primitive(
    "reshape",
    _plan_reshape,
    writes=(),
    aliases=lambda given: () if given["copy"] else (0,),
    view=lambda given: given["copy"] is False,
)
broadcast_p = Primitive(
    "broadcast", _plan_broadcast, writes=(), aliases=(0,), view=True, any_strides=True
)
repeat_p = Primitive("repeat", _plan_repeat, writes=(), aliases=())


def _repeated(axis: int, frame: Frame, x: Array, counts: Array) -> Array:
    xp = frame.place.buffers.xp
    if xp is np:
        return frame.own(x.repeat(counts, axis), [x])
    # CuPy 14.0 takes no array of counts, and later ones wait for their sum.
    sources = counts.cumsum(dtype=np.intp).searchsorted(xp.arange(frame.shape[axis]), "right")
    return frame.own(x.take(sources, axis), [x])


def _reshaped_copy(frame: Frame, x: Array) -> Array:
    elements = frame.allocate()
    elements.reshape(x.shape)[...] = x
    return elements
