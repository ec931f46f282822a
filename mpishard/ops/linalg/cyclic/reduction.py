"""Reduces a matrix by reflectors to two real diagonals, which every rank gets alike.

Each reflector needs a product with all that is left of the matrix. The updates can wait, though, so
those of a panel are one product of matrices.
"""

from math import sqrt
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.ops.linalg.cyclic.blas import store, subtract_product
from mpishard.ops.linalg.cyclic.householder import Reflectors, reflector
from mpishard.ops.linalg.cyclic.matrix import Cyclic


class _Trailing:
    """The matrix from a panel's corner on, less two outer products for each column of the panel.

    Indices count from that corner, and vectors are on the host.
    """

    def __init__(self, a: Cyclic, panel: range) -> None:
        self._a, self._corner, self._adopt = a, panel.start, a.place.buffers.adopt
        self._local = a.part(panel.start)[panel.start :]
        self.mine = a.mine[a.before(panel.start) :] - panel.start
        self._count, (rows, columns) = 0, self._local.shape
        self._lefts = np.empty((2 * len(panel), rows), a.local.dtype)
        self._rights = np.empty((2 * len(panel), columns), a.local.dtype)

    def column(self, j: int) -> Array:
        (lefts, rights), a, at = self._pending(), self._a, int(self.mine.searchsorted(j))

        def updated() -> Any:
            return to_host(self._local[:, at]) - rights[:, at] @ lefts

        return a.team.broadcast(a.owner(self._corner + j), lefts.shape[1:], lefts.dtype, updated)

    def row(self, i: int) -> Array:
        lefts, rights = self._pending()
        return self.joined(to_host(self._local[i]) - lefts[:, i] @ rights)

    def times(self, x: Array) -> Array:
        """`A @ x`"""
        (lefts, rights), own = self._pending(), x[self.mine]
        return self._a.team.total(to_host(self._local @ self._adopt(own)) - rights @ own @ lefts)

    def combined_rows(self, x: Array) -> Any:
        """This rank's part of `x @ A`."""
        lefts, rights = self._pending()
        return to_host(self._adopt(x) @ self._local) - lefts @ x @ rights

    def joined(self, part: Array) -> Array:
        """A row, from each rank's part of it."""
        row = np.zeros(self._a.columns - self._corner, part.dtype)
        row[self.mine] = part
        return self._a.team.total(row)

    def subtract_outer(self, column: Array, part_of_row: Array) -> None:
        self._lefts[self._count], self._rights[self._count] = column, part_of_row
        self._count += 1

    def update(self) -> None:
        lefts, rights = map(self._adopt, self._pending())
        subtract_product(self._local, lefts.T, rights)

    def _pending(self) -> tuple[Array, Array]:
        return self._lefts[: self._count], self._rights[: self._count]


def tridiagonalise(a: Cyclic, negligible: float = 0) -> tuple[Array, Array, Reflectors]:
    """The diagonal and the off-diagonal of `Qᴴ a Q`, and Q, which takes the memory of `a`.

    A column that is `negligible` beside those before it counts as reduced. In a matrix of low rank it is
    rounding noise, whose reflectors can be almost parallel, which would cost Q its orthogonality.
    """
    n, largest = a.columns, 0.0
    diagonal, beside = np.zeros(n), np.zeros(n - 1)
    q = Reflectors(a, np.zeros(n - 1, a.local.dtype), offset=1)
    for panel in a.panels():
        rest, vectors = _Trailing(a, panel), []
        for j, at in enumerate(panel):
            column = rest.column(j)
            diagonal[at] = column[j].real
            sizes = abs(column[j:])
            largest = max(largest, sizes.max())
            if sizes[2:].max(initial=0) * sqrt(len(sizes)) < negligible * largest < np.inf:
                column[j + 2 :] = 0
            if at < n - 1:
                beside[at], v, tau = reflector(column, j + 1)
                y = tau * rest.times(v)
                w = y - tau / 2 * np.vdot(y, v) * v
                rest.subtract_outer(v, w[rest.mine].conj())
                rest.subtract_outer(w, v[rest.mine].conj())
                q.taus[at] = tau
                vectors.append(v)
        rest.update()
        _keep(a, panel, vectors)
    return *_agreed(a, diagonal, beside, "Eigenvalues"), q


def bidiagonalise(a: Cyclic) -> tuple[Array, Array, Reflectors, Reflectors]:
    """The diagonal and the superdiagonal of `Qᴴ a P`, and Q and P. The matrix is not wide."""
    n, dtype = a.columns, a.local.dtype
    diagonal, beside = np.zeros(n), np.zeros(n - 1)
    square = a.holding(a.place.buffers.xp.zeros_like(a.local[:n]))
    q, p = Reflectors(a, np.zeros(n, dtype)), Reflectors(square, np.zeros(n - 1, dtype), offset=1)
    for panel in a.panels():
        rest, lefts, rights = _Trailing(a, panel), [], []
        for j, at in enumerate(panel):
            diagonal[at], v, q.taus[at] = reflector(rest.column(j), j)
            rest.subtract_outer(v, rest.combined_rows(np.conj(q.taus[at] * v)))
            lefts.append(v)
            if at < n - 1:
                beside[at], u, p.taus[at] = reflector(rest.row(j).conj(), j + 1)
                rest.subtract_outer(p.taus[at] * rest.times(u), u[rest.mine].conj())
                rights.append(u)
        rest.update()
        _keep(a, panel, lefts)
        _keep(square, panel, rights)
    return *_agreed(a, diagonal, beside, "SVD"), q, p


def _keep(a: Cyclic, panel: range, vectors: list[Array]) -> None:
    if vectors and a.owner(panel.start) == a.place.rank:
        store(a.part(panel.start, panel.start + len(vectors))[panel.start :], np.array(vectors).T)


def _agreed(a: Cyclic, diagonal: Array, beside: Array, what: str) -> tuple[Array, Array]:
    """The first rank's, since two kinds of processor may round differently."""
    own = np.concatenate([diagonal, beside])
    both = a.team.broadcast(0, own.shape, own.dtype, lambda: own)
    if not np.isfinite(both).all():
        raise LinAlgError(f"{what} did not converge: the matrix has a NaN or an infinity.")
    return both[: a.columns], both[a.columns :]
