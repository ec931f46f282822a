"""Matrices that are known only by what they do to a vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import sharded
from mpishard.arrays.core.creation import shard, zeros
from mpishard.arrays.core.scripts import returned
from mpishard.layout.sharding import Sharding
from mpishard.sparse.csr import check_product, csr_array, is_sparse
from mpishard.sparse.dense import dense
from mpishard.sparse.triplets import checked_shape, row_sharding

Product = Callable[[Any], Any]


class LinearOperator:
    """As `scipy.sparse.linalg.LinearOperator`, with functions that take and give sharded arrays.

    A subclass defines `_matvec`, and sets `shape` and `dtype`. Operators can be added, scaled and
    multiplied, also with sparse matrices.
    """

    __array_ufunc__ = None  # So arrays leave `x @ A` to this class.
    _takes_sharded = True
    _dtype: np.dtype[Any] | None = None
    _sharding: Sharding | None = None
    """How it wants its vectors, if that is known."""
    shape: tuple[int, int]
    """The numbers of rows and of columns."""

    def __init__(
        self,
        shape: Any,
        matvec: Any = None,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: DTypeLike | None = None,
        rmatmat: Product | None = None,
    ) -> None:
        if type(self) is not LinearOperator and isinstance(matvec, tuple):
            dtype, shape, matvec = shape, matvec, None  # SciPy's subclasses pass these two.
        self.shape, self.dtype = checked_shape(shape), dtype
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        vars(self).update({name: each for name, each in given.items() if each is not None})

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements. If none was given, all ranks try a product to find it."""
        if self._dtype is None:
            try:  # The narrowest type leaves the choice to the operator.
                self._dtype = self.matvec(zeros(self.shape[1], np.int8)).dtype
            except OverflowError:
                self._dtype = self.matvec(zeros(self.shape[1], int)).dtype
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: DTypeLike | None) -> None:
        self._dtype = None if dtype is None else np.dtype(dtype)

    def matvec(self, x: Any) -> Any:
        """`A @ x` for a vector, or for one column."""
        return _applied(self, self._matvec, self.shape, x, "matvec")

    def rmatvec(self, x: Any) -> Any:
        """`A.H @ x` for a vector, or for one column."""
        return _applied(self, self._rmatvec, self.shape[::-1], x, "rmatvec")

    def matmat(self, X: Any) -> Any:
        """`A @ X` for a dense matrix."""
        return _applied(self, self._matmat, self.shape, X, "matmat")

    def rmatmat(self, X: Any) -> Any:
        """`A.H @ X` for a dense matrix."""
        return _applied(self, self._rmatmat, self.shape[::-1], X, "rmatmat")

    def _matvec(self, x: Any) -> Any:
        if "_matmat" not in vars(self) and type(self)._matmat is LinearOperator._matmat:
            raise NotImplementedError("this operator has no product.\nGive it matvec=.")
        return self._matmat(x[:, None])

    def _rmatvec(self, x: Any) -> Any:
        if "_rmatmat" not in vars(self) and type(self)._rmatmat is LinearOperator._rmatmat:
            raise NotImplementedError("this operator's adjoint is not known.\nGive it rmatvec=.")
        return self._rmatmat(x[:, None])

    def _matmat(self, X: Any) -> Any:
        return np.stack([self.matvec(column).copy() for column in X.T], axis=1)

    def _rmatmat(self, X: Any) -> Any:
        return np.stack([self.rmatvec(column).copy() for column in X.T], axis=1)

    @property
    def H(self) -> LinearOperator:
        """The adjoint."""
        return _derived(self.shape[::-1], self.rmatvec, self.matvec, self)

    @property
    def T(self) -> LinearOperator:
        """The transpose."""
        return _derived(
            self.shape[::-1],
            lambda x: self.rmatvec(x.conj()).conj(),
            lambda x: self.matvec(x.conj()).conj(),
            self,
        )

    def dot(self, x: Any) -> Any:
        """The product with a vector, a dense matrix, another operator or a number."""
        if np.isscalar(x):
            factor: Any = x
            return _derived(
                self.shape,
                lambda v: factor * self.matvec(v),
                lambda v: factor.conjugate() * self.rmatvec(v),
                self,
                factor,
            )
        if not _is_operator(x):
            return self.matmat(x) if np.ndim(x) == 2 else self.matvec(x)
        other = as_operator(x, "a factor", self._sharding)
        check_product(self.shape, other.shape)
        return _derived(
            (self.shape[0], other.shape[1]),
            lambda v: self.matvec(other.matvec(v)),
            lambda v: other.rmatvec(self.rmatvec(v)),
            other,
            self,
        )

    __call__ = __matmul__ = __mul__ = dot

    def __rmatmul__(self, x: Any) -> Any:
        if np.isscalar(x):
            return self.dot(x)
        if _is_operator(x):
            return as_operator(x, "a factor", self._sharding).dot(self)
        return returned(self.T.dot(dense(x, "the factor of an operator").T).T, x)

    __rmul__ = __rmatmul__

    def __truediv__(self, number: Any) -> Any:
        return self.dot(1 / number)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, term: Any) -> LinearOperator:
        other = as_operator(term, "a term of a sum", self._sharding)
        if other.shape != self.shape:
            raise ValueError(
                f"operators of the shapes {self.shape} and {other.shape} cannot be added.\n"
                "Give both the same shape."
            )
        return _derived(
            self.shape,
            lambda v: self.matvec(v) + other.matvec(v),
            lambda v: self.rmatvec(v) + other.rmatvec(v),
            self,
            other,
        )

    __radd__ = __add__

    def __sub__(self, term: Any) -> Any:
        return self + as_operator(term, "a term of a sum", self._sharding).dot(-1)

    def __rsub__(self, term: Any) -> Any:
        return -self + term

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape}>"


class Internal(LinearOperator):
    """One whose functions are this package's, and so want bare sharded arrays in a script too."""


def aslinearoperator(A: Any) -> LinearOperator:
    """An operator from a sparse or a dense matrix, or from anything with `shape` and `matvec`."""
    return as_operator(A, "A")


def as_operator(A: Any, what: str, *near: Any) -> LinearOperator:
    """A SciPy matrix is split over the mesh of what is `near`."""
    if isinstance(A, LinearOperator):
        return A
    if hasattr(A, "matvec"):
        if any(kind.__module__.startswith("scipy.") for kind in type(A).__mro__):
            raise TypeError(
                f"{what} is SciPy's LinearOperator, which cannot take a sharded vector.\n"
                "Make it with ms.sparse.linalg.LinearOperator, which has the same arguments."
            )
        adjoint, dtype = getattr(A, "rmatvec", None), getattr(A, "dtype", None)
        return LinearOperator(A.shape, A.matvec, adjoint, dtype=dtype)
    if is_sparse(A):
        A = A if isinstance(A, csr_array) else csr_array(A, sharding=row_sharding(None, near))
    elif (A := dense(A, f"{what}, unless it is sparse or a LinearOperator,")).ndim != 2:
        raise ValueError(
            f"{what} must be a matrix, but has the shape {A.shape}.\n"
            "For a diagonal one, pass ms.sparse.diags_array of its diagonal."
        )
    found = Internal(A.shape, lambda x: A @ x, lambda x: (x.conj() @ A).conj(), dtype=A.dtype)
    found._sharding = A._cuts.T.sharding if isinstance(A, csr_array) else None
    return found


def square_operator(A: Any, what: str, size: int | None, *near: Any) -> LinearOperator:
    found = as_operator(A, what, *near)
    size = found.shape[0] if size is None else size
    if tuple(found.shape) != (size, size):
        raise ValueError(
            f"{what} must have the shape {size, size}, but has {found.shape}.\n"
            "The Krylov methods take square matrices of one size."
        )
    return found


def _is_operator(x: Any) -> bool:
    return is_sparse(x) or hasattr(x, "matvec")


def _derived(
    shape: tuple[int, ...], matvec: Product, rmatvec: Product, *parts: Any
) -> LinearOperator:
    """`parts` are the operators and the numbers that it is made of."""
    dtype = np.result_type(*(getattr(each, "dtype", each) for each in parts))
    found = Internal(shape, matvec, rmatvec, dtype=dtype)
    found._sharding = parts[0]._sharding if shape[1] == parts[0].shape[1] else None
    return found


def _applied(
    A: LinearOperator, function: Product, shape: tuple[int, ...], given: Any, name: str
) -> Any:
    x, takes_vector = dense(given, f"the argument of {name}"), name.endswith("vec")
    check_product(shape, x.shape)
    if x.shape[1:] not in ((), (1,)) if takes_vector else x.ndim != 2:
        raise ValueError(
            f"{name} takes a {'vector' if takes_vector else 'matrix'}, but was given the shape "
            f"{x.shape}.\nWrite A @ x, which takes both."
        )
    x, wanted = x if isinstance(x, ShardedArray) else shard(x), (shape[0], *x.shape[1:])
    argument = x[:, 0] if takes_vector and x.ndim > 1 else x
    y = function(argument if isinstance(A, Internal) else returned(argument))
    y = dense(y, f"the result of {name}")
    if y.size != np.prod(wanted):
        raise ValueError(
            f"the {name} of an operator of shape {shape} must give the shape {wanted}, but gave "
            f"{y.shape}.\nCorrect the function, or the operator's shape."
        )
    return returned(sharded(y if y.shape == wanted else y.reshape(wanted), x), given)
