"""Moves elements into a new array of another shape. The results are in C order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import is_split, replicated, splits_in
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import along, sliced
from mpishard.layout.box import Shape
from mpishard.layout.growing import spread
from mpishard.layout.mesh import Mesh
from mpishard.layout.reshaping import groups, reshaped_in_place
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core import bind
from mpishard.ops.creation.basic import empty_p
from mpishard.ops.shape.reshape import reshape_p
from mpishard.planner.steps import scratch_beside

_MOST_IMBALANCE = 1.5
"""Rows that would leave blocks further from even than this are few, and are moved one by one."""


def allocated(mesh: Mesh, splits: Sequence[Split], dtype: np.dtype[Any]) -> ShardedArray:
    return ShardedArray(bind(empty_p, spec=assembled(mesh, splits, dtype)))


def as_sizes(values: Any) -> Any:
    """Numbers that decide a shape or a layout, which every rank therefore has to know."""
    return replicated(values).tolist() if isinstance(values, ShardedArray) else values


def unviewed(x: ShardedArray) -> ShardedArray:
    """A new array once the views that filled it are gone, which makes later calls faster."""
    return ShardedArray(x._base)


def resplit(x: ShardedArray, mesh: Mesh, splits: Sequence[Split]) -> ShardedArray:
    target = assembled(mesh, splits, x.dtype)
    return x.reshard(target.sharding, max_scratch=scratch_beside(target))


def without_split_ones(x: ShardedArray) -> ShardedArray:
    """A view whose dimensions of length 1 are whole, on the ranks that hold their element."""
    lone = [split.length == 1 and split.blocks > 1 for split in splits_in(x)]
    index = (e for n, drop in zip(x.shape, lone) for e in ((0, None) if drop else (range(n),)))
    return sliced(x, tuple(index)) if any(lone) else x


def reshaped_copy(x: ShardedArray, shape: Shape) -> ShardedArray:
    """Each group of dimensions is merged into one, which is then divided into the new ones."""
    if not x.size:
        splits = spread(x.mesh, shape) if is_split(x) else list(map(Split.whole, shape))
        return allocated(x.mesh, splits, x.dtype)
    x = without_split_ones(x)
    if reshaped_in_place(tuple(splits_in(x)), shape) is not None:
        return _in_place(x, shape, copy=True)
    old, done = x.shape, 0
    x = _in_place(x, tuple(length for length in old if length > 1))
    for before, after in groups(old, shape):
        for _ in before[1:]:
            x = _merged(x, done)
        for dim in after[:-1]:
            x = _divided(x, done, shape[dim])
            done += 1
        done += 1
    return _in_place(x, shape)


def _in_place(x: ShardedArray, shape: Shape, copy: bool | None = None) -> ShardedArray:
    splits = reshaped_in_place(tuple(splits_in(x)), shape)
    return ShardedArray(bind(reshape_p, x._base, splits=splits, copy=copy))


def _merged(x: ShardedArray, dim: int) -> ShardedArray:
    """With this dimension and the next as one."""
    splits = splits_in(x)
    (rows, width), axes = x.shape[dim : dim + 2], splits[dim].axes + splits[dim + 1].axes
    shape = (*x.shape[:dim], rows * width, *x.shape[dim + 2 :])
    if splits[dim + 1].blocks == 1:
        return _in_place(x, shape)
    by_rows = Split.balanced(x.mesh, axes, rows)
    if _imbalance(by_rows) <= _MOST_IMBALANCE:
        splits[dim : dim + 2] = by_rows, Split.whole(width)
        return _in_place(resplit(x, x.mesh, splits), shape)
    splits[dim : dim + 2] = [Split.balanced(x.mesh, axes, rows * width)]
    flat = allocated(x.mesh, splits, x.dtype)
    for row in range(rows):
        assign(along(flat, dim, slice(row * width, (row + 1) * width)), along(x, dim, row))
    return flat


def _divided(flat: ShardedArray, dim: int, rows: int) -> ShardedArray:
    """With this dimension as two, the first of length `rows`."""
    splits, width = splits_in(flat), flat.shape[dim] // rows
    shape = (*flat.shape[:dim], rows, width, *flat.shape[dim + 1 :])
    if reshaped_in_place(tuple(splits), shape) is not None:
        return _in_place(flat, shape)
    by_rows, by_columns = (Split.balanced(flat.mesh, splits[dim].axes, n) for n in (rows, width))
    if _imbalance(by_rows) <= max(_MOST_IMBALANCE, _imbalance(by_columns)):
        splits[dim] = Split(by_rows.axes, tuple(offset * width for offset in by_rows.offsets))
        return _in_place(resplit(flat, flat.mesh, splits), shape)
    splits[dim : dim + 1] = Split.whole(rows), by_columns
    x = allocated(flat.mesh, splits, flat.dtype)
    for row in range(rows):
        assign(along(x, dim, row), along(flat, dim, slice(row * width, (row + 1) * width)))
    return x


def _imbalance(split: Split) -> float:
    return split.longest * split.blocks / split.length
