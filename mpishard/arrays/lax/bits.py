"""Operations on the bits of numbers."""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted
from mpishard.arrays.core.elementwise import elementwise
from mpishard.ops.shape.bits import bitcast_p, reduced_precision


def reduce_precision(operand: Any, exponent_bits: int, mantissa_bits: int) -> ShardedArray:
    """Round floats as if they were stored in a narrower format, and keep their dtype.

    Ties go to even. With fewer exponent bits than the dtype has, what is too large becomes infinite,
    and what is below the smallest normal number becomes zero. NaN stays. 8 and 7 bits are bfloat16.
    """
    (x,) = lifted(operand)
    exponent, mantissa = operator.index(exponent_bits), operator.index(mantissa_bits)
    if x.dtype.kind != "f" or x.itemsize > 8:
        raise TypeError(f"reduce_precision takes float16, float32 or float64, but got {x.dtype}.")
    if exponent < 1 or mantissa < 0:
        raise ValueError(
            "a format needs at least 1 exponent bit and 0 mantissa bits, but was given "
            f"{exponent} and {mantissa}."
        )
    result: ShardedArray = elementwise(
        reduced_precision, x, exponent_bits=exponent, mantissa_bits=mantissa
    )
    return result


def bitcast_convert_type(operand: Any, new_dtype: DTypeLike) -> ShardedArray:
    """A copy with the same bits, read as another type of integer or float.

    A narrower type adds a last dimension for the parts of each element. A wider type takes the last
    dimension away, which must hold just the parts of one element.
    """
    (x,) = lifted(operand)
    dtype = np.dtype(new_dtype)
    if dtype != x.dtype and not {dtype.kind, x.dtype.kind} <= set("iuf"):
        raise TypeError(
            f"bitcast_convert_type converts between integers and floats, not {x.dtype} to {dtype}.\n"
            "Use x.view(dtype) for other types."
        )
    if dtype.itemsize > x.itemsize and x.shape[-1:] != (parts := dtype.itemsize // x.itemsize,):
        raise ValueError(
            f"to read {x.dtype} as {dtype}, the last dimension must have length {parts}, but the "
            f"shape is {x.shape}."
        )
    result: ShardedArray = apply(bitcast_p, x, dtype=dtype)
    return result
