"""The standard's Fourier transforms."""

from typing import TYPE_CHECKING, Any

import numpy as np

import mpishard.api as ms
from mpishard.array_api.devices import chosen
from mpishard.array_api.wrapper import Array, adapted

_AS_IN_NUMPY = """
    fft fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftn
""".split()  # noqa: SIM905

__all__ = ["fftfreq", "rfftfreq", *_AS_IN_NUMPY]
globals().update({name: adapted(getattr(np.fft, name)) for name in _AS_IN_NUMPY})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    found = ms.fft.fftfreq(n, d, sharding=chosen(device).sharding((n,)))
    return Array(ms.asarray(found, dtype))


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each of the `n // 2 + 1` elements of `rfft`'s result."""
    found = ms.fft.rfftfreq(n, d, sharding=chosen(device).sharding((n // 2 + 1,)))
    return Array(ms.asarray(found, dtype))
