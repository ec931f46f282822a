"""Coordinates of the elements of a grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, splits_in
from mpishard.arrays.core.creation import empty, filled, new_spec
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import along
from mpishard.arrays.creation.ranges import arange, positions
from mpishard.layout.resembling import line_of
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, everybody, splits_of


def meshgrid(
    *xi: Any,
    copy: bool = True,
    sparse: bool = False,
    indexing: str = "xy",
    sharding: Sharding | None = None,
    like: Any = None,
) -> tuple[ShardedArray, ...]:
    """As `numpy.meshgrid`. Dense results share one layout, to which sparse ones broadcast in place.

    `sharding` and `like` describe the dense grid. Dense results are copies, whatever `copy` says.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', but is {indexing!r}.")
    vectors = [each if each.ndim == 1 else each.reshape(-1) for each in map(arraylike, xi)]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    sides = [vectors[axis] for axis in axes]
    if sharding is None and like is None:
        sharding = _spanned_by(sides)
    results = []
    for vector, axis in zip(vectors, axes):
        spec = new_spec([side.size for side in sides], vector.dtype, sharding, like)
        line = vector[tuple(slice(None) if dim == axis else None for dim in range(len(axes)))]
        if not (sparse and not copy and isinstance(line, ShardedArray) and like is None):
            line = filled(line_of(spec, axis) if sparse else spec, range(len(axes)), line)
        results.append(line)
    return tuple(results)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    return meshgrid(*xi, copy=copy, sparse=sparse, indexing=indexing)


def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: bool = False,
    *,
    sharding: Sharding | None = None,
    like: Any = None,
) -> Any:
    """As `numpy.indices`. `sharding` is the result's; with `sparse`, that of the grid.

    By default the first dimension is whole, so the grids that it unpacks into share one layout.
    """
    return _grids(tuple(dimensions), dtype, sparse, sharding, like, lambda _, line: line)


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    sharding: Sharding | None = None,
    like: Any = None,
    **kwargs: Any,
) -> Any:
    """As `numpy.fromfunction`: the function is given a sharded array of indices per dimension."""
    spec = new_spec(tuple(shape), dtype, sharding, like)
    return function(*(positions(spec, axis) for axis in range(len(spec.shape))), **kwargs)


@dataclass(frozen=True)
class _Grid:
    """As NumPy's, but sharded. For another layout, write `mgrid(sharding=s)[...]` or `like=`."""

    sparse: bool
    sharding: Sharding | None = None
    like: Any = None

    def __call__(self, *, sharding: Sharding | None = None, like: Any = None) -> _Grid:
        return replace(self, sharding=sharding, like=like)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        alone = isinstance(key, slice)
        if isinstance(key, slice) and not _counts(key):
            start = 0 if key.start is None else key.start
            return arange(start, key.stop, key.step, sharding=self.sharding, like=self.like)
        slices = [key] if isinstance(key, slice) else key
        lengths, starts, steps, given = zip(*map(_side, slices))
        dtype = np.result_type(0, *(number for numbers in given for number in numbers))

        def scaled(axis: int, line: ShardedArray) -> Any:
            return line * steps[axis] + starts[axis]

        grids = _grids(lengths, dtype, self.sparse or alone, self.sharding, self.like, scaled)
        return grids[0] if alone else grids


mgrid = _Grid(sparse=False)
"""As `numpy.mgrid`, but sharded: `mgrid[0:4, 0:1:5j]`, or `mgrid(sharding=s)[...]`."""
ogrid = _Grid(sparse=True)
"""As `mgrid`, but a sparse grid for each dimension, as `numpy.ogrid` gives."""


def _counts(side: slice) -> bool:
    """An imaginary step is a number of points, the last of which is the stop."""
    return isinstance(side.step, complex | np.complexfloating)


def _side(side: slice) -> tuple[int, Any, Any, tuple[Any, ...]]:
    """The length, start and step, and the numbers that decide the dtype."""
    start, step = 0 if side.start is None else side.start, 1 if side.step is None else side.step
    if not _counts(side):
        return max(math.ceil((side.stop - start) / step), 0), start, step, (start, side.stop, step)
    length = int(abs(step))
    spacing = 1 if length == 1 else (side.stop - start) / float(length - 1)
    return length, start, spacing, (start, side.stop, abs(step))


def _grids(
    shape: tuple[int, ...],
    dtype: DTypeLike,
    sparse: bool,
    sharding: Sharding | None,
    like: Any,
    scaled: Callable[[int, ShardedArray], Any],
) -> Any:
    axes = range(len(shape))
    if sparse:
        grid = new_spec(shape, dtype, sharding, like)
        return tuple(scaled(axis, positions(line_of(grid, axis), axis)) for axis in axes)
    if sharding is None and getattr(like, "shape", None) != (len(shape), *shape):
        grid = new_spec(shape, dtype, None, like)
        splits = [Split.whole(len(shape)), *splits_of(grid)]
        sharding = assembled(grid.sharding.mesh, splits, grid.dtype).sharding
    result = empty((len(shape), *shape), dtype, sharding=sharding, like=like)
    for axis in axes:
        layer = along(result, 0, axis)
        spec = ArraySpec(shape, result.dtype, layer.sharding)
        assign(layer, scaled(axis, positions(line_of(spec, axis), axis)))
    return result


def _spanned_by(sides: list[Any]) -> Sharding | None:
    """The grid's layout: that of its sides, if they are split over different axes of one mesh."""
    sharded = [side for side in sides if isinstance(side, ShardedArray)]
    if not sharded:
        return None
    mesh = sharded[0].mesh
    splits = [
        splits_in(side)[0] if isinstance(side, ShardedArray) else Split.whole(side.size)
        for side in sides
    ]
    used = [name for split in splits for name in split.axes]
    if all(side.mesh == mesh for side in sharded) and sorted(used) == sorted(mesh.names):
        return assembled(mesh, splits, sides[0].dtype).sharding
    widest = max((side.mesh for side in sharded), key=lambda each: each.size)
    return default_sharding(everybody(widest), tuple(side.size for side in sides))
