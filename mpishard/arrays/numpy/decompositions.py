"""QR and singular values, and what is computed from them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.arrays.core.arguments import NOT_GIVEN, one_element, unless_none
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import lifted, python_scalar
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.linalg.contraction import conjugated
from mpishard.arrays.linalg.factors import condensed, dense, is_thin, named, tall_qr
from mpishard.arrays.linalg.large import is_large
from mpishard.arrays.reducing import complain


@implements(np.linalg.qr)
def qr(a: ShardedArray, mode: str = "reduced") -> Any:
    if is_thin(a) and len(a) > a.shape[1] and mode in ("reduced", "r"):
        q, r = tall_qr(a, with_q=mode != "r")
        return r if q is None else named("qr", (q, r))
    found = dense("qr", a, mode=mode)
    return named("qr", found) if mode in ("reduced", "complete") else found


@implements(np.linalg.svd)
def svd(
    a: ShardedArray, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    options = {"hermitian": True} if hermitian else {}
    if not compute_uv:
        return dense("svd", a if hermitian else condensed(a), compute_uv=False, **options)
    if full_matrices or hermitian or not is_thin(a):
        return named("svd", dense("svd", a, full_matrices=bool(full_matrices), **options))
    tall = len(a) > a.shape[1]
    q, r = tall_qr(a if tall else a.T)
    u, s, vh = dense("svd", r if tall else r.T)
    return named("svd", (q @ u, s, vh) if tall else (u, s, vh @ q.T))


@implements(np.linalg.cond)
def cond(x: ShardedArray, p: Any = None) -> Any:
    if not x.size and 0 in x.shape[-2:]:
        raise LinAlgError(f"cond is not defined for empty matrices, and the shape is {x.shape}.")
    if p not in (None, 2, -2):
        return dense("cond", x, p=p)
    if not is_large(x):
        return dense("cond", condensed(x), p=p)
    s = svd(x, compute_uv=False)
    over, under = (s[..., -1:], s[..., :1]) if p == -2 else (s[..., :1], s[..., -1:])
    return np.where(under > 0, over / np.where(under > 0, under, 1), np.inf).max(axis=-1)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, but was given both.")
    A = lifted(A, *unless_none(tol, rtol))[0]
    if A.ndim < 2:
        return python_scalar(np.any(A).astype(int))
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return np.sum(s > _per_matrix(tol, s), axis=-1)
    rtol = max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
    return np.sum(s > _per_matrix(rtol, s) * s[..., :1], axis=-1)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NOT_GIVEN) -> Any:
    if rtol is not NOT_GIVEN:
        if rcond is not None:
            raise ValueError("pinv takes rcond or rtol, but was given both.")
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    if a.ndim > 1 and 0 in a.shape[-2:]:
        return np.empty_like(a.mT)
    u, s, vh = svd(conjugated(a), full_matrices=False, hermitian=hermitian)
    large = s > _per_matrix(1e-15 if rcond is None else rcond, s) * s[..., :1]
    weights = _reciprocals(s, large)
    if a.shape[-2] >= a.shape[-1]:  # Scale the factor that is small.
        return (vh.mT * weights[..., None, :]) @ u.mT
    return vh.mT @ (weights[..., None] * u.mT)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    a, b = lifted(a, b)
    x, residuals, rank, s = _least_squares(a, b, rcond)
    return x, residuals() if rank == a.shape[1] < len(a) else s[:0].copy(), rank, s


def _least_squares(a: Any, b: Any, rcond: float | None) -> tuple[Any, Callable[[], Any], Any, Any]:
    """In double precision, as NumPy's, so that the rank is the same. Residuals come on demand."""
    dtype = np.linalg.lstsq(one_element(a), one_element(b))[0].dtype
    if len(a) != len(b):
        raise LinAlgError(f"lstsq: a has {len(a)} rows, but b has {len(b)}.")
    real, eps = np.finfo(dtype).dtype, np.finfo(float).eps
    if rcond is None or not 0 < rcond < 1:
        rcond = eps * max(a.shape) if rcond is None else eps / 2
    sides = b if b.ndim == 2 else b[:, None]
    u, s, vh = svd(a.astype(np.promote_types(a.dtype, float), copy=False), full_matrices=False)
    large = s > rcond * s[:1]
    projection = conjugated(u).T @ sides
    x = conjugated(vh).T @ (_reciprocals(s, large)[:, None] * projection)
    x = x if b.ndim == 2 else x[:, 0]

    def residuals() -> Any:
        return (np.linalg.norm(sides - u @ projection, axis=0) ** 2).astype(real)

    return x.astype(dtype), residuals, np.sum(large, dtype=np.intc), s.astype(real)


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, *weights = lifted(x, y, *unless_none(w))
    if (order := int(deg) + 1) < 1:
        raise ValueError(f"polyfit: deg must not be negative, but is {deg}.")
    fits = x.ndim == 1 and x.size and y.ndim in (1, 2) and len(y) == len(x)
    if not fits or any(each.shape != x.shape for each in weights):
        shapes = ", ".join(str(each.shape) for each in (x, y, *weights))
        raise TypeError(
            f"polyfit takes a value of x, a row of y and a w per point; found {shapes}."
        )
    x, sides = x + 0.0, (y if y.ndim == 2 else y[:, None]) + 0.0
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = np.vander(x, order)
    for each in weights:
        powers *= each[:, None]
        sides *= each[:, None]
    lengths = np.sqrt(np.einsum("ij,ij->j", powers, powers))
    powers /= lengths  # Columns of one length make the problem far better conditioned.
    # The residuals' shape depends on the rank, so without them a fit works under jit.
    solver: Any = lstsq if full or cov else _least_squares
    scaled, residuals, rank, s = solver(powers, sides, rcond)
    coefficients = scaled / lengths[:, None] if y.ndim == 2 else scaled[:, 0] / lengths
    if full:
        return coefficients, residuals, rank, s, rcond
    if isinstance(rank, ShardedArray):
        complain(rank != order, "polyfit is poorly conditioned")
    elif rank != order:
        text = f"polyfit is poorly conditioned: the points fix {rank} of {order} coefficients"
        warnings.warn(text, np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    spread = np.linalg.inv(powers.T @ powers) / np.outer(lengths, lengths)
    spread = spread if y.ndim == 1 else spread[..., None]
    if cov == "unscaled":
        return coefficients, spread
    if len(x) <= order:
        raise ValueError(f"polyfit needs more than {order} points to scale cov, but has {len(x)}.")
    return coefficients, spread * (residuals / (len(x) - order))


def _per_matrix(tolerance: Any, s: ShardedArray) -> ShardedArray:
    """So that it broadcasts against the singular values of a stack."""
    column: ShardedArray = lifted(tolerance, s)[0][..., None]
    return column


def _reciprocals(s: ShardedArray, large: ShardedArray) -> Any:
    return large / np.where(large, s, 1)
