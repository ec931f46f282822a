"""Linear systems, determinants and eigenvalues, of matrices and of stacks of them."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.linalg import large
from mpishard.arrays.linalg.factors import dense, named
from mpishard.ops.linalg.dense import small_matrix, solve_p


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = lifted(a, b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    return large.solve(a, b) if large.is_large(a) and b.ndim else apply(solve_p, a, b)


implements(np.linalg.inv)(partial(dense, "inv"))
implements(np.linalg.det)(partial(dense, "det"))
implements(np.linalg.slogdet)(lambda a: named("slogdet", dense("slogdet", a)))


@implements(np.linalg.cholesky)
def cholesky(a: ShardedArray, /, *, upper: bool = False) -> Any:
    return dense("cholesky", a.mT).mT if upper and a.ndim > 1 else dense("cholesky", a)


@implements(np.linalg.eigh)
def eigh(a: ShardedArray, UPLO: str = "L") -> Any:
    return named("eigh", dense("eigh", a, UPLO=UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ShardedArray, UPLO: str = "L") -> Any:
    return dense("eigvalsh", a, UPLO=UPLO)


@implements(np.linalg.eig)
def eig(a: ShardedArray) -> Any:
    values, vectors = dense("eig", a)
    return named("eig", (values.real, vectors.real) if _real(a, values) else (values, vectors))


@implements(np.linalg.eigvals)
def eigvals(a: ShardedArray) -> Any:
    values = dense("eigvals", a)
    return values.real if _real(a, values) else values


def _real(a: ShardedArray, eigenvalues: ShardedArray) -> bool:
    """Whether NumPy would give them a real dtype, which depends on the data."""
    return np.isrealobj(np.linalg.eigvals(small_matrix(a))) and not np.any(eigenvalues.imag)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = lifted(a, b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(a.ndim - len(axes), a.ndim))
    shape = a.shape[b.ndim - a.ndim :]
    if a.size != (count := prod(shape)) ** 2:
        raise LinAlgError(f"tensorsolve: {a.shape} is not square, with unknowns of shape {shape}.")
    return solve(a.reshape(count, count), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: ShardedArray, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, but is {ind}.")
    return dense("inv", a.reshape(prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])
