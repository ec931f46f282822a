"""Unitary matrices as products of reflectors `I - tau v vᴴ`, and the QR factorisation that gives one."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.linalg.cyclic.blas import in_fortran_order, lapack, store, subtract_product
from mpishard.ops.linalg.cyclic.matrix import Cyclic

_LAPACKS_BLOCK = 64


class Reflectors(NamedTuple):
    vectors: Cyclic
    """As LAPACK keeps them: below the diagonal, on which ones are implied."""
    taus: Array
    offset: int = 0
    """How far below the main diagonal that one lies."""

    def apply(self, target: Cyclic) -> None:
        """Multiplies `target` from the left by their product."""
        for panel in reversed(self.vectors.panels(len(self.taus))):
            self.apply_panel(panel, target.local)

    def apply_panel(self, panel: range, columns: Array, adjoint: bool = False) -> None:
        """A panel's product is `I - V T Vᴴ`, with a triangular T."""
        top, width, vectors = panel.start + self.offset, len(panel), self.vectors
        v = vectors.shared(range(top, len(vectors.local)), panel).copy()
        v[:width] = np.tril(v[:width], -1) + np.eye(width)
        taus, vh = self.taus[panel.start : panel.stop], v.conj().T
        t, gram = np.diag(taus), vh @ v
        for n in range(1, width):
            t[:n, n] = -taus[n] * (t[:n, :n] @ gram[:n, n])
        v, vh, t = map(vectors.place.buffers.adopt, (v, vh, t.conj().T if adjoint else t))
        subtract_product(columns[top:], v, t @ (vh @ columns[top:]))


def reflector(x: Array, start: int) -> tuple[float, Array, complex]:
    """The adjoint of a reflector takes `x[start:]` to a real multiple of the first unit vector.

    Returns that multiple, v with zeros before `start`, and tau.
    """
    v, length = np.zeros_like(x), len(x) - start
    # SciPy takes no empty array, so a zero stands in for it.
    tail = x[start + 1 :] if length > 1 else np.zeros(1, x.dtype)
    beta, tail, tau = lapack("larfg", x)(len(tail) + 1, x[start], tail)
    v[start], v[start + 1 :] = 1, tail[: length - 1]
    return beta.real, v, tau


def qr(a: Cyclic) -> Reflectors:
    """Leaves R in the upper triangle of `a`, which is not wide."""
    q = Reflectors(a, np.zeros(a.columns, a.local.dtype))
    for panel in a.panels():
        start, stop = panel.start, panel.stop
        factorise = partial(_qr_of_panel, a.part(start, stop)[start:])
        q.taus[start:stop] = a.team.broadcast(
            a.owner(start), (len(panel),), q.taus.dtype, factorise
        )
        q.apply_panel(panel, a.part(stop), adjoint=True)
    return q


def _qr_of_panel(panel: Array) -> Array:
    room = _LAPACKS_BLOCK * panel.shape[1]
    factors, taus, *_ = lapack("geqrf", panel)(in_fortran_order(panel), room, overwrite_a=True)
    store(panel, factors)
    return np.asarray(taus)
