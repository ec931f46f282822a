"""Shifts an array around its ends."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.rearranging import as_sizes, unviewed
from mpishard.ops.comm.extension import extend_p
from mpishard.ops.core import bind


@implements(np.roll)
def roll(a: ShardedArray, shift: Any, axis: Any = None) -> ShardedArray:
    a = complete(a)
    shape = a.shape
    if axis is None and len(shape) != 1:
        rolled = roll(a.reshape(-1), shift).reshape(shape)
        return unviewed(rolled) if rolled.sharding == a.sharding else rolled.reshard(a.sharding)
    shifts = [0] * len(shape)
    for step, dim in _steps(shift, 0 if axis is None else axis, len(shape)):
        shifts[dim] = (shifts[dim] + step) % (shape[dim] or 1)
    modes = ("wrap",) * len(shape)
    return ShardedArray(bind(extend_p, a._base, shifts=tuple(shifts), modes=modes))


def _by_half(sign: int, x: ShardedArray, axes: Any = None) -> ShardedArray:
    dims = range(x.ndim) if axes is None else axes if np.iterable(axes) else [axes]
    return roll(x, [sign * (x.shape[dim] // 2) for dim in dims], tuple(dims))


implements(np.fft.fftshift)(partial(_by_half, 1))
implements(np.fft.ifftshift)(partial(_by_half, -1))


def _steps(shift: Any, axis: Any, ndim: int) -> list[tuple[int, int]]:
    """Each shift with its dimension."""
    if type(shift) is int and type(axis) is int:  # The call in a solver's inner loop.
        return [(shift, normalize_axis_index(axis, ndim))]
    pairs = np.broadcast(as_sizes(shift), normalize_axis_tuple(axis, ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("roll takes numbers or flat sequences as shift and axis.")
    return [(int(step), int(dim)) for step, dim in pairs]
