"""Slices whose starts are run-time values. The result's layout does not depend on them."""

from typing import Any

import numpy as np

from mpishard.layout.box import Shape
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.comm.movement import resharded, scalar_in
from mpishard.ops.core import Block, primitive
from mpishard.ops.core.plan import exchange_if_split
from mpishard.ops.loops.elementwise import update_p
from mpishard.ops.shape.views import slice_p


def _slice_rule(x: ArraySpec, *starts: Any, shape: Shape, from_end: bool) -> ArraySpec:
    mesh = x.sharding.mesh
    splits = [
        split if length == split.length else Split.balanced(mesh, split.axes, length)
        for split, length in zip(splits_of(x), shape)
    ]
    return assembled(mesh, splits, x.dtype)


@primitive("dynamic_slice", _slice_rule, exchange_if_split, writes=(), aliases=())
def dynamic_slice_p(
    result: ArraySpec, x: Block, *starts: Any, shape: Shape, from_end: bool
) -> Block:
    out = Block(result)
    update_p.run((out, _clamped(x, starts, shape, from_end)), {"function": np.copyto})
    return out


@primitive(
    "dynamic_update_slice", lambda x, *others, from_end: x, exchange_if_split, writes=(), aliases=()
)
def dynamic_update_slice_p(
    result: ArraySpec, x: Block, update: Block, *starts: Any, from_end: bool
) -> Block:
    out = resharded(x, result.sharding)
    target = _clamped(out, starts, update.spec.shape, from_end)
    update_p.run((target, update), {"function": np.copyto})
    return out


def _clamped(x: Block, starts: tuple[Any, ...], shape: Shape, from_end: bool) -> Any:
    """The view of this shape that lies within `x` and begins nearest to `starts`."""
    index = []
    for given, size, length in zip(starts, shape, x.spec.shape):
        start = int(scalar_in(given))
        start = min(max(start + length if from_end and start < 0 else start, 0), length - size)
        index.append(range(start, start + size))
    return slice_p.run((x,), {"index": tuple(index)})
