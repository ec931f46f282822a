"""Norms of vectors and of matrices."""

from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import axes_of, one_element
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import lifted, scalar_if_0d
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import elementwise
from mpishard.arrays.core.views import sliced, transposed
from mpishard.arrays.linalg.contraction import Term, contract


@implements(np.linalg.norm)
def norm(x: ShardedArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    np.linalg.norm(one_element(x), ord, axis)
    axes = axes_of(x, axis if axis is None or isinstance(axis, tuple) else int(axis))
    of = _of_matrices if len(axes) == 2 and ord not in (None, "fro", "f") else _of_vectors
    return _shaped(of(_inexact(x), ord, axes), x, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(
    x: ShardedArray, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Any:
    np.linalg.vector_norm(one_element(x), axis=axis, ord=ord)
    axes = axes_of(x, axis)
    return _shaped(_of_vectors(_inexact(x), ord, axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ShardedArray, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def _inexact(x: ShardedArray) -> Any:
    return x if x.dtype.kind in "fc" else x.astype(float)


def _of_vectors(x: ShardedArray, ord: Any, axes: tuple[int, ...]) -> Any:
    real = np.finfo(x.dtype).dtype
    if ord in (None, 2, "fro", "f"):  # As a product, which makes no array of squares.
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
        sums = [contract([Term(part, tuple(range(x.ndim)))] * 2, kept, real) for part in parts]
        return elementwise(np.sqrt, elementwise(np.add, *sums) if sums[1:] else sums[0])
    if ord == 0:
        return np.sum(x != 0, axes, real)
    sizes: Any = np.abs(x)
    if abs(ord) == np.inf:
        return _extreme(sizes, ord, axes)
    if ord == 1:
        return np.sum(sizes, axes)
    sizes **= ord
    return np.sum(sizes, axes) ** np.reciprocal(ord, dtype=real)


def _of_matrices(x: ShardedArray, ord: Any, axes: tuple[int, ...]) -> Any:
    x = transposed(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    if ord == "nuc":
        return np.sum(np.linalg.svdvals(x), -1)
    if abs(ord) == 2:
        return _extreme(np.linalg.svdvals(x), ord, -1)
    return _extreme(np.sum(np.abs(x), -2 if abs(ord) == 1 else -1), ord, -1)


def _extreme(sizes: Any, sign: float, axis: Any) -> Any:
    return np.max(sizes, axis, initial=0) if sign > 0 else np.min(sizes, axis)


def _shaped(norms: Any, x: ShardedArray, axes: tuple[int, ...], keepdims: bool) -> Any:
    if keepdims:
        index = tuple(None if axis in axes else range(n) for axis, n in enumerate(x.shape))
        norms = sliced(lifted(norms, x)[0], index)
    return scalar_if_0d(norms)
