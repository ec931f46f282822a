"""Joins arrays. The result is cut to suit the pieces, whose elements then move straight into place."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import integer
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, holds_sharded, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign, delivered
from mpishard.arrays.core.views import along
from mpishard.arrays.rearranging import allocated, unviewed
from mpishard.layout.growing import joined
from mpishard.layout.spec import checked_dtype
from mpishard.ops.core import WEAK_TYPES


@implements(np.concatenate, np.concat)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    axis = None if axis is None else integer(axis)
    if isinstance(arrays, ShardedArray) and arrays.ndim > 1 and len(arrays):
        arrays = [_rows_joined(arrays, axis)]
    given = list(arrays)
    pieces = [np.ravel(each) if axis is None else each for each in map(arraylike, given)]
    if out is not None and dtype is not None:
        raise TypeError("concatenate takes out= or dtype=, but not both.")
    shape, dim = _joined_shape(pieces, axis or 0)
    if out is not None and np.shape(out) != shape:
        raise ValueError(f"out= has shape {np.shape(out)}, but the result has {shape}.")
    # NumPy finds the dtype, and refuses casts, on stand-ins without elements.
    samples: Any = [
        g if g.__class__ in WEAK_TYPES else np.empty(0, p.dtype) for g, p in zip(given, pieces)
    ]
    wanted = dtype if out is None else out.dtype
    dtype = np.concatenate(samples, axis=None, dtype=wanted, casting=casting).dtype
    if not holds_sharded(pieces):
        pieces[0] = lifted(pieces[0], out)[0]

    starts = list(accumulate((each.shape[dim] for each in pieces), initial=0))
    specs = [(at, p._value.spec) for at, p in zip(starts, pieces) if isinstance(p, ShardedArray)]
    result = allocated(*joined(specs, dim, shape), checked_dtype(dtype))
    for piece, start, stop in zip(pieces, starts, starts[1:]):
        if piece.size:
            assign(along(result, dim, slice(start, stop)), piece)
    return delivered(unviewed(result), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if isinstance(arrays, ShardedArray):
        rows: Any = arrays
        return concatenate([np.moveaxis(rows, 0, axis)], 0, out, dtype=dtype, casting=casting)
    pieces = list(map(arraylike, arrays))
    if len(shapes := {each.shape for each in pieces}) != 1:
        raise ValueError(f"stack needs arrays of one shape, but got {sorted(shapes)}.")
    axis = normalize_axis_index(axis, pieces[0].ndim + 1)
    pieces = [np.expand_dims(each, axis) for each in pieces]
    return concatenate(pieces, axis, out, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    if isinstance(tup, ShardedArray) and tup.ndim > 1:
        pieces: Any = tup if tup.ndim > 2 else [tup]
    else:
        pieces = [np.atleast_2d(arraylike(each)) for each in tup]
    return concatenate(pieces, dtype=dtype, casting=casting)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    pieces = [np.atleast_1d(arraylike(each)) for each in tup]
    return concatenate([each[:, None] if each.ndim == 1 else each for each in pieces], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arraylike(arr), arraylike(values)], axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    depths, ndims = zip(*_leaves(arrays, 0))
    if len(set(depths)) > 1:
        raise ValueError(
            f"block needs all arrays at one depth of lists, not {sorted(set(depths))}."
        )
    if not depths[0]:
        return arrays.reshard(arrays.sharding)
    ndim = max(depths[0], *ndims)

    def assembled(part: Any, axis: int) -> Any:
        if isinstance(part, list):
            return np.concatenate([assembled(each, axis + 1) for each in part], axis)
        leaf = arraylike(part)
        return leaf[(*[None] * (ndim - leaf.ndim), ...)]

    return assembled(arrays, ndim - depths[0])


def _leaves(part: Any, depth: int) -> Iterable[tuple[int, int]]:
    """For each array in nested lists, how deep it lies and its number of dimensions."""
    if isinstance(part, tuple):
        raise TypeError("block arranges arrays by lists, but got a tuple.")
    if not isinstance(part, list):
        return [(depth, arraylike(part).ndim)]
    if not part:
        raise ValueError("block cannot arrange an empty list.")
    return [leaf for each in part for leaf in _leaves(each, depth + 1)]


def _rows_joined(x: Any, axis: int | None) -> Any:
    """The concatenation of an array's rows, which is a reshape."""
    if axis is None:
        return x
    dim, row = normalize_axis_index(axis, x.ndim - 1), x.shape[1:]
    return np.moveaxis(x, 0, dim).reshape(*row[:dim], len(x) * row[dim], *row[dim + 1 :])


def _joined_shape(pieces: list[Any], axis: int) -> tuple[tuple[int, ...], int]:
    """And the axis, counted from the front."""
    if not pieces or not pieces[0].ndim:
        raise ValueError("concatenate needs one or more arrays, of one or more dimensions.")
    first = pieces[0].shape
    dim = normalize_axis_index(axis, len(first))
    before, after = first[:dim], first[dim + 1 :]
    for number, shape in enumerate(each.shape for each in pieces):
        if (len(shape), shape[:dim], shape[dim + 1 :]) != (len(first), before, after):
            raise ValueError(
                f"arrays that are joined along axis {dim} must match in all other dimensions, but "
                f"array 0 has shape {first} and array {number} has shape {shape}."
            )
    return (*before, sum(each.shape[dim] for each in pieces), *after), dim
