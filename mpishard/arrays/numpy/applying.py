"""Applies a user's function along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete, splits_in
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import transposed
from mpishard.arrays.shard_map.wrapper import shard_map
from mpishard.executor.memory.buffers import to_host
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
    everywhere, (*others, along) = Sharding(arr.mesh), splits_in(lines)
    # The ranks call it unequally often, so it gets whole plain arrays, which need no messages.
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    extras = {key: each for key, each in given.items() if isinstance(each, ShardedArray)}
    for each in (first, *extras.values()):
        check_replicable("apply_along_axis", each._value.spec)

    def on_line(line: Any, *wholes: Any) -> Any:
        values = given | dict(zip(extras, map(to_host, wholes)))
        named = {name: values[name] for name in kwargs}
        return to_host(func1d(to_host(line), *map(values.get, range(len(args))), **named))

    def mapped(function: Any, x: ShardedArray, sharding: Sharding, expected: Any) -> Any:
        known: Any = pick_form(tuple, expected)()  # jit needs the shape and dtype beforehand.
        spec = ArraySpec._make((*known, sharding)) if known else None
        inputs = [sharding, *[everywhere] * len(extras)]
        return shard_map(function, inputs, sharding, out_shapes=spec)(x, *extras.values())

    model = mapped(on_line, first, everywhere, lambda: _guessed(on_line, first, *extras.values()))
    if along.axes:
        sharding = default_sharding(arr.mesh, lines.shape[:-1])
    else:
        sharding = assembled(arr.mesh, others, arr.dtype).sharding

    def on_block(block: Any, *wholes: Any) -> Any:
        block, *plain = map(to_host, (block, *wholes))  # A GPU would wait at every line.
        found = np.zeros(block.shape[:-1] + model.shape, model.dtype)
        for index in np.ndindex(block.shape[:-1]):
            found[index] = on_line(block[index], *plain)
        return found

    result = mapped(
        on_block, lines, sharding, lambda: (lines.shape[:-1] + model.shape, model.dtype)
    )
    return transposed(result, [*range(axis), *range(last, result.ndim), *range(axis, last)])


def _guessed(on_line: Callable[..., Any], *arrays: ShardedArray) -> Any:
    """The shape and dtype for a line of ones. A program raises if the real first line gives others."""
    with pushed(None), np.errstate(all="ignore"):
        found = on_line(*(np.ones(each.shape, each.dtype) for each in arrays))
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
