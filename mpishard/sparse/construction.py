"""Matrices that are built from their structure. No rank ever has more than its share of one."""

from operator import index
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.calling import replicated
from mpishard.arrays.core.creation import full
from mpishard.arrays.creation.ranges import arange
from mpishard.layout.sharding import Sharding
from mpishard.sparse.csr import csr_array, is_sparse
from mpishard.sparse.dense import dense
from mpishard.sparse.triplets import Cuts, Triplets, evenly, row_sharding


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: tuple[int, int] | None = None,
    format: str | None = None,
    dtype: DTypeLike | None = None,
    sharding: Sharding | None = None,
) -> csr_array:
    """As `scipy.sparse.diags_array`. Each diagonal is a sharded vector, a plain one or a number."""
    _check_format(format)
    if not np.ndim(offsets):
        is_nested = isinstance(diagonals, list | tuple) and any(map(np.ndim, diagonals[:1]))
        is_nested |= getattr(diagonals, "ndim", 0) > 1
        diagonals, offsets = diagonals if is_nested else [diagonals], [offsets]
    offsets = list(map(index, offsets))
    vectors = [dense(each, "a diagonal") for each in diagonals]
    if not 0 < len(vectors) == len(offsets) == len({*offsets}):
        raise ValueError(
            f"{len(vectors)} diagonals were given, for the offsets {offsets}.\n"
            "Give each diagonal an offset of its own."
        )
    if shape is None:
        shape = (vectors[0].size + abs(offsets[0]),) * 2
    if dtype is None:
        dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in vectors))
    cuts = Cuts.of(shape, sharding, vectors)
    parts = [_diagonal(vector, offset, cuts) for vector, offset in zip(vectors, offsets)]
    return csr_array._sum_of(cuts, parts, dtype)


def _diagonal(values: Any, offset: int, cuts: Cuts) -> Triplets:
    height, width = cuts.rows.length, cuts.columns.length
    length = min(height + min(offset, 0), width - max(offset, 0))
    if length < 0:
        raise ValueError(
            f"a matrix of shape {height, width} has no diagonal at the offset {offset}.\n"
            f"Give offsets from {-height} to {width}, or a larger shape."
        )
    if values.ndim > 1 or 1 != values.size < length:
        raise ValueError(
            f"the diagonal at the offset {offset} of a matrix of shape {height, width} has {length} "
            f"elements, but an array of shape {values.shape} was given.\nGive so many, or one number."
        )
    even = evenly(cuts.sharding)
    rows = arange(length, sharding=even) - min(offset, 0)
    values = full(length, values[:length] if values.size > 1 else values, sharding=even)
    return Triplets(rows, rows + offset, values)


def eye_array(
    m: int,
    n: int | None = None,
    *,
    k: int = 0,
    dtype: DTypeLike = float,
    format: str | None = None,
    sharding: Sharding | None = None,
) -> csr_array:
    """As `scipy.sparse.eye_array`: ones on the diagonal `k`."""
    shape = m, m if n is None else n
    return diags_array(1, offsets=k, shape=shape, format=format, dtype=dtype, sharding=sharding)


def kron(
    A: Any, B: Any, format: str | None = None, *, sharding: Sharding | None = None
) -> csr_array:
    """As `scipy.sparse.kron`. Every rank gets the factor that has fewer entries."""
    _check_format(format)
    factors = [x if is_sparse(x) else dense(x, "a factor of kron") for x in (A, B)]
    even = evenly(row_sharding(sharding, factors))
    a, b = (x if isinstance(x, csr_array) else csr_array(x, sharding=even) for x in factors)
    (height, width), left, right = b.shape, a._triplets(), b._triplets()
    if a.nnz < b.nnz:
        left = Triplets(*map(replicated, left))
    else:
        right = Triplets(*map(replicated, right))
    products = Triplets(
        np.add.outer(left.rows * height, right.rows),
        np.add.outer(left.columns * width, right.columns),
        np.multiply.outer(left.values, right.values),
    )
    cuts = Cuts.of((a.shape[0] * height, a.shape[1] * width), sharding or even)
    return csr_array._sum_of(cuts, [products], products.values.dtype, keep_zeros=True)


def _check_format(format: str | None) -> None:
    if format not in (None, "csr"):
        raise ValueError(
            f"format={format!r} was asked for, but a sharded sparse matrix is always 'csr'.\n"
            "Leave it out."
        )
