"""NumPy's functions that make arrays, with `sharding=` and `like=` to say where those lie."""

from mpishard.arrays.core.creation import empty, full, ones, zeros
from mpishard.arrays.creation.alike import empty_like, full_like, ones_like, zeros_like
from mpishard.arrays.creation.converting import (
    array,
    asanyarray,
    asarray,
    ascontiguousarray,
    asfortranarray,
    ndarray,
)
from mpishard.arrays.creation.grids import fromfunction, indices, meshgrid, mgrid, ogrid
from mpishard.arrays.creation.matrices import eye, identity, tri, vander
from mpishard.arrays.creation.ranges import arange, geomspace, linspace, logspace
from mpishard.arrays.creation.shorthands import c_, r_, vectorize

__all__ = [
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "c_",
    "empty",
    "empty_like",
    "eye",
    "fromfunction",
    "full",
    "full_like",
    "geomspace",
    "identity",
    "indices",
    "linspace",
    "logspace",
    "meshgrid",
    "mgrid",
    "ndarray",
    "ogrid",
    "ones",
    "ones_like",
    "r_",
    "tri",
    "vander",
    "vectorize",
    "zeros",
    "zeros_like",
]
