"""GMRES, with restarts."""

from collections.abc import Callable, Iterator
from math import hypot
from typing import Any

import numpy as np

from mpishard.errors import whole_number
from mpishard.sparse.linalg.basis import Basis
from mpishard.sparse.linalg.systems import System, norm

_CALLBACK_TYPES = None, "x", "pr_norm", "legacy"


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: str | None = None,
) -> tuple[Any, int]:
    """Generalised minimal residuals, for any square `A`, as `scipy.sparse.linalg.gmres`.

    Gives the sharded solution, and 0 if it has converged or else `maxiter`, which counts restarts.
    """
    if callback_type not in _CALLBACK_TYPES:
        raise ValueError(f"callback_type={callback_type!r} is unknown.\nGive 'x' or 'pr_norm'.")
    system = System(A, b, x0, M, rtol, atol, maxiter)
    size, r = system.b.size, system.first_residual()
    restart = min(20 if restart is None else whole_number(restart, "restart", 1), size)
    if system.is_over(error := norm(r)):
        return system.outcome(error)
    basis = Basis(restart + 1, size, system.dtype, system.sharding)
    counts_steps = callback is not None and callback_type in (None, "legacy")
    steps_left = system.maxiter if counts_steps else np.inf

    # A cycle sees only the preconditioned residual. Its goal for that is tightened whenever it was
    # reached in vain, by the factors that SciPy uses, so that both take the same steps.
    caution = 1.0
    goal = norm(system.precondition(system.b)) * min(caution, system.tolerance / system.b_norm)
    for _ in range(system.maxiter):
        cycle, estimate = _Cycle(system, basis, r), np.nan
        for estimate in cycle.steps(restart):
            if callback and callback_type != "x":
                callback(estimate / system.b_norm)
            steps_left -= 1
            if not (estimate > goal and steps_left):
                break
        system.x += cycle.correction()
        error = norm(r := system.residual())
        if callback and callback_type == "x":
            callback(system.solution())
        if system.is_over(error) or cycle.is_exhausted or not steps_left:
            break
        eps = float(np.finfo(system.dtype).eps)
        caution = max(caution / 4, eps) if estimate <= goal else min(caution * 1.5, 1)
        goal = estimate * min(caution, system.tolerance / error)
    return system.outcome(error)


class _Cycle:
    """Arnoldi's process from a residual. Givens rotations keep its small matrix triangular."""

    def __init__(self, system: System, basis: Basis, residual: Any) -> None:
        self._system, self._basis = system, basis
        _, length = basis.put(0, system.precondition(residual))
        self._columns: list[list[complex]] = []
        self._right_side: list[complex] = [length]
        self.is_exhausted = not 0 < length < np.inf
        """Whether the Krylov space has stopped growing, so that a restart could gain nothing."""

    def steps(self, most: int) -> Iterator[float]:
        """After each, the norm that the preconditioned residual would have."""
        system, basis, rotations = self._system, self._basis, list[tuple[complex, float]]()
        while len(rotations) < most and not self.is_exhausted:
            latest = len(rotations)
            image = system.precondition(system.times(basis.vectors[latest]))
            coordinates, below = basis.put(latest + 1, image)
            column = coordinates.tolist()
            for row, (cosine, sine) in enumerate(rotations):
                upper, lower = column[row : row + 2]
                column[row] = cosine.conjugate() * upper + sine * lower
                column[row + 1] = cosine * lower - sine * upper
            self.is_exhausted = not 0 < below < np.inf
            if not 0 < (pivot := hypot(abs(column[-1]), below)) < np.inf:
                return
            cosine, sine, left = column[-1] / pivot, below / pivot, self._right_side.pop()
            rotations.append((cosine, sine))
            self._columns.append([*column[:-1], pivot])
            self._right_side += cosine.conjugate() * left, -sine * left
            yield abs(self._right_side[-1])

    def correction(self) -> Any:
        """The combination of the basis that leaves the least residual."""
        weights = np.array(self._right_side[:-1])
        for number, column in reversed([*enumerate(self._columns)]):
            weights[number] /= column[-1]
            weights[:number] -= weights[number] * np.array(column[:-1])
        return self._basis.combined(weights)
