"""Eigenvalues and eigenvectors of a real symmetric tridiagonal matrix, by divide and conquer.

The matrix is two halves plus a term of rank one (Cuppen). Its eigenvectors are combinations of those of
the halves, and stay orthogonal if that term is worked out anew from the eigenvalues (Gu and Eisenstat).
Every rank has some components of all eigenvectors, so combining them moves nothing.
"""

from collections.abc import Callable
from importlib import import_module
from math import hypot, sqrt

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.ops.comm.team import Team
from mpishard.ops.linalg.cyclic.blas import call
from mpishard.ops.linalg.cyclic.matrix import Cyclic

_NEGLIGIBLE = 4 * np.finfo(float).eps


def eigenvalues(team: Team, diagonal: Array, beside: Array) -> Array:
    """In ascending order. Without vectors the work is only quadratic, and one rank does it."""
    solve = import_module("scipy.linalg").eigvalsh_tridiagonal
    return team.broadcast(
        0, diagonal.shape, float, lambda: solve(diagonal, beside, lapack_driver="sterf")
    )


def eigenpairs(
    place: Place, diagonal: Array, beside: Array, wanted: slice, widest: int
) -> tuple[Array, Cyclic]:
    """That slice of the ascending eigenvalues, and their vectors as columns."""
    n = len(diagonal)
    scale = max(abs(diagonal).max(), abs(beside).max(initial=0)) or 1.0
    values, rows = diagonal / scale, Cyclic.zeros(place, (n, n), float, widest)
    _divide(rows, values, beside / scale, range(n))
    order = np.argsort(values, kind="stable")[wanted]
    rows.local = rows.local[place.buffers.adopt(order.copy())]
    return values[order] * scale, rows.transposed(widest)


def _divide(rows: Cyclic, values: Array, beside: Array, span: range) -> None:
    """Turns this span of the diagonal into eigenvalues, in any order, with a vector in each row."""
    start, stop, middle = span.start, span.stop, span.start + len(span) // 2
    if len(span) <= 2 * rows.width:
        leaf = np.diag(values[start:stop]) + np.diag(beside[start : stop - 1], -1)
        values[start:stop], vectors = _by_lapack(rows.team, leaf)
        mine = rows.mine[rows.before(start) : rows.before(stop)] - start
        rows.part(start, stop)[start:stop] = rows.place.buffers.adopt(vectors.take(mine, 1))
        return
    coupling = beside[middle - 1]
    values[middle - 1 : middle + 1] -= abs(coupling)
    upper, lower = range(start, middle), range(middle, stop)
    _divide(rows, values, beside, upper)
    _divide(rows, values, beside, lower)
    last, first = rows.shared(upper, upper[-1:]), rows.shared(lower, lower[:1])
    z = np.concatenate([last, -first if coupling < 0 else first])[:, 0] / sqrt(2)
    _conquer(rows, values[start:stop], z, 2 * abs(coupling), (upper, lower))


def _conquer(rows: Cyclic, d: Array, z: Array, rho: float, halves: tuple[range, range]) -> None:
    """Diagonalises `diag(d) + rho z zᵀ`, and takes the rows along."""
    start, stop, adopt = halves[0].start, halves[1].stop, rows.place.buffers.adopt
    reaches = np.repeat(np.eye(2, dtype=bool), list(map(len, halves)), axis=0)
    kept = _deflate(rows.part(start, stop)[start:stop], reaches, d, z, rho)
    if not len(kept):
        return
    weights: Callable[[slice], Array]
    if len(kept) <= 2 * rows.width:
        small = np.diag(d[kept]) + rho * np.outer(z[kept], z[kept])
        d[kept], whole = _by_lapack(rows.team, small)
        weights = whole.__getitem__
    else:
        secular = _Secular(rows.team, d[kept], z[kept], rho)
        d[kept], weights = secular.roots, secular.vectors
    # Most vectors are zero in one half, which saves half of the arithmetic.
    parts = [rows.part(half.start, half.stop)[start:stop] for half in halves]
    used = [np.flatnonzero(reaches[kept, n]) for n in range(2)]
    olds = [part[adopt(kept[each])] for part, each in zip(parts, used)]
    for first in range(0, len(kept), 2 * rows.width):
        some = slice(first, first + 2 * rows.width)
        combinations = weights(some)
        for part, each, old in zip(parts, used, olds):
            part[adopt(kept[some])] = adopt(combinations.take(each, 1)) @ old


def _deflate(vectors: Array, reaches: Array, d: Array, z: Array, rho: float) -> Array:
    """The pairs that the term changes, in ascending order. `reaches` has each vector's halves.

    Of two eigenvalues that are almost equal, a rotation leaves the term to one.
    """
    tolerance = _NEGLIGIBLE * max(abs(d).max(), abs(z).max())
    order, kept = np.argsort(d, kind="stable"), list[int]()
    for j in order[rho * abs(z[order]) > tolerance].tolist():
        if kept:
            i = kept[-1]
            length = hypot(z[i], z[j])
            c, s = float(z[j] / length), float(-z[i] / length)
            if abs((gap := d[j] - d[i]) * c * s) <= tolerance:
                vectors[i], vectors[j] = (
                    c * vectors[i] + s * vectors[j],
                    c * vectors[j] - s * vectors[i],
                )
                d[i], d[j], z[j] = d[i] + gap * s * s, d[j] - gap * s * s, length
                reaches[j] |= reaches[kept.pop()]
        kept.append(j)
    return np.array(kept, int)


class _Secular:
    """The eigenproblem of `diag(d) + rho z zᵀ`, where `d` ascends strictly and `z` has no zero.

    A root is kept as a shift from the nearest of `d`, so that all its distances to those are accurate.
    """

    def __init__(self, team: Team, d: Array, z: Array, rho: float) -> None:
        count, share = len(d), range(team.member, len(d), team.size)
        found, distances = np.zeros((3, count)), np.empty(count)
        weight, root, info = np.array([rho]), np.empty(1), np.zeros(1, np.intc)
        for i in share:
            call("dlaed4", count, i + 1, d, z, distances, weight, root, info)
            nearest = i + abs(distances[i : i + 2]).argmin()
            found[:, i] = d[nearest], -distances[nearest], info[0]
        self._d, (self._origins, self._shifts, failures) = d, team.total(found)
        if failures.any():
            raise LinAlgError("Eigenvalues did not converge")
        self.roots = self._origins + self._shifts
        exact = np.zeros(count)
        for j in share:
            gaps = d - d[j]
            gaps[j] = rho
            exact[j] = np.prod((self._origins - d[j] + self._shifts) / gaps)
        self._z = np.copysign(np.sqrt(team.total(exact)), z)

    def vectors(self, some: slice, /) -> Array:
        """As rows."""
        vectors: Array = self._d - self._origins[some, None]
        vectors -= self._shifts[some, None]
        np.divide(self._z, vectors, out=vectors)
        vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None]
        return vectors


def _by_lapack(team: Team, lower: Array) -> tuple[Array, Array]:
    """Values, and vectors as rows. One rank finds them, since they are not unique."""

    def solve() -> Array:
        values, vectors = np.linalg.eigh(lower)
        return np.vstack([values, vectors.T])

    found = team.broadcast(0, (len(lower) + 1, len(lower)), float, solve)
    return found[0], found[1:]
