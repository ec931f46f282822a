"""Bluestein's algorithm, for a line whose length has no fair factors.

Since 2 j k = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp, between two products
with one. The convolution can be padded to a length that suits the four-step algorithm.
"""

from itertools import count
from math import isqrt

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply
from mpishard.arrays.core.creation import ones
from mpishard.arrays.core.elementwise import elementwise, update
from mpishard.arrays.core.views import along
from mpishard.arrays.fourier.four_step import FourStep, halve_ends, real_over
from mpishard.layout.sharding import Sharding
from mpishard.ops.fourier.lines import chirp_p
from mpishard.ops.fourier.stages import Pass


class Bluestein:
    def __init__(self, x: ShardedArray, wanted: Pass) -> None:
        kind, axis, n, _ = self._pass = wanted
        self._x = along(x, axis, slice(n // 2 + 1 if kind == "irfft" else n))
        self._dtype = np.result_type(x.dtype, 1j)
        self._lag = max(self._x.shape[axis] - 1, 0)
        """The most by which j exceeds k, and so where the chirp has its middle."""
        self._rows = _smooth(isqrt(self._lag + wanted.length))
        self._columns = _smooth(-(-(self._lag + wanted.length) // self._rows))

    def transformed(self) -> ShardedArray:
        kind, axis, n, norm = self._pass
        line = self._four_step(self._x).synthesised(self._product())
        line = along(line, axis, slice(self._lag, self._lag + self._pass.length))
        line = self._chirped(line, self._pass.sign)
        size = np.finfo(self._dtype).dtype.type(n)
        divided = "forward" if self._pass.sign < 0 else "backward"
        divisor = np.sqrt(size) if norm == "ortho" else size if norm == divided else 1
        if kind == "irfft":
            line = elementwise(real_over, line, divisor / 2)
        elif divisor != 1:
            update(line, np.divide, line, divisor)
        return line

    def _product(self) -> ShardedArray:
        """Of the two spectra, as matrices: the order of the frequencies does not matter."""
        x, axis = self._x, self._pass.axis
        shape = [self._rows * self._columns if dim == axis else 1 for dim in range(x.ndim)]
        unit = ones(shape, bool, sharding=Sharding(x.mesh, *[None] * axis, x.sharding.axes[axis]))
        response = self._four_step(unit).analysed(self._chirped(unit, -self._pass.sign, self._lag))
        spectrum = self._four_step(x).analysed(self._terms())
        update(spectrum, np.multiply, spectrum, response)
        return spectrum

    def _terms(self) -> ShardedArray:
        kind, axis, n, _ = self._pass
        x = self._x
        if kind == "irfft":
            x = x.astype(self._dtype)
            halve_ends(x, axis, n)
        return self._chirped(x, self._pass.sign)

    def _four_step(self, like: ShardedArray) -> FourStep:
        return FourStep(like, self._pass.axis, self._rows, self._columns)

    def _chirped(self, x: ShardedArray, sign: int, origin: int = 0) -> ShardedArray:
        _, axis, n, _ = self._pass
        found: ShardedArray = apply(
            chirp_p, x, axis=axis, n=n, sign=sign, origin=origin, dtype=self._dtype
        )
        return found


def _smooth(least: int) -> int:
    """The first length from `least` on with no prime factor above 7."""
    return next(n for n in count(least) if pow(2 * 3 * 5 * 7, n.bit_length(), n) == 0)
