"""The methods with short recurrences, which keep only a few vectors.

Memory limits their speed. So all that lies between two products is compiled, to pass over it once.
"""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np

from mpishard.graph.jit.decorator import jit
from mpishard.sparse.linalg.systems import System, norm, squared_norm

_RHO_VANISHED, _OMEGA_VANISHED = -10, -11
"""SciPy's values of `info` for a breakdown."""


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
) -> tuple[Any, int]:
    """Conjugate gradients, for a Hermitian positive definite `A`, as `scipy.sparse.linalg.cg`.

    Gives the sharded solution, and 0 if it has converged or else `maxiter`.
    """
    system = System(A, b, x0, M, rtol, atol, maxiter)
    x, r = system.x, system.first_residual()
    p, rho, error = np.zeros_like(r), np.inf, norm(r) ** 2
    for _ in range(system.maxiter):
        if system.is_over(sqrt(error)):
            break
        z = system.precondition(r)
        earlier, rho = rho, error if z is r else np.vdot(r, z).item()
        _turn(p, z, rho / earlier)
        q = system.times(p)
        if not (rho and (curvature := np.vdot(p, q).item())):
            break
        error = float(_advance(x, r, p, q, rho / curvature))
        if callback:
            callback(system.solution())
    return system.outcome(sqrt(error))


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
) -> tuple[Any, int]:
    """Stabilised biconjugate gradients, for any square `A`, as `scipy.sparse.linalg.bicgstab`.

    Gives the sharded solution, and 0 if it has converged, less after a breakdown, or else `maxiter`.
    """
    system = System(A, b, x0, M, rtol, atol, maxiter)
    x, r = system.x, system.first_residual()
    shadow, p, rho, error = r.copy(), np.zeros_like(r), np.inf, norm(r) ** 2
    alpha = omega = 1.0
    tiny = float(np.finfo(system.dtype).eps) ** 2
    least_rho = tiny * min(error, 1)  # Or a small b would look like a breakdown.
    v = np.zeros_like(r)
    for _ in range(system.maxiter):
        if system.is_over(sqrt(error)):
            break
        earlier, rho = rho, np.vdot(shadow, r).item()
        if abs(rho) <= least_rho:
            return system.solution(), _RHO_VANISHED
        if abs(omega) < tiny:
            return system.solution(), _OMEGA_VANISHED
        _turn_away(p, r, v, rho / earlier * alpha / omega, omega)
        direction = system.precondition(p)
        v[...] = system.times(direction)  # An operator may use its result's memory again.
        if not (slope := np.vdot(shadow, v).item()):
            return system.solution(), _OMEGA_VANISHED
        error = float(_advance(x, r, direction, v, alpha := rho / slope))
        if system.is_over(sqrt(error)):
            break
        direction = system.precondition(r)
        t = system.times(direction)
        along, length = (each.item() for each in _projection(t, r))
        error = float(_advance(x, r, direction, t, omega := along / length if length else 0.0))
        if callback:
            callback(system.solution())
    return system.outcome(sqrt(error))


@jit
def _advance(x: Any, r: Any, direction: Any, image: Any, length: Any) -> Any:
    """Takes a step, and gives the new residual's squared norm."""
    x += length * direction
    r -= length * image
    return squared_norm(r)


@jit
def _turn(p: Any, z: Any, beta: Any) -> None:
    p[...] = z + beta * p


@jit
def _turn_away(p: Any, r: Any, v: Any, beta: Any, omega: Any) -> None:
    p[...] = r + beta * (p - omega * v)


@jit
def _projection(t: Any, r: Any) -> tuple[Any, Any]:
    return (t.conj() * r).sum(), squared_norm(t)
