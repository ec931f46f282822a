"""Sparse matrices that are split by rows, after `scipy.sparse`. They need SciPy."""

from mpishard.arrays import numpy as _numpy  # noqa: F401  # Registers NumPy's functions.
from mpishard.sparse import linalg
from mpishard.sparse.construction import diags_array, eye_array, kron
from mpishard.sparse.csr import csr_array

__all__ = ["csr_array", "diags_array", "eye_array", "kron", "linalg"]
