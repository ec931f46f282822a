"""Applies a user's function along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete, replicated, splits_in
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import transposed
from mpishard.arrays.shard_map.wrapper import shard_map
from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import as_array
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import assembled
from mpishard.ops.core.stack import pick_form, pushed
from mpishard.ops.sharding.partition import check_replicable


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ShardedArray, *args: Any, **kwargs: Any
) -> ShardedArray:
    """`func1d` is given plain lines. All ranks also try it on the first, which sets the dtype."""
    axis, last = normalize_axis_index(axis, arr.ndim), arr.ndim - 1
    lines = transposed(complete(arr), [*range(axis), *range(axis + 1, arr.ndim), axis])
    if 0 in lines.shape[:-1]:
        raise ValueError(f"an array of shape {arr.shape} has no lines along axis {axis}.")
    first = lines[(*[0] * last, slice(None))]
    check_replicable("apply_along_axis", first._value.spec)
    everywhere, (*others, along) = Sharding(arr.mesh), splits_in(lines)
    # The ranks call it unequally often, so it must not be left to communicate.
    extras = [_whole(each) for each in args]
    named = {name: _whole(each) for name, each in kwargs.items()}

    def on_line(line: Any) -> Any:
        return as_array(func1d(line, *extras, **named))

    model = _mapped(on_line, first, everywhere, lambda: _guessed(on_line, first))
    if along.axes:
        sharding = default_sharding(arr.mesh, lines.shape[:-1])
    else:
        sharding = assembled(arr.mesh, others, arr.dtype).sharding

    def on_block(block: Any) -> Any:
        found = np.zeros_like(block, model.dtype, order="C", shape=block.shape[:-1] + model.shape)
        for index in np.ndindex(block.shape[:-1]):
            found[index] = on_line(block[index])
        return found

    result = _mapped(
        on_block, lines, sharding, lambda: (lines.shape[:-1] + model.shape, model.dtype)
    )
    return transposed(result, [*range(axis), *range(last, result.ndim), *range(axis, last)])


def _mapped(
    function: Callable[..., Any], x: ShardedArray, sharding: Sharding, expected: Callable[[], Any]
) -> Any:
    """Under jit, a result's shape and dtype must be known beforehand."""
    known = pick_form(tuple, expected)()
    spec = ArraySpec._make((*known, sharding)) if known else None
    return shard_map(function, sharding, sharding, out_shapes=spec)(x)


def _whole(value: Any) -> Any:
    if not isinstance(value, ShardedArray):
        return value
    check_replicable("apply_along_axis", value._value.spec)
    return as_array(replicated(complete(value)).local)


def _guessed(on_line: Callable[..., Any], line: ShardedArray) -> Any:
    """The shape and dtype for a line of ones. A program raises if the real first line gives others."""
    with pushed(None), np.errstate(all="ignore"):
        ones = place_of(line.mesh).buffers.xp.ones(line.shape, line.dtype)
        found = on_line(ones)
    return found.shape, found.dtype


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    """`func` is given sharded arrays."""
    ndim = a.ndim
    for axis in np.atleast_1d(axes).tolist():
        axis = normalize_axis_index(axis, ndim)
        a = func(a, axis)
        if a.ndim == ndim - 1:
            a = np.expand_dims(a, axis)
        if a.ndim != ndim:
            raise ValueError(f"func must give {ndim} or {ndim - 1} dimensions, but gave {a.ndim}.")
    return a
