"""Looks values up in tables."""

from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import unless_none, zero_element
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted, replicated, scalar_if_0d
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import along
from mpishard.arrays.numpy.sorting import in_any_order
from mpishard.arrays.reducing import complain
from mpishard.layout.splits import is_replicated
from mpishard.ops.order import searching

TRAVELS_UP_TO = 1 << 20
"""The most bytes of a table, or of keys, that are sent to every rank."""


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, keys, *order = lifted(a, v, *unless_none(sorter))
    np.searchsorted(zero_element(table), zero_element(keys), side, *map(zero_element, order))
    if order:
        table = _permuted(table, *order)
    by_blocks = _keys_travel(keys, table)
    if by_blocks or _travels(table):
        return scalar_if_0d(apply(searching.search_p, keys, table, side=side, by_blocks=by_blocks))
    return scalar_if_0d(apply(searching.routed_search_p, keys, table, side=side))


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    keys, table = lifted(element, test_elements)
    np.isin(zero_element(keys), zero_element(table), kind=kind)
    table = in_any_order(table)
    by_blocks = _keys_travel(keys, table)
    if by_blocks or _travels(table):
        found = apply(searching.isin_p, keys, table, kind=kind, by_blocks=by_blocks)
    else:
        found = apply(searching.routed_isin_p, keys, np.sort(table))
    return np.logical_not(found, out=found) if invert else found


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    keys, bins = lifted(x, bins)
    np.digitize(zero_element(keys), zero_element(bins))
    if _travels(bins):
        return scalar_if_0d(apply(searching.digitize_p, keys, bins, right=bool(right)))
    rises = np.all(bins[:-1] <= bins[1:], keepdims=True)
    monotonic = rises | (bins[:-1] >= bins[1:])
    complain(~monotonic, "the bins both rise and fall.\nSort them first.", ValueError)
    rises = rises[0, ...]
    found = searchsorted(np.where(rises, bins, bins[::-1]), keys, "left" if right else "right")
    return scalar_if_0d(np.where(rises, found, len(bins) - found))


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    keys, points, values = lifted(x, xp, fp)
    options = map(scalar_if_0d, (left, right, period))
    dtype = np.interp(
        zero_element(keys), zero_element(points), zero_element(values), *options
    ).dtype
    if len(points) != len(values):
        raise ValueError(f"xp has {len(points)} points, but fp has {len(values)} values.")
    if not len(points):
        if keys.size or period is not None:
            raise ValueError("xp and fp are empty, so there is nothing to interpolate between.")
        return keys.astype(dtype)
    if period is not None:
        left = right = None
        keys, points, values = _one_period(keys, points, values, abs(period))
    ends = [
        along(values, 0, at) if given is None else lifted(keys, given)[1]
        for at, given in ((0, left), (-1, right))
    ]
    small = _travels(points) and _travels(values)
    primitive = searching.interp_p if small else searching.routed_interp_p
    return scalar_if_0d(apply(primitive, keys, points, values, *map(replicated, ends), dtype=dtype))


def _one_period(keys: Any, points: Any, values: Any, period: Any) -> list[ShardedArray]:
    """The keys within it, and a sorted table with one more point beyond each of its ends."""
    keys, points = (np.remainder(each, period, dtype=np.float64) for each in (keys, points))
    order = np.argsort(points)
    points, values = points[order], values[order]
    points = np.concatenate([points[-1:] - period, points, points[:1] + period])
    return lifted(keys, points, np.concatenate([values[-1:], values, values[:1]]))


def _travels(table: ShardedArray) -> bool:
    return table.nbytes <= TRAVELS_UP_TO or is_replicated(table._value.spec)


def _keys_travel(keys: ShardedArray, table: ShardedArray) -> bool:
    """Whether it is best that each block of the table sees all keys."""
    if is_replicated(table._value.spec):
        return False
    return _travels(keys) and (keys.size < table.size or not _travels(table))


def _permuted(table: ShardedArray, sorter: ShardedArray) -> Any:
    if sorter.shape != table.shape:
        raise ValueError(f"sorter has shape {sorter.shape}, but the array has {table.shape}.")
    outside = np.any((sorter < -len(table)) | (sorter >= len(table)))
    complain(outside, "sorter is not an order of the array: an index is out of range.", ValueError)
    return table[sorter]
