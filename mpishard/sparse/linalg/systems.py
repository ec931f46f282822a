"""What the solvers of `A @ x = b` share: their arguments, and when to stop."""

from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import full, zeros
from mpishard.arrays.core.scripts import returned
from mpishard.errors import whole_number
from mpishard.executor.context import current
from mpishard.layout.sharding import Sharding
from mpishard.sparse.dense import dense
from mpishard.sparse.linalg.operators import LinearOperator, square_operator


class System:
    """The checked arguments. `x` is the solver's own, which it improves in place."""

    def __init__(
        self, A: Any, b: Any, x0: Any, M: Any, rtol: float, atol: float, maxiter: int | None
    ) -> None:
        if not all(isinstance(x, int | float | np.number) and x >= 0 for x in (rtol, atol)):
            raise ValueError(
                f"the tolerances are rtol={rtol!r} and atol={atol!r}.\nGive numbers of at least 0."
            )
        self._A, self._given = square_operator(A, "A", None, b, x0, M), b
        size = self._A.shape[0]
        self.maxiter = 10 * size if maxiter is None else whole_number(maxiter, "maxiter", 1)
        b = checked_vector(b, "b", size)
        self.dtype = working_dtype(self._A.dtype, b.dtype)
        self.sharding = vector_sharding(self._A, b)
        self._M = None if M is None else square_operator(M, "M", size, self.sharding)
        self.b = self._vector(b)
        self.b_norm = norm(self.b)
        self.tolerance = max(float(atol), float(rtol) * self.b_norm)
        if isinstance(x0, str) and x0 == "Mb":
            x0 = self.precondition(self.b)
        x0 = None if x0 is None else checked_vector(x0, "x0", size)
        self._starts_at_zero = x0 is None or self.b_norm == 0
        self.x = (
            zeros(size, self.dtype, sharding=self.sharding)
            if self._starts_at_zero
            else self._vector(x0)
        )

    def times(self, x: ShardedArray) -> Any:
        return self._of_dtype(self._A.matvec(x), "A")

    def precondition(self, x: ShardedArray) -> Any:
        """Without a preconditioner, it is `x` itself."""
        return x if self._M is None else self._of_dtype(self._M.matvec(x), "M")

    def residual(self) -> Any:
        return self.b - self.times(self.x)

    def first_residual(self) -> Any:
        return self.b.copy() if self._starts_at_zero else self.residual()

    def is_over(self, residual_norm: float) -> bool:
        """Whether it is small enough, or no number at all, which no iteration could mend."""
        return not self.tolerance < residual_norm < np.inf

    def solution(self) -> Any:
        """As the user gets it."""
        return returned(self.x[...], self._given)

    def outcome(self, residual_norm: float) -> tuple[Any, int]:
        has_converged = residual_norm <= self.tolerance < np.inf
        return self.solution(), 0 if has_converged else self.maxiter

    def _vector(self, values: Any) -> ShardedArray:
        return full(values.shape, values, self.dtype, sharding=self.sharding)

    def _of_dtype(self, product: Any, name: str) -> Any:
        if product.dtype.kind == "c" != self.dtype.kind:
            raise TypeError(
                f"the system is {self.dtype}, but the product with {name} is {product.dtype}.\n"
                "Pass a complex b."
            )
        return product if product.dtype == self.dtype else product.astype(self.dtype)


def checked_vector(given: Any, what: str, size: int) -> Any:
    x = dense(given, what)
    if x.shape not in ((size,), (size, 1)):
        raise ValueError(
            f"A has the shape {size, size}, but {what} has {x.shape}.\n"
            f"Give a vector of {size} elements; a field becomes one with .ravel()."
        )
    return x if x.ndim == 1 else x[:, 0]


def working_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    found = np.result_type(*dtypes)
    return found if found.char in "fdFD" else np.dtype(complex if found.kind == "c" else float)


def vector_sharding(A: LinearOperator, example: Any) -> Sharding:
    """As the matrix wants its vectors; else as the example lies, if that is split; else evenly."""
    if A._sharding:
        return A._sharding
    is_sharded = isinstance(example, ShardedArray)
    if is_sharded and any(example.sharding.axes):
        sharding: Sharding = example.sharding._replace(halo=0)
        return sharding
    mesh = example.mesh if is_sharded else current().default_mesh
    return Sharding(mesh, mesh.names)


def squared_norm(x: Any) -> Any:
    """As a sum of elements, which jit joins with the loop that writes `x`."""
    return (x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x).sum()


def norm(x: Any) -> float:
    return float(np.linalg.norm(x))
