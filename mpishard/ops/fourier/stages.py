"""A transform, described as data."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.primitive import record


@record
class Pass(NamedTuple):
    """A transform of `n` points along one axis, which is first cut or padded to suit."""

    kind: str
    """fft, ifft, rfft or irfft"""
    axis: int
    n: int
    norm: str = "backward"

    @property
    def length(self) -> int:
        """Of the axis afterwards."""
        return self.n // 2 + 1 if self.kind == "rfft" else self.n

    @property
    def sign(self) -> int:
        """Of the exponent."""
        return 1 if self.kind.startswith("i") else -1

    def dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        """NumPy's result type, or its error for a type that it does not transform."""
        found: np.dtype[Any] = getattr(np.fft, self.kind)(np.zeros(2, given), 2).dtype
        return found


@record
class Twiddle(NamedTuple):
    """Multiplies element (j, k) of the dimensions `axis` and `axis + 1` by exp(sign 2 pi i j k / n)."""

    axis: int
    n: int
    sign: int


@record
class Stage(NamedTuple):
    """Bring the array to `sharding`, and work along the axes that are whole there."""

    sharding: Sharding
    passes: tuple[Pass, ...] = ()
    twiddle: Twiddle | None = None


def after(spec: ArraySpec, passes: Iterable[Pass]) -> ArraySpec:
    shape, dtype = list(spec.shape), spec.dtype
    for each in passes:
        shape[each.axis], dtype = each.length, each.dtype(dtype)
    return ArraySpec(tuple(shape), dtype, spec.sharding)
