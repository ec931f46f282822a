"""Krylov methods, after `scipy.sparse.linalg`."""

from mpishard.sparse.linalg.lanczos import eigsh
from mpishard.sparse.linalg.operators import LinearOperator, aslinearoperator
from mpishard.sparse.linalg.recurrences import bicgstab, cg
from mpishard.sparse.linalg.restarted import gmres

__all__ = ["LinearOperator", "aslinearoperator", "bicgstab", "cg", "eigsh", "gmres"]
