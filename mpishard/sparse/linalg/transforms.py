"""Spectral transformations, which make the wanted eigenvalues an operator's outermost ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpishard.arrays.random.generator import default_rng
from mpishard.sparse.linalg.operators import Internal, LinearOperator, square_operator
from mpishard.sparse.linalg.recurrences import cg
from mpishard.sparse.linalg.systems import norm, vector_sharding


class Transform(NamedTuple):
    operator: LinearOperator
    """It has the problem's eigenvectors."""
    metric: LinearOperator | None
    """The inner product in which it is Hermitian."""
    eigenvalues: Callable[[Any], Any]
    """The problem's, from its own."""


def transform(
    A: LinearOperator, M: Any, sigma: Any, Minv: Any, OPinv: Any, mode: str, tol: float
) -> Transform:
    """For `A @ x = w * M @ x`. The arguments are those of `eigsh`."""
    size = A.shape[0]
    M = None if M is None else square_operator(M, "M", size, A._sharding)
    if sigma is None:
        if OPinv is not None or mode != "normal" or (M is None and Minv is not None):
            raise ValueError(
                "OPinv and mode go with sigma, and Minv with M, but that is missing.\n"
                "Give it too, or leave them out."
            )
        operator = A if M is None else _inverse(M, Minv, "Minv", tol) @ A
        return Transform(operator, M, lambda w: w)
    if Minv is not None or np.iscomplexobj(sigma) or mode not in ("normal", "buckling", "cayley"):
        raise ValueError(
            f"sigma={sigma!r} was given with mode={mode!r}.\nGive a real sigma, no Minv, and one of "
            "the modes 'normal', 'buckling' and 'cayley'."
        )
    sigma = float(sigma)
    mass = M or Internal(A.shape, lambda x: x, dtype=A.dtype)
    inverse = _inverse(A - sigma * mass, OPinv, "OPinv", tol)
    if mode == "buckling":
        return Transform(inverse @ A, A, lambda w: sigma * w / (w - 1))
    if mode == "cayley":
        return Transform(inverse @ (A + sigma * mass), M, lambda w: sigma * (w + 1) / (w - 1))
    return Transform(inverse @ mass, M, lambda w: sigma + 1 / w)


def _inverse(A: LinearOperator, given: Any, name: str, tol: float) -> LinearOperator:
    """The user's, or one by conjugate gradients. Those may fail if `A` is indefinite, so it checks."""
    if given is not None:
        return square_operator(given, name, A.shape[0], A._sharding)

    magnitude = _magnitude(A)

    def solve(b: Any) -> Any:
        rtol = max(tol / 10, float(np.finfo(b.dtype).eps))
        x, _ = cg(A, b, rtol=rtol)
        # Near a singular matrix, x is so long that its own rounding leaves this much.
        rounding = 100 * float(np.finfo(b.dtype).eps) * norm(x) * magnitude
        if not (error := norm(A.matvec(x) - b)) <= rtol**0.5 * (size := norm(b)) + rounding:
            raise np.linalg.LinAlgError(
                f"eigsh had no {name}, and conjugate gradients in its place left a residual of "
                f"{error:.1e} from {size:.1e}.\nGive {name}, or a sigma below all eigenvalues."
            )
        return x

    return Internal(A.shape, solve, dtype=A.dtype)


def _magnitude(A: LinearOperator) -> float:
    """Roughly its norm, from a vector that has a part along every eigenvector."""
    noise = default_rng(0).uniform(-1, 1, A.shape[1], sharding=vector_sharding(A, None))
    return norm(A.matvec(noise)) / norm(noise)
