"""Views that reorder, reverse, add or drop dimensions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard.arrays.core.arguments import check_ndim, integer_tuple
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import sliced, transposed


@implements(np.transpose, np.permute_dims)
def transpose(a: ShardedArray, axes: Any = None) -> ShardedArray:
    if axes is None:
        return transposed(a, range(a.ndim)[::-1])
    if np.size(axes) != a.ndim:
        raise ValueError("axes don't match array")
    return transposed(a, normalize_axis_tuple(integer_tuple(axes), a.ndim))


@implements(np.ndarray.transpose)
def transpose_method(a: ShardedArray, /, *axes: Any) -> ShardedArray:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: ShardedArray, /) -> ShardedArray:
    check_ndim("matrix_transpose", x, 2)
    return swapaxes(x, -1, -2)


@implements(np.swapaxes)
def swapaxes(a: ShardedArray, axis1: int, axis2: int) -> ShardedArray:
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order = list(range(a.ndim))
    order[first], order[second] = second, first
    return transposed(a, order)


@implements(np.expand_dims)
def expand_dims(a: ShardedArray, axis: Any) -> ShardedArray:
    axes = axis if isinstance(axis, tuple | list) else (axis,)
    ndim = a.ndim + len(axes)
    new, old = normalize_axis_tuple(axes, ndim), map(range, a.shape)
    return sliced(a, tuple(None if dim in new else next(old) for dim in range(ndim)))


@implements(np.squeeze)
def squeeze(a: ShardedArray, axis: Any = None) -> ShardedArray:
    np.broadcast_to(0, a.shape).squeeze(axis)  # NumPy refuses what cannot be dropped.
    axes = range(a.ndim) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)
    index = (0 if n == 1 and dim in axes else range(n) for dim, n in enumerate(a.shape))
    return sliced(a, tuple(index))


@implements(np.flipud)
def flipud(m: Any) -> Any:
    check_ndim("flipud", m, 1)
    return np.flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    check_ndim("fliplr", m, 2)
    return np.flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    if len(axes) != 2:
        raise ValueError(f"rot90 turns in the plane of two axes, but got {axes}.")
    first, second = normalize_axis_tuple(axes, m.ndim)
    turns = int(k) % 4
    flipped = np.flip(m, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def _with_new_axes(by_ndim: dict[int, tuple[int, ...]], *values: Any) -> Any:
    arrays = map(arraylike, values)
    found = tuple(np.expand_dims(a, by_ndim[a.ndim]) if a.ndim in by_ndim else a for a in arrays)
    return found[0] if len(found) == 1 else found


implements(np.atleast_1d)(partial(_with_new_axes, {0: (0,)}))
implements(np.atleast_2d)(partial(_with_new_axes, {0: (0, 1), 1: (0,)}))
implements(np.atleast_3d)(partial(_with_new_axes, {0: (0, 1, 2), 1: (0, 2), 2: (2,)}))
