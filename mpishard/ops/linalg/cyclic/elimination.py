"""Cholesky's and Gauss's methods. A panel's owner factorises it, and all update the columns after it."""

from functools import partial

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.ops.linalg.cyclic.blas import (
    in_fortran_order,
    lapack,
    solve_triangular,
    store,
    subtract_product,
)
from mpishard.ops.linalg.cyclic.matrix import Cyclic


def cholesky(a: Cyclic) -> None:
    """Replaces `a`, of which only the lower triangle counts, by L."""
    panels, adopt = a.panels(), a.place.buffers.adopt
    for number, panel in enumerate(panels):
        start, own = panel.start, a.part(panel.start, panel.stop)
        factorise = partial(_cholesky_of_panel, own[start:])
        if a.team.broadcast(a.owner(start), (1,), int, factorise)[0]:
            raise LinAlgError("cholesky: the matrix is not positive definite.")
        own[:start] = 0
        factor = adopt(a.shared(range(panel.stop, a.columns), panel))
        for later in panels[number + 1 :]:
            if a.owner(later.start) == a.place.rank:
                below = factor[later.start - panel.stop :]
                target = a.part(later.start, later.stop)[later.start :]
                subtract_product(target, below, below[: len(later)].conj().T)


def _cholesky_of_panel(panel: Array) -> Array:
    width = panel.shape[1]
    factor, info = lapack("potrf", panel)(to_host(panel[:width]), lower=True)
    if not info:
        store(panel[:width], factor)
        solve_triangular(panel[:width].conj(), panel[width:].T, lower=True)
    return np.array([info])


def eliminate(a: Cyclic, *sides: Cyclic) -> int:
    """With partial pivoting, leaves U in the upper triangle of `a`, and does alike to the sides.

    Returns how many rows were swapped. L is applied at once, so its rows need no swapping.
    """
    swaps, adopt = 0, a.place.buffers.adopt
    for panel in a.panels():
        start, width = panel.start, len(panel)
        factorise = partial(_lu_of_panel, a.part(start, panel.stop)[start:])
        pivots = a.team.broadcast(a.owner(start), (width,), np.intc, factorise)
        swaps += int(np.count_nonzero(pivots != np.arange(width)))
        factor = adopt(a.shared(range(start, a.columns), panel))
        targets, sources = map(adopt, _moved_rows(pivots))
        for rest in (a.part(panel.stop)[start:], *(b.local[start:] for b in sides)):
            rest[targets] = rest[sources]
            solve_triangular(factor[:width], rest[:width], lower=True, unit=True)
            subtract_product(rest[width:], factor[width:], rest[:width])
    return swaps


def _lu_of_panel(panel: Array) -> Array:
    factors, pivots, _ = lapack("getrf", panel)(in_fortran_order(panel), overwrite_a=True)
    store(panel, factors)
    return np.asarray(pivots, np.intc)


def _moved_rows(pivots: Array) -> tuple[Array, Array]:
    """LAPACK's swaps, one after the other, as a single gather: its targets and its sources."""
    sources: dict[int, int] = {}
    for row, pivot in enumerate(pivots.tolist()):
        sources[row], sources[pivot] = sources.get(pivot, pivot), sources.get(row, row)
    return np.array([*sources]), np.array([*sources.values()])


def solve(a: Cyclic, b: Cyclic) -> None:
    """Replaces `b` by the solution, and spoils `a`."""
    eliminate(a, b)
    if not a.diagonal().all():
        raise LinAlgError("Singular matrix")
    for panel in reversed(a.panels()):
        upper = a.place.buffers.adopt(a.shared(range(panel.stop), panel))
        unknowns = b.local[panel.start : panel.stop]
        solve_triangular(upper[panel.start :], unknowns, lower=False)
        subtract_product(b.local[: panel.start], upper[: panel.start], unknowns)
