"""Convolutions of vectors, and views of sliding windows."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view as numpy_sliding_window_view

from mpishard.arrays.core.aliases import Alias
from mpishard.arrays.core.arguments import stand_in
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, complete, lifted
from mpishard.arrays.core.creation import zeros
from mpishard.arrays.core.dispatch import implements, unsupported
from mpishard.arrays.core.views import with_ndim
from mpishard.arrays.linalg.contraction import conjugated
from mpishard.layout.box import overlap
from mpishard.layout.sharding import Sharding
from mpishard.layout.splits import everybody
from mpishard.ops.sharding.partition import REPLICATION_LIMIT
from mpishard.ops.windows.convolution import convolve_p
from mpishard.ops.windows.windows import sliding_window_view_p

_SHORT = 1 << 12
"""So many weights always travel at once."""


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = lifted(a, v)
    dtype = np.convolve(stand_in(a), stand_in(v), mode).dtype
    a, v = with_ndim(a, 1), with_ndim(v, 1)
    return _convolved(a, v, _kept(len(a), len(v), mode, late=False), dtype)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = lifted(a, v)
    dtype = np.correlate(stand_in(a), stand_in(v), mode).dtype
    mirrored = conjugated(v)[::-1]
    return _convolved(a, mirrored, _kept(len(a), len(v), mode, late=len(v) > len(a)), dtype)


@implements(numpy_sliding_window_view)
def sliding_window_view(
    x: ShardedArray,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> ShardedArray:
    if writeable:
        raise unsupported("numpy.lib.stride_tricks.sliding_window_view with writeable=True")
    x = complete(x)
    shape = numpy_sliding_window_view(np.broadcast_to(False, x.shape), window_shape, axis).shape
    lengths = tuple(map(operator.index, shape[x.ndim :]))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)
    memory, strides, _ = x._aliased()
    split = {dim for dim, names in enumerate(x.sharding.axes) if names}
    windows: ShardedArray = apply(sliding_window_view_p, x, lengths=lengths, axes=axes)
    if any(length != 1 and dim in split for dim, length in zip(axes, lengths)):
        memory = memory.twin(x._value, regular=False)
    windows._alias = Alias(memory, (*strides, *(strides[dim] for dim in axes)), writeable=False)
    return windows


def _kept(n: int, m: int, mode: Any, late: bool) -> range:
    """The elements of the full convolution that a mode keeps. `late` breaks the tie in centring them."""
    spare = min(n, m) - 1
    trimmed_ends = 4 - len(np.convolve(np.ones(3), np.ones(2), mode))  # NumPy reads the mode.
    start = (trimmed_ends * spare + late) // 2
    return range(start, start + n + m - 1 - trimmed_ends * spare)


def _convolved(a: ShardedArray, v: ShardedArray, kept: range, dtype: np.dtype[Any]) -> Any:
    """The shorter operand travels to the longer, in pieces no larger than a block of that."""
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    mesh = everybody(a.mesh)
    size = min(max(-(-len(a) // mesh.size), _SHORT), REPLICATION_LIMIT // v.itemsize)
    if len(v) <= size:
        return apply(convolve_p, a, v, start=kept.start, stop=kept.stop)
    total = zeros(len(kept), dtype, sharding=Sharding(mesh, mesh.names))
    for shift in range(0, len(v), size):
        piece = v[shift : shift + size]
        reached = overlap(kept, range(shift, shift + len(a) + len(piece) - 1))
        term = apply(convolve_p, a, piece, start=reached.start - shift, stop=reached.stop - shift)
        total[reached.start - kept.start : reached.stop - kept.start] += term
    return total
