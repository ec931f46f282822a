"""A few eigenpairs of a Hermitian matrix, by the Lanczos method with thick restarts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard.arrays.core.creation import full, shard
from mpishard.arrays.core.scripts import returned
from mpishard.arrays.random.generator import default_rng
from mpishard.errors import whole_number
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.layout.splits import everybody
from mpishard.sparse.linalg.basis import Basis
from mpishard.sparse.linalg.operators import square_operator
from mpishard.sparse.linalg.systems import checked_vector, vector_sharding, working_dtype
from mpishard.sparse.linalg.transforms import transform

_PREFERENCES: dict[str, Callable[[Any], Any]] = {
    "LM": lambda w: -abs(w),
    "SM": abs,
    "LA": lambda w: -w,
    "SA": lambda w: w,
    "BE": lambda w: np.minimum(2 * np.arange(len(w)) + 1, 2 * np.arange(len(w))[::-1]),
}
"""For ascending values, a key that is least for the one that is wanted most."""


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """`k` eigenpairs of a Hermitian `A`, as `scipy.sparse.linalg.eigsh`.

    The eigenvalues are a plain array in ascending order, and the eigenvectors the columns of a sharded
    one. If `maxiter` restarts do not find them, it raises SciPy's `ArpackNoConvergence`.
    """
    matrix = square_operator(A, "A", None, v0, M)
    size, k = matrix.shape[0], whole_number(k, "k", 1)
    ncv = min(max(2 * k + 1, 20) if ncv is None else whole_number(ncv, "ncv"), size)
    if not k < ncv or which not in _PREFERENCES:
        raise ValueError(
            f"k={k} and which={which!r} were asked for, with ncv={ncv} and {size} rows.\nk must be "
            f"less than both of those, and which one of {', '.join(_PREFERENCES)}."
        )
    maxiter = 10 * size if maxiter is None else whole_number(maxiter, "maxiter", 1)
    operator, metric, eigenvalues = transform(matrix, M, sigma, Minv, OPinv, mode, tol)
    start = None if v0 is None else checked_vector(v0, "v0", size)
    dtype, sharding = working_dtype(operator.dtype), vector_sharding(matrix, start)
    basis, eps = Basis(ncv + 1, size, dtype, sharding, metric), float(np.finfo(dtype).eps)
    seed = rng.integers(1 << 62) if isinstance(rng, np.random.Generator) else rng or 0
    generator = default_rng(seed)

    def begin(number: int, given: Any = None) -> None:
        """With a new direction, as is needed again whenever the space is invariant."""
        while number < size:
            w = generator.uniform(-1, 1, size, sharding=sharding) if given is None else given
            if basis.put(number, full(size, w, dtype, sharding=sharding))[1]:
                return
            if not number:
                raise ValueError("the first vector has the length 0.\nCheck v0, and M.")

    begin(0, start)
    projected, kept = np.zeros((ncv + 1, ncv)), 0  # Only its lower triangle is filled.
    for _ in range(maxiter):
        for latest in range(kept, ncv):
            coordinates, length = basis.put(latest + 1, operator.matvec(basis.vectors[latest]))
            if not np.isfinite(length):
                raise np.linalg.LinAlgError("eigsh met a NaN or an infinity.\nCheck the matrices.")
            projected[latest : latest + 2, latest] = coordinates[-1].real, length
            if not length:
                begin(latest + 1)
        values, weights, couplings = _ritz_pairs(projected, which, sharding.mesh)
        # An eigenvalue near 0 cannot be had to a relative tolerance.
        bounds = np.maximum(max(tol, eps) * abs(values), eps**1.25 * abs(values).max())
        converged = np.flatnonzero((abs(couplings) <= bounds)[:k])
        if len(converged) == k:
            break
        # Keeping more than are wanted stops the last of those from stagnating.
        kept = k + max(min(len(converged), (ncv - k) // 2), (ncv - k) // 3)
        basis.vectors[:kept] = basis.combined(weights[:kept])
        basis.vectors[kept] = basis.vectors[ncv]
        weights, projected[...] = np.eye(ncv), 0
        projected[:kept, :kept], projected[kept, :kept] = np.diag(values[:kept]), couplings[:kept]

    found = eigenvalues(values[converged]).astype(np.finfo(dtype).dtype)
    order = np.argsort(found)
    if len(found) == k and not return_eigenvectors:
        return found[order]
    vectors = returned(basis.combined(weights[converged[order]]).T, v0)
    if len(found) < k:
        from scipy.sparse.linalg import ArpackNoConvergence

        text = (
            f"{len(found)} of {k} eigenvalues converged in {maxiter} restarts.\nRaise ncv or tol."
        )
        raise ArpackNoConvergence(text, found[order], vectors)
    return found[order], vectors


def _ritz_pairs(projected: NDArray[Any], which: str, mesh: Mesh) -> tuple[NDArray[Any], ...]:
    """Values, rows of weights, and residuals along the next vector, with the most wanted first."""
    # Ranks on unlike processors might round differently, and must not take different turns.
    own = np.vstack(np.linalg.eigh(projected[:-1]))
    agreed: Any = shard(own, Sharding(everybody(mesh)), root=0).gather()
    values, vectors = agreed[0], agreed[1:]
    order = np.argsort(_PREFERENCES[which](values), kind="stable")
    return values[order], vectors.T[order], projected[-1] @ vectors[:, order]
