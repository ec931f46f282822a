"""Distinct values, and arrays as sets."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import unless_none
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted, replicated
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.numpy.sorting import in_any_order
from mpishard.ops.order.records import comparable, to_records_p, to_rows_p
from mpishard.ops.order.sorting import sort_blocks_p, sort_blocks_stably_p

REPLICATED_UP_TO = 64 << 10
"""A set of so many bytes is given to every rank, so that plain Python and NumPy can use it."""
_SLICES_VECTORS = len(np.unique([np.nan, np.nan], axis=0)) == 2
"""Older versions of NumPy take even a vector as slices along `axis`, and so ignore `equal_nan`."""


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    axis = None if axis is None else normalize_axis_index(axis, ar.ndim)
    by_slices = axis is not None and (ar.ndim > 1 or _SLICES_VECTORS)
    if not ar.size:
        flags = return_index, return_inverse, return_counts
        answer = np.unique(np.empty(ar.shape, ar.dtype), *flags, axis)
        return tuple(lifted(ar, *answer)[1:]) if any(flags) else lifted(ar, answer)[1]
    if by_slices:
        slices = np.moveaxis(ar, axis, 0)
        ar = apply(to_records_p, slices.reshape(len(slices), prod(slices.shape[1:])))
    equal_nan = bool(equal_nan) and ar.dtype.kind in "fcmM"
    values, index, counts = _distinct(ar, bool(return_index), bool(return_counts), equal_nan)
    inverse = _inverse(ar, values, equal_nan) if return_inverse else None
    if by_slices:
        values = apply(to_rows_p, values).reshape(-1, *slices.shape[1:])
        values = np.moveaxis(values, 0, axis)
    values, index, counts = _handy(values, index, counts)
    extras = unless_none(index, inverse, counts)
    return (values, *extras) if extras else values


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([unique(each) for each in lifted(ar1, ar2)]))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    if not return_indices:
        both = np.sort(np.concatenate([_as_set(each, assume_unique) for each in lifted(ar1, ar2)]))
        return _handy(both[:-1][both[:-1] == both[1:]])[0]
    sets, indices = zip(*(unique(each, return_index=True) for each in lifted(ar1, ar2)))
    both = np.concatenate(sets)
    order = np.argsort(both)
    both, index = both[order], np.concatenate(indices)[order]
    twins = both[:-1] == both[1:]
    return _handy(both[:-1][twins], index[:-1][twins], index[1:][twins])


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = np.concatenate([_as_set(each, assume_unique) for each in lifted(ar1, ar2)])
    values, counts = unique(both, return_counts=True, equal_nan=False)
    return _handy(values[counts == 1])[0]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    kept, dropped = lifted(ar1, ar2)
    kept = _as_set(kept, assume_unique)
    return _handy(kept[np.isin(kept, dropped, invert=True)])[0]


def _as_set(x: ShardedArray, assume_unique: Any) -> Any:
    return np.ravel(x) if assume_unique else unique(x)


def _distinct(x: ShardedArray, indexed: bool, counted: bool, equal_nan: bool) -> tuple[Any, ...]:
    """The sorted values and, where asked for, their first indices and their counts."""
    # Each block first drops its own repeats, so that few values cost little traffic.
    index = counts = None
    if indexed:
        values, index = apply(sort_blocks_stably_p, np.ravel(x))
    else:
        values = apply(sort_blocks_p, in_any_order(x))
    # Which of several complex NaNs stands for all is known only once they are sorted together.
    starts = _run_starts(values, equal_nan and x.dtype.kind != "c")
    values = values[starts]
    if not (indexed or counted):
        values = np.sort(values)
        return values[_run_starts(values, equal_nan)], None, None

    order = np.argsort(values)
    values = values[order]
    firsts = _run_starts(values, equal_nan)
    values = values[firsts]
    if index is not None:
        index = index[starts][order[firsts]]
    if counted:
        lengths = _gaps(np.flatnonzero(starts), x.size)[order]
        del order
        before = np.cumsum(lengths)
        before -= lengths
        del lengths
        counts = _gaps(before[firsts], x.size)
    return values, index, counts


def _run_starts(values: Any, equal_nan: bool) -> Any:
    """Where a vector differs from the element before."""
    differs = values[1:] != values[:-1]
    if equal_nan:
        missing = np.isnan(values)
        differs &= ~(missing[1:] & missing[:-1])
    starts = np.ones_like(values, bool)
    assign(starts[1:], differs)
    return starts


def _gaps(starts: Any, end: int) -> Any:
    gaps = end - starts
    np.subtract(starts[1:], starts[:-1], out=gaps[:-1])
    return gaps


def _inverse(x: ShardedArray, values: Any, equal_nan: bool) -> Any:
    table, keys = (
        each.view(comparable(x.dtype)) if x.dtype.names else each for each in (values, x)
    )
    inverse: Any = lifted(x, np.searchsorted(table, keys))[1]
    if equal_nan:
        return np.minimum(inverse, len(values) - 1, out=inverse)
    if x.dtype.kind in "fcmMV" and len(places := np.flatnonzero(values != values)):
        # Each NaN is a value of its own, and they stand in the order of a stable sort.
        missing = x != x
        inverse[missing] = places[np.argsort(np.argsort(x[missing]))]
    return inverse


def _handy(values: Any, *companions: Any) -> tuple[Any, ...]:
    if values.nbytes > REPLICATED_UP_TO:
        return values, *companions
    return tuple(None if each is None else replicated(each) for each in (values, *companions))
