"""Diagonals and triangles."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.aliases import Alias, c_strides
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered
from mpishard.arrays.core.views import transposed
from mpishard.arrays.indexing.flat import write_cyclic
from mpishard.arrays.indexing.selection import Points
from mpishard.arrays.indexing.subscripts import points
from mpishard.ops.indexing.choices import triangle_p


@implements(np.diagonal)
def diagonal(a: ShardedArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ShardedArray:
    """NumPy's is a read-only view. This copy is read-only too, and is refused once it is stale."""
    if a.ndim < 2:
        raise ValueError(f"a diagonal needs at least 2 dimensions, but the shape is {a.shape}")
    axes = [normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2)]
    if axes[0] == axes[1]:
        raise ValueError(f"axis1 and axis2 must differ, but both are {axes[0]}")
    others = [dim for dim in range(a.ndim) if dim not in axes]
    found = _off_diagonal(transposed(a, others + axes), offset).read()
    strides = c_strides(found.shape, found.itemsize)
    found._alias = Alias(a._aliased().memory.twin(a._value), strides, writeable=False)
    return found


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    total = np.sum(diagonal(sharded(a, out), offset, axis1, axis2), -1, dtype, keepdims=True)
    return delivered(total[..., 0], out, casting="unsafe")


@implements(np.diag)
def diag(v: ShardedArray, k: int = 0) -> ShardedArray:
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, but the shape is {v.shape}")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: ShardedArray, k: int = 0) -> ShardedArray:
    square: Any = np.zeros((v.size + abs(k),) * 2, v.dtype, like=v)
    _off_diagonal(square, k).write(v.reshape(v.size))
    return square  # type: ignore[no-any-return]


@implements(np.fill_diagonal)
def fill_diagonal(a: ShardedArray, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal needs a matrix or a cube, but the shape is {a.shape}")
    a._writable()
    if wrap and a.shape[0] > a.shape[1]:
        a.flat[:: a.shape[1] + 1] = val
    else:
        write_cyclic(_main_diagonal(a, a.ndim), val)


def _off_diagonal(x: ShardedArray, offset: int) -> Points:
    return _main_diagonal(x[..., max(-offset, 0) :, max(offset, 0) :], 2)


def _main_diagonal(x: ShardedArray, count: int) -> Points:
    """Of the last `count` dimensions."""
    length, start = min(x.shape[-count:]), x.ndim - count
    cube = x[(..., *[slice(length)] * count)]
    return points(cube, [np.arange(length)] * count, start, range(start, x.ndim))


def _triangle(lower: bool, m: ShardedArray, k: int = 0) -> Any:
    if not m.ndim:
        raise TypeError("a triangle needs an array with dimensions")
    beyond = max(m.shape) + 1  # A huge k would overflow, but only on the ranks with elements.
    return apply(triangle_p, m, k=max(-beyond, min(operator.index(k), beyond)), lower=lower)


def _triangle_indices(lower: bool, arr: ShardedArray, k: int = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError(f"the array must be 2-d, but has shape {arr.shape}")
    everywhere: Any = np.ones_like(arr, bool)
    return np.nonzero(_triangle(lower, everywhere, k))


implements(np.tril)(partial(_triangle, True))
implements(np.triu)(partial(_triangle, False))
implements(np.tril_indices_from)(partial(_triangle_indices, True))
implements(np.triu_indices_from)(partial(_triangle_indices, False))
