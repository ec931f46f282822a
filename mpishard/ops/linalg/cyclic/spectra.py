"""Eigenvalues of Hermitian matrices, and singular values. Both come down to a tridiagonal matrix."""

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.linalg.cyclic.householder import Reflectors, qr
from mpishard.ops.linalg.cyclic.matrix import Cyclic
from mpishard.ops.linalg.cyclic.reduction import bidiagonalise, tridiagonalise
from mpishard.ops.linalg.cyclic.tridiagonal import eigenpairs, eigenvalues


def eigvalsh(a: Cyclic) -> Array:
    return eigenvalues(a.team, *tridiagonalise(a)[:2])


def eigh(a: Cyclic) -> tuple[Array, Cyclic]:
    diagonal, beside, q = tridiagonalise(a, negligible=float(np.finfo(float).eps))
    values, vectors = eigenpairs(a.place, diagonal, beside, slice(None), a.width)
    vectors.local = vectors.local.astype(a.local.dtype, copy=False)
    q.apply(vectors)
    return values, vectors


def svdvals(a: Cyclic) -> Array:
    values = eigenvalues(a.team, *_golub_kahan(*bidiagonalise(a)[:2]))
    return np.maximum(values[: a.columns - 1 : -1], 0)


def svd(a: Cyclic, full: bool) -> tuple[Cyclic, Array, Cyclic]:
    """U, the singular values and V, of a matrix that is not wide."""
    n, (diagonal, beside, q, p) = a.columns, bidiagonalise(a)
    larger_half = slice(None, n - 1, -1)
    values, both = eigenpairs(a.place, *_golub_kahan(diagonal, beside), larger_half, a.width)
    u = _singular_vectors(both.holding(both.local[1::2].copy()), q, len(a.local) if full else n)
    v = _singular_vectors(both.holding(both.local[::2].copy()), p, n)
    return u, np.maximum(values, 0), v


def _golub_kahan(diagonal: Array, beside: Array) -> tuple[Array, Array]:
    """The tridiagonal matrix whose eigenvalues are a bidiagonal one's singular values, with both signs.

    In its eigenvectors, the components of the right and the left singular vectors alternate.
    """
    both = np.empty(len(diagonal) + len(beside))
    both[::2], both[1::2] = diagonal, beside
    return np.zeros(len(both) + 1), both


def _singular_vectors(halves: Cyclic, q: Reflectors, count: int) -> Cyclic:
    """Halves of eigenvectors are orthogonal only to about `eps * s[0] / s`, so QR makes them so.

    That changes each by as much, along those before it. Times its `s`, this is a rounding error.
    """
    n, like = halves.columns, q.vectors
    basis, signs = qr(halves), np.ones(count)
    signs[:n] = np.copysign(1, halves.diagonal())
    vectors = Cyclic.zeros(like.place, (len(like.local), count), float, like.width)
    vectors.set_diagonal(signs)
    basis.apply(vectors.holding(vectors.local[:n]))
    vectors.local = vectors.local.astype(like.local.dtype, copy=False)
    q.apply(vectors)
    return vectors
