"""Factorises matrices: small ones on every rank, tall ones where their rows lie, others in panels."""

from bisect import bisect_left
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, is_split, scalar_if_0d, splits_in
from mpishard.arrays.linalg import large
from mpishard.layout.sharding import Sharding
from mpishard.ops.linalg.dense import dense_p, small_matrix
from mpishard.ops.linalg.tall import q_from_blocks_p, qr_of_blocks_p
from mpishard.ops.sharding.partition import REPLICATION_LIMIT

_LEAST_STACK = 3
"""The squares that a rank must be able to hold: the top one, and two triangles."""
_STACK_BYTES = 1 << 20
"""About the most of other ranks' triangles that a rank factorises at once, unless two are more."""


def dense(routine: str, a: ShardedArray, **options: Any) -> Any:
    """`numpy.linalg.<routine>(a, **options)`. A small matrix is whole on the ranks that need it."""
    if routine in large.ROUTINES and large.is_large(a) and not _outgrows(a, **options):
        found = large.factorised(routine, a, **options)
    else:
        found = _whole(routine, a, **options)
    return tuple(map(scalar_if_0d, found)) if type(found) is tuple else scalar_if_0d(found)


def _whole(routine: str, a: ShardedArray, **options: Any) -> Any:
    return apply(dense_p, a, routine=routine, options=tuple(options.items()))


def named(routine: str, results: Any) -> Any:
    """In the named tuple that NumPy's routine returns."""
    return type(getattr(np.linalg, routine)(np.eye(1)))(*results)


def is_thin(a: ShardedArray) -> bool:
    """Whether it is one split matrix, longer one way than the other, whose triangles fit on a rank."""
    if a.ndim != 2 or not is_split(a):
        return False
    short, long = sorted(a.shape)
    itemsize = a.itemsize if a.dtype.kind in "fc" else np.dtype(float).itemsize
    return 0 < short < long and _LEAST_STACK * short * short * itemsize <= REPLICATION_LIMIT


def _outgrows(a: ShardedArray, full_matrices: bool = False, mode: str = "", **_: Any) -> bool:
    """Whether a factor would be far larger than `a`. That is a mistake, which `dense_p` points out."""
    if not is_thin(a):
        return False
    side = max(a.shape) if full_matrices else len(a) if mode == "complete" else 0
    return side >= _LEAST_STACK * min(a.shape)


def tall_qr(a: ShardedArray, with_q: bool = True) -> tuple[Any, ShardedArray]:
    """Q in rows, or None, and R replicated. Only triangles move, in a tree if they are many."""
    width, dtype = a.shape[1], np.linalg.qr(small_matrix(a)).R.dtype
    rows, columns = splits_in(a)
    if columns.axes:
        a = a.reshard(Sharding(a.mesh, rows.axes + columns.axes))
    stack, *bases = apply(qr_of_blocks_p, a, with_bases=with_q)
    at_once = max(_STACK_BYTES // (width * width * dtype.itemsize), 2)
    if len(stack) > (at_once + 1) * width:
        q, r = tall_qr(_on_fewer_ranks(stack, at_once), with_q)
    else:
        q, r = _whole("qr", stack) if with_q else (None, _whole("qr", stack, mode="r"))
    return apply(q_from_blocks_p, *bases, q.reshard(stack.sharding)) if with_q else None, r


def condensed(a: ShardedArray) -> ShardedArray:
    """A matrix with the same singular values, which is small if `a` is thin."""
    if not is_thin(a):
        return a
    return tall_qr(a if len(a) > a.shape[1] else a.T, with_q=False)[1]


def _on_fewer_ranks(stack: ShardedArray, count: int) -> ShardedArray:
    """With each `count` blocks joined into one, not counting the empty ones."""
    rows = splits_in(stack)[0]
    kept = [*sorted(set(rows.offsets))[::count], rows.length]
    offsets = [kept[bisect_left(kept, offset)] for offset in rows.offsets]
    return stack.reshard(Sharding(stack.mesh, rows.axes, cuts={0: offsets}))
