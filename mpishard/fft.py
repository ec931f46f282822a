"""`numpy.fft` for sharded arrays.

The transforms and shifts are NumPy's own functions, which take sharded arrays as they are. Only the
frequencies need functions of their own, since they have no array to follow.
"""

from typing import Any

import numpy as np
from numpy.fft import (
    fft,
    fft2,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.creation.ranges import arange
from mpishard.layout.sharding import Sharding

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


def fftfreq(
    n: int, d: Any = 1.0, device: str | None = None, *, sharding: Sharding | None = None
) -> ShardedArray:
    """The frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    spacing = _spacing(n, d)
    if n < 0:
        raise ValueError(f"n is the number of samples, so it cannot be {n}.")
    cycles = arange(int(n), device=device, sharding=sharding)
    cycles[(n + 1) // 2 :] -= int(n)
    frequencies: ShardedArray = cycles * spacing
    return frequencies


def rfftfreq(
    n: int, d: Any = 1.0, device: str | None = None, *, sharding: Sharding | None = None
) -> ShardedArray:
    """The frequency of each of the `n // 2 + 1` elements of `rfft`'s result."""
    spacing = _spacing(n, d)
    frequencies: ShardedArray = arange(int(n) // 2 + 1, device=device, sharding=sharding) * spacing
    return frequencies


def _spacing(n: int, d: Any) -> Any:
    if not isinstance(n, int | np.integer):
        raise ValueError(f"n is the number of samples, so it must be an integer, but is {n!r}.")
    return 1.0 / (n * d)
