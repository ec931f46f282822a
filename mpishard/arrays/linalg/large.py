"""NumPy's routines for a split matrix that is too large to give to every rank."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, is_split
from mpishard.arrays.linalg.contraction import conjugated
from mpishard.ops.linalg.cyclic import primitives
from mpishard.ops.linalg.dense import small_matrix

LARGEST_WHOLE = 16 << 20
"""The bytes of a matrix up to which LAPACK on every rank is about as fast as panels."""


def is_large(a: ShardedArray) -> bool:
    """Whether `a`, or each matrix of this stack, is split and worth leaving so."""
    if a.ndim < 2 or not a.size or prod(a.shape[-2:]) * a.itemsize <= LARGEST_WHOLE:
        return False
    leaves_ranks_idle = prod(a.shape[:-2]) < a.mesh.size
    return is_split(a, range(0 if leaves_ranks_idle else a.ndim - 2, a.ndim))


def factorised(routine: str, a: ShardedArray, **options: Any) -> Any:
    """`numpy.linalg.<routine>(a, **options)`, for one of `ROUTINES`."""
    (public := getattr(np.linalg, routine))(small_matrix(a), **options)
    may_be_thin = a.ndim > 2 and a.shape[-2] != a.shape[-1]
    return _for_each(partial(public if may_be_thin else ROUTINES[routine], **options), a)


def solve(a: Any, b: Any) -> Any:
    if b.ndim > 2 and a.ndim == 2:  # One factorisation serves the whole stack.
        sides = np.moveaxis(b, -2, 0)
        x = solve(a, sides.reshape(len(sides), prod(sides.shape[1:])))
        return np.moveaxis(x.reshape(sides.shape), 0, -2)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if 0 in stack:
        return solve(a[(0,) * (a.ndim - 2)], np.broadcast_to(b, stack + b.shape[-2:]))
    operands = (np.broadcast_to(x, stack + x.shape[-2:]) if stack else x for x in (a, b))
    return _for_each(lambda *pair: apply(primitives.solve_p, *pair), *operands)


def _for_each(function: Callable[..., Any], *stacks: Any) -> Any:
    """All ranks work on one matrix after the other."""
    if stacks[0].ndim == 2:
        return function(*stacks)
    found = [_for_each(function, *(x[n] for x in stacks)) for n in range(len(stacks[0]))]
    return tuple(map(np.stack, zip(*found))) if isinstance(found[0], tuple) else np.stack(found)


def _hermitian(a: Any, UPLO: str = "L") -> Any:
    """From one triangle, whatever is in the other."""
    strict = np.tril(a, -1) if UPLO.upper() == "L" else np.triu(a, 1)
    return strict + np.triu(np.tril(a.real)) + conjugated(strict).T


def _qr(a: Any, mode: str = "reduced") -> Any:
    m, n = a.shape
    if m >= n:
        first, *rest = apply(primitives.qr_p, a, mode=mode)
        return first if mode == "r" else (first.T if mode == "raw" else first, *rest)
    square = a[:, :m]  # It alone decides the reflectors.
    q = _qr(square)[0]
    r = np.triu(conjugated(q).T @ a)
    if mode != "raw":
        return r if mode == "r" else (q, r)
    reflectors, taus = _qr(square, mode)
    return np.concatenate([reflectors, r.T[m:]]), taus


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _hermitian(a) if hermitian else a
    wide = len(a) < a.shape[1]
    if not compute_uv:
        return apply(primitives.svdvals_p, a.T if wide else a)
    u, s, v = apply(primitives.svd_p, a.T if wide else a, full=full_matrices)
    v = conjugated(v)
    return (v, s, u.T.copy()) if wide else (u, s, v.T.copy())


ROUTINES: dict[str, Callable[..., Any]] = {
    "cholesky": lambda a: apply(primitives.cholesky_p, a),
    "det": lambda a: apply(primitives.determinant_p, a)[0],
    "eigh": lambda a, UPLO: apply(primitives.eigh_p, _hermitian(a, UPLO)),
    "eigvalsh": lambda a, UPLO: apply(primitives.eigvalsh_p, _hermitian(a, UPLO)),
    "inv": lambda a: apply(primitives.inv_p, a),
    "qr": _qr,
    "slogdet": lambda a: apply(primitives.determinant_p, a)[1:],
    "svd": _svd,
}
