"""Kernels that work on the bits of numbers."""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.core import Spec
from mpishard.ops.loops.scalar import composite
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule


def _bitcast_rule(x: Spec, *, dtype: np.dtype[Any]) -> Rule:
    dims = list(range(len(x.shape)))
    if dtype.itemsize > x.dtype.itemsize:
        return Rule([[*dims[:-1], None]], [dims[:-1]], [dtype])
    if dtype.itemsize == x.dtype.itemsize:
        return Rule([dims], [dims], [dtype])
    parts: dict[Any, int] = {"part": x.dtype.itemsize // dtype.itemsize}
    return Rule([dims], [[*dims, "part"]], [dtype], whole=["part"], sizes=parts)


@blockwise("bitcast", _bitcast_rule, writes=(), aliases=())
def bitcast_p(context: KernelContext, x: Array, *, dtype: np.dtype[Any]) -> Any:
    return context.xp.ascontiguousarray(x).reshape(-1).view(dtype)


@composite("reduced_precision")
def reduced_precision(x: Array, *, exponent_bits: int, mantissa_bits: int) -> Any:
    """For `elementwise`. The narrow format has no subnormal numbers, unless its exponent is as wide."""
    info = np.finfo(x.dtype)
    values: Array = x.astype(info.dtype, order="C").reshape(-1)
    bits = values.view(f"u{values.itemsize}")
    if (dropped := info.nmant - mantissa_bits) > 0:
        # Just under half of the last place, and one more where that is odd: ties go to even.
        bits += (bits >> dropped) & 1
        bits += (1 << (dropped - 1)) - 1
        bits >>= dropped
        bits <<= dropped
    if exponent_bits < info.nexp:
        largest = (1 << (exponent_bits - 1)) - 1
        magnitude = np.abs(values)
        np.copyto(magnitude, np.inf, where=magnitude >= 2.0 ** (largest + 1))
        np.copyto(magnitude, 0.0, where=magnitude < 2.0 ** (1 - largest))
        np.copysign(magnitude, values, out=values)
    values = values.reshape(x.shape)
    np.copyto(values, x, where=np.isnan(x))
    return values
