"""Reduces one block, in the order that suits its layout in memory."""

from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array

_SMALL = 4096
"""Up to this many elements, the order does not matter."""
_SHORT = 16
"""NumPy spends more time on starting an inner loop of this length than in it."""
_STRIP = 1024
_CACHED = 1 << 15
_CUPY_NAMES: dict[np.ufunc, str] = {np.add: "sum", np.multiply: "prod"}
_CUPY_NAMES |= {np.maximum: "max", np.minimum: "min", np.logical_and: "all", np.logical_or: "any"}


def fold(ufunc: np.ufunc, x: Array, axes: tuple[int, ...], dtype: Any) -> Any:
    """`ufunc.reduce` with `keepdims`, for a ufunc whose order is free.

    If the innermost dimension is long and reduced, it goes first (MLIR's inner-reduction).
    Otherwise whole rows are folded into each other from the outside in (inner-parallel).
    """
    if x.size <= _SMALL or len(axes) in (0, x.ndim):
        return ufunc.reduce(x, axes, dtype, keepdims=True)
    order = sorted(range(x.ndim), key=lambda dim: -abs(x.strides[dim]))
    elements = x.transpose(order)
    moving = (dim for dim in order if x.shape[dim] > 1)
    runs = [
        (gone, prod(x.shape[d] for d in dims)) for gone, dims in groupby(moving, axes.__contains__)
    ]
    turns = [number for number, (gone, _) in enumerate(runs) if gone]
    if not (turns and elements.flags.c_contiguous):
        return ufunc.reduce(x, axes, dtype, keepdims=True)
    lengths = [length for _, length in runs]
    if runs[-1][0] and lengths[-1] > _SHORT:
        turns.reverse()
    for turn in turns:
        elements = _fold_middle(
            ufunc, elements.reshape(prod(lengths[:turn]), lengths[turn], -1), dtype
        )
        lengths[turn] = 1
    kept = [1 if dim in axes else x.shape[dim] for dim in order]
    return elements.reshape(kept).transpose(np.argsort(order))


def _fold_middle(ufunc: np.ufunc, x: Array, dtype: Any) -> Any:
    """Reduces the second of three dimensions, and keeps NumPy's inner loops long."""
    count, length, width = x.shape
    if length * width <= _SHORT:
        step = _CACHED // (length * width)
        found = np.empty((count, width), ufunc.reduce(x[:0], 1, dtype).dtype)
        for start in range(0, count, step):
            turned = x[start : start + step].transpose(1, 2, 0).copy()
            found[start : start + step] = ufunc.reduce(turned, 0, dtype).T
        return found
    rows = _STRIP // width
    if not 1 < width <= 4 * _SHORT or length < 4 * rows:
        return ufunc.reduce(x, 1, dtype)
    even = length - length % rows
    strips = ufunc.reduce(x[:, :even].reshape(count, -1, rows * width), 1, dtype)
    found = ufunc.reduce(strips.reshape(count, rows, width), 1, dtype)
    return ufunc(found, ufunc.reduce(x[:, even:], 1, dtype)) if even < length else found


def fold_on_device(
    xp: Any, ufunc: np.ufunc, x: Array, axes: tuple[int, ...], dtype: np.dtype[Any]
) -> Any:
    """The same for a CuPy block that has elements, into the result's `dtype`."""
    if axes and ufunc in (np.add, np.multiply):
        return getattr(xp, _CUPY_NAMES[ufunc])(x, axis=axes, dtype=dtype, keepdims=True)
    x = x.astype(dtype, copy=False)
    if axes and ufunc in _CUPY_NAMES:
        return getattr(xp, _CUPY_NAMES[ufunc])(x, axis=axes, keepdims=True)
    combine = getattr(xp, ufunc.__name__)
    for axis in axes:  # CuPy has no such reduction, so halve the axis until one element is left.
        x = x.swapaxes(0, axis)
        while len(x) > 1:
            half = len(x) // 2
            odd, x = x[2 * half :], combine(x[:half], x[half : 2 * half])
            x[: len(odd)] = combine(x[: len(odd)], odd)
        x = x.swapaxes(0, axis)
    return x if ufunc.identity is None else combine(x, np.array(ufunc.identity).astype(dtype)[()])
