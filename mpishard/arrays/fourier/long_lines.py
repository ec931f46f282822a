"""Chooses the algorithm for a long line."""

from functools import lru_cache
from math import isqrt, prod

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import empty
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import along
from mpishard.arrays.fourier.bluestein import Bluestein
from mpishard.arrays.fourier.four_step import FourStep
from mpishard.layout.sharding import Sharding
from mpishard.layout.splits import axis_sizes
from mpishard.ops.fourier.stages import Pass, after


def long_fft(x: ShardedArray, wanted: Pass, sharding: Sharding) -> ShardedArray:
    """The result of a pass along a split axis, in `sharding`."""
    kind, axis, n, norm = wanted
    shape, dtype, _ = after(x._base.spec, [wanted])  # Raises for a dtype that NumPy refuses.
    rows, parts = _largest_small_factor(n), prod(axis_sizes(x.mesh, x.sharding.axes[axis]))
    if rows >= min(2 * parts, isqrt(n) // 4):  # Rows for all ranks, or nearly as many as can be.
        line = getattr(FourStep(x, axis, rows, n // rows, norm), kind)(x)
    else:
        line = Bluestein(x, wanted).transformed()
    result = empty(shape, dtype, sharding=sharding._at(x.mesh._place))
    assign(result, along(line, axis, slice(wanted.length)))
    return result


@lru_cache(maxsize=32)
def _largest_small_factor(n: int) -> int:
    return next(factor for factor in range(isqrt(n), 0, -1) if n % factor == 0)
