"""A namespace of the Array API standard, through which libraries compute on sharded arrays.

`asarray` wraps a sharded array, and `mpishard.asarray` unwraps it. Neither copies.
"""

import typing as _typing

import numpy as _numpy

if _numpy.lib.NumpyVersion(_numpy.__version__) < "2.1.0":
    raise ImportError(
        f"mpishard.array_api needs NumPy 2.1 or later, but found {_numpy.__version__}.\n"
        "Run: pip install --upgrade numpy"
    )

from mpishard.array_api import fft as fft
from mpishard.array_api import linalg as linalg
from mpishard.array_api import special as special
from mpishard.array_api.creation import *  # noqa: F403
from mpishard.array_api.devices import Device as Device
from mpishard.array_api.functions import *  # noqa: F403
from mpishard.array_api.inspection import Info as _Info
from mpishard.array_api.wrapper import VERSIONS as _VERSIONS
from mpishard.array_api.wrapper import Array as Array
from mpishard.array_api.wrapper import adapted as _adapted

__array_api_version__ = _VERSIONS[-1]
__array_namespace_info__ = _Info

# These take no array.
_NUMPYS_OWN = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
    e inf nan newaxis pi broadcast_shapes isdtype
"""
_AS_IN_NUMPY = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1
    floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal log
    log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum
    multiply negative nextafter not_equal positive pow real reciprocal remainder round sign signbit
    sin sinh sqrt square subtract tan tanh trunc

    broadcast_arrays broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape roll
    squeeze stack tile tril triu unstack take take_along_axis

    matmul matrix_transpose tensordot vecdot

    argmax argmin nonzero searchsorted where isin unique_all unique_counts unique_inverse
    unique_values

    all any cumulative_prod cumulative_sum diff max mean min prod std sum var
"""
# scikit-learn looks for these, and converts the whole array to NumPy's if they are missing.
_BEYOND_THE_STANDARD = " bincount median"

globals().update({name: getattr(_numpy, name) for name in _NUMPYS_OWN.split()})
globals().update(
    {
        name: _adapted(getattr(_numpy, name))
        for name in (_AS_IN_NUMPY + _BEYOND_THE_STANDARD).split()
    }
)

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...
