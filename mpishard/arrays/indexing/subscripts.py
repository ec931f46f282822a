"""Reads what stands between the brackets of `x[...]`."""

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike
from mpishard.arrays.core.views import sliced, transposed, with_ndim
from mpishard.arrays.indexing.masking import Masked
from mpishard.arrays.indexing.selection import Points
from mpishard.layout.box import Shape
from mpishard.layout.slicing import BasicIndex
from mpishard.ops.indexing.lookup import broadcast_indices, out_of_bounds

_ALL = slice(None)
_pick: Callable[[range, Any], int | range] = operator.getitem
_BASIC = frozenset({int, slice, NoneType, EllipsisType, np.intp})


def is_basic(entry: Any) -> bool:
    if entry is None or entry is ... or isinstance(entry, slice):
        return True
    return isinstance(entry, int | np.integer) and not isinstance(entry, bool)


def are_basic(entries: Sequence[Any]) -> bool:
    return _BASIC.issuperset(map(type, entries)) or all(map(is_basic, entries))


def basic_index(entries: Sequence[Any], shape: Shape) -> BasicIndex:
    """Integers, slices, None and an ellipsis, with every dimension spelled out."""
    if (given := len(entries)) <= len(shape):  # The usual way, without None or an ellipsis.
        try:
            whole = tuple(map(range, shape))
            return (*map(_pick, whole, entries), *whole[given:])
        except (IndexError, TypeError):
            pass
    used = sum(entry is not None and entry is not ... for entry in entries)
    index: list[int | range | None] = []
    dims = enumerate(shape)
    for entry in _spelled_out(entries, used, len(shape)):
        if entry is None:
            index.append(None)
            continue
        dim, length = next(dims)
        try:
            elements: int | range = range(length)[entry]
        except IndexError:
            raise out_of_bounds(entry, dim, length) from None
        index.append(elements)
    return tuple(index)


def normalized(entry: Any) -> Any:
    """A basic entry, or a sharded or plain array of integers or booleans."""
    if is_basic(entry):
        return entry
    if not (isinstance(entry, bool) or hasattr(entry, "shape")) and hasattr(entry, "__index__"):
        return operator.index(entry)
    array = arraylike(entry)
    if not (array.size or hasattr(entry, "dtype")):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "an index must be an integer, a slice, an ellipsis, None, or an array of integers or "
            f"booleans, but one has dtype {array.dtype}"
        )
    return array


def selected(x: ShardedArray, entries: Sequence[Any]) -> Points | Masked:
    """For `normalized` entries, of which one at least is an array."""
    # Among arrays, an integer counts as one when NumPy decides where their dimensions go.
    places = [
        n for n, e in enumerate(entries) if not (e is None or e is ... or isinstance(e, slice))
    ]
    adjacent = places[-1] - places[0] < len(places)
    basic: list[Any] = []
    arrays: dict[int, tuple[Any, int]] = {}  # By dimension of the view: the array and its axis.
    axis = dim = 0
    for entry in _spelled_out(entries, sum(map(_width, entries)), x.ndim):
        width = _width(entry)
        if is_basic(entry):
            basic.append(entry)
            dim += not isinstance(entry, int | np.integer)
        else:
            covered = x.shape[axis : axis + width]
            if entry.dtype == bool:
                entry = fitted_mask(entry, covered, axis)
            arrays[dim] = (entry if width else entry[None]), axis
            basic += [_ALL] * width or [None]
            dim += width or 1
        axis += width
    view = sliced(x, basic_index(basic, x.shape))
    (first, (array, _)), *others = arrays.items()
    if array.dtype == bool and not others:
        if adjacent:
            return Masked(view, array, first)
        return Masked(_in_front(view, range(first, first + array.ndim)), array, 0)
    return _points(view, arrays, adjacent)


def fitted_mask(mask: Any, covered: Shape, axis: int) -> Any:
    """As in NumPy, an empty dimension of a mask fits any length, and selects nothing."""
    if mask.shape == covered:
        return mask
    if mask.ndim != len(covered) or any(n not in (0, m) for n, m in zip(mask.shape, covered)):
        raise IndexError(
            f"a mask of shape {mask.shape} does not match the lengths {covered} that the "
            f"array has from axis {axis} on"
        )
    return np.broadcast_to(False, covered)


def as_points(selection: Points | Masked) -> Points:
    if isinstance(selection, Points):
        return selection
    return _points(selection.x, {selection.axis: (selection.mask, selection.axis)}, adjacent=True)


def _points(view: ShardedArray, arrays: dict[int, tuple[Any, int]], adjacent: bool) -> Points:
    found = [
        (dim + n, index, axis + n)
        for dim, (array, axis) in arrays.items()
        for n, index in enumerate(array.nonzero() if array.dtype == bool else [array])
    ]
    dims, indices, axes = zip(*found)
    if adjacent:
        return points(view, indices, dims[0], axes)
    return points(_in_front(view, dims), indices, 0, axes)


def points(table: ShardedArray, indices: Sequence[Any], start: int, axes: Sequence[int]) -> Points:
    """`table[:, ..., :, *indices]`. An index that is a plain `arange` leaves its dimension in place."""
    grid = broadcast_indices([index.shape for index in indices])
    for index, length, axis in zip(indices, table.shape[start:], axes):
        # Where there are no points, NumPy checks only the indices that are single numbers.
        if 0 in grid and not index.shape and not -length <= int(index) < length:
            raise out_of_bounds(int(index), axis, length)
    indices = [with_ndim(index, len(grid)) for index in indices]
    along: list[int | None] = [None] * len(indices)
    splits = (*table.sharding.axes, *[()] * table.ndim)[start:]
    for n in sorted(range(len(indices)), key=lambda n: not splits[n]):
        if along.count(None) > 1 and _is_arange(indices[n], table.shape[start + n]):
            follows = int(np.argmax(indices[n].shape))
            along[n] = None if follows in along else follows
    kept = [n for n, follows in enumerate(along) if follows is None]
    return Points(
        table, [indices[n] for n in kept], start, tuple(along), tuple(axes[n] for n in kept)
    )


def _is_arange(index: Any, length: int) -> bool:
    if not (isinstance(index, np.ndarray) and index.size == length > 1 and length in index.shape):
        return False
    elements = index.reshape(-1)
    return bool(
        elements[0] == 0 and elements[-1] == length - 1 and (elements[1:] > elements[:-1]).all()
    )


def _in_front(x: ShardedArray, dims: Sequence[int]) -> ShardedArray:
    return transposed(x, [*dims, *(dim for dim in range(x.ndim) if dim not in dims)])


def _width(entry: Any) -> int:
    """How many of the array's dimensions the entry uses up."""
    if entry is None or entry is ...:
        return 0
    return 1 if is_basic(entry) or entry.dtype != bool else int(entry.ndim)


def _spelled_out(entries: Sequence[Any], used: int, ndim: int) -> Sequence[Any]:
    if used > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
        )
    at, *more = [n for n, entry in enumerate(entries) if entry is ...] or [len(entries)]
    if more:
        raise IndexError("an index can only have a single ellipsis ('...')")
    return (*entries[:at], *[_ALL] * (ndim - used), *entries[at + 1 :])
