"""The standard's linear algebra."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpishard.array_api.wrapper import adapted

LinAlgError = np.linalg.LinAlgError

_AS_IN_NUMPY = """
    cholesky cross det diagonal eigh eigvalsh inv matmul matrix_norm matrix_power matrix_rank
    matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot vector_norm
""".split()  # noqa: SIM905

__all__ = ["LinAlgError", "eig", "eigvals", *_AS_IN_NUMPY]
globals().update({name: adapted(getattr(np.linalg, name)) for name in _AS_IN_NUMPY})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


@adapted
def eig(x: Any, /) -> Any:
    """The eigenvalues and eigenvectors, which have a complex dtype whatever their values."""
    found = np.linalg.eig(x)
    return type(found)(*map(_as_complex, found))


@adapted
def eigvals(x: Any, /) -> Any:
    """The eigenvalues, which have a complex dtype whatever their values."""
    return _as_complex(np.linalg.eigvals(x))


def _as_complex(x: Any) -> Any:
    return x.astype(np.result_type(x.dtype, np.complex64), copy=False)
