"""The sparse matrix that users hold."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, sharded
from mpishard.arrays.core.creation import ones, zeros
from mpishard.arrays.core.scripts import returned
from mpishard.arrays.creation.ranges import arange
from mpishard.layout.mesh import Mesh, describe
from mpishard.layout.sharding import Sharding
from mpishard.ops.sparse.assembly import coordinates_p
from mpishard.ops.sparse.pattern import Pattern
from mpishard.ops.sparse.product import product_p
from mpishard.planner.printing import array_text
from mpishard.sparse.dense import dense
from mpishard.sparse.triplets import (
    Cuts,
    Triplets,
    checked_dtype,
    checked_shape,
    compressed,
    evenly,
)


class csr_array:
    """A sparse matrix of which each rank holds a block of rows. It is a copy, and never changes.

    It is made from a SciPy or a dense matrix, from `(values, (rows, columns))`, whose duplicates add
    up, or from a shape alone. The arrays may be sharded in any way; plain ones are equal on all ranks.
    `sharding` says how the rows are split. All ranks call the methods together.
    """

    __slots__ = ("__weakref__", "_cuts", "_data", "_pattern", "_transpose")
    __array_ufunc__ = None  # So arrays leave `x @ A` and `x * A` to this class.
    _takes_sharded = True
    _cuts: Cuts
    _data: ShardedArray
    _pattern: Pattern[ShardedArray]
    _transpose: csr_array | None

    def __init__(
        self,
        matrix_or_triplets: Any,
        shape: tuple[int, int] | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
        *,
        sharding: Sharding | None = None,
    ) -> None:
        given = matrix_or_triplets
        triplets, shape = _entries(given, None if shape is None else checked_shape(shape))
        keeps_cuts = isinstance(given, csr_array) and sharding is None
        self._cuts = given._cuts if keeps_cuts else Cuts.of(shape, sharding, triplets)
        dtype = triplets.values.dtype if dtype is None else dtype
        self._data, self._pattern = compressed(self._cuts, [triplets], dtype, keep_zeros=True)
        self._transpose = None

    @staticmethod
    def _of(cuts: Cuts, data: ShardedArray, pattern: Pattern[ShardedArray]) -> csr_array:
        matrix = object.__new__(csr_array)
        matrix._cuts, matrix._data, matrix._pattern, matrix._transpose = cuts, data, pattern, None
        return matrix

    @staticmethod
    def _sum_of(
        cuts: Cuts, parts: Sequence[Triplets], dtype: DTypeLike, keep_zeros: bool = False
    ) -> csr_array:
        return csr_array._of(cuts, *compressed(cuts, parts, dtype, keep_zeros))

    def _with(self, values: ShardedArray) -> csr_array:
        """Other values at the same places, which need no new plan."""
        checked_dtype(values.dtype)
        sharding = self._data.sharding
        values = values if values.sharding == sharding else values.reshard(sharding)
        return self._of(self._cuts, values, self._pattern)

    def _triplets(self) -> Triplets:
        """In the order of the rows."""
        _, rows, columns = self._cuts
        down, across = apply(coordinates_p, *self._pattern, rows=rows, columns=columns)
        return Triplets(down, across, self._data)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._cuts.rows.length, self._cuts.columns.length

    @property
    def ndim(self) -> int:
        """Always 2."""
        return 2

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its entries."""
        return self._data.dtype

    @property
    def nnz(self) -> int:
        """The number of entries that all blocks together store."""
        return self._data.size

    @property
    def sharding(self) -> Sharding:
        """How its rows are split, and so the result of `A @ x`."""
        return self._cuts.sharding

    @property
    def mesh(self) -> Mesh:
        """The mesh that it is split over."""
        return self._cuts.mesh

    @property
    def T(self) -> csr_array:
        """The transpose, split by its own rows. It is made at the first use, and then kept."""
        if self._transpose is None:
            rows, columns, values = self._triplets()
            mirrored = Triplets(columns, rows, values)
            self._transpose = self._sum_of(self._cuts.T, [mirrored], self.dtype, keep_zeros=True)
        return self._transpose

    def transpose(self) -> csr_array:
        """The same as `T`."""
        return self.T

    def conj(self) -> csr_array:
        """The complex conjugate."""
        return self._with(self._data.conj()) if self.dtype.kind == "c" else self

    conjugate = conj

    @property
    def real(self) -> csr_array:
        """The real parts."""
        return self._with(self._data.real.copy())

    @property
    def imag(self) -> csr_array:
        """The imaginary parts."""
        return self._with(self._data.imag.copy())

    def astype(self, dtype: DTypeLike) -> csr_array:
        """With entries of another type."""
        return self._with(self._data.astype(dtype))

    def copy(self) -> csr_array:
        """The matrix itself, since it never changes."""
        return self

    def tocsr(self) -> csr_array:
        """The matrix itself, since this is the only format."""
        return self

    def toarray(self) -> Any:
        """A dense sharded array, whose rows are split alike."""
        return returned(self._dense())

    todense = toarray

    def _dense(self) -> ShardedArray:
        rows, columns, values = self._triplets()
        found = zeros(self.shape, self.dtype, sharding=self.sharding)
        found[rows, columns] = values
        return found

    def gather(self, root: int | None = None) -> Any:
        """The whole matrix as SciPy's `csr_array`: on every rank, or on `root` and None elsewhere."""
        from scipy import sparse

        rows, columns, values = (each.gather(root) for each in self._triplets())
        return None if values is None else sparse.csr_array((values, (rows, columns)), self.shape)

    def diagonal(self, k: int = 0) -> Any:
        """The elements `A[i, i + k]`, as a dense sharded vector."""
        rows, columns, values = self._triplets()
        by_row, chosen = (
            zeros(self.shape[0], self.dtype, sharding=self.sharding),
            columns - rows == k,
        )
        by_row[rows[chosen]] = values[chosen]
        return returned(by_row[max(-k, 0) : max(self.shape[1] - k, 0)])

    def trace(self, offset: int = 0) -> Any:
        """The sum of a diagonal."""
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None) -> Any:
        """The sum of all entries; or a sharded vector of each column's, or with `axis=1` each row's."""
        if axis is None:
            return self._data.sum()
        matrix = self if normalize_axis_index(axis, 2) else self.T
        dtype = np.zeros(0, self.dtype).sum().dtype
        return returned(matrix @ ones(matrix.shape[1], dtype, sharding=matrix._cuts.T.sharding))

    def mean(self, axis: int | None = None) -> Any:
        """As `sum`, over the number of elements, zeros included."""
        return self.sum(axis) / (prod(self.shape) if axis is None else self.shape[axis])

    def multiply(self, other: Any) -> Any:
        """The same as `A * other`."""
        return self * other

    def dot(self, other: Any) -> Any:
        """The same as `A @ other`."""
        return self @ other

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._times_sparse(self._beside(other))
        if hasattr(other, "matvec"):
            return NotImplemented
        x, (_, rows, columns) = dense(other, "the factor of a sparse matrix"), self._cuts
        check_product(self.shape, x.shape)
        found = apply(product_p, x, self._data, *self._pattern, rows=rows, columns=columns)
        return returned(found, other)

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._beside(other) @ self
        x = dense(other, "the factor of a sparse matrix")
        check_product(x.shape, self.shape)
        return returned((self.T @ x.T).T, other)

    def _times_sparse(self, other: csr_array) -> csr_array:
        """Each entry (i, k) is repeated for each entry in the other's row k."""
        check_product(self.shape, other.shape)
        left, right = self._triplets(), other._triplets()
        first, last = (
            np.searchsorted(right.rows, left.columns, side) for side in ("left", "right")
        )
        counts = last - first
        ours: Any = np.repeat(arange(self.nnz, sharding=self._data.sharding), counts)
        theirs = arange(ours.size, sharding=ours.sharding) + (last - np.cumsum(counts))[ours]
        products = left.values[ours] * right.values[theirs]
        cuts = Cuts.of((self.shape[0], other.shape[1]), self.sharding)
        terms = Triplets(left.rows[ours], right.columns[theirs], products)
        return self._sum_of(cuts, [terms], products.dtype)

    def __add__(self, other: Any) -> Any:
        if hasattr(other, "matvec"):
            return NotImplemented
        if np.isscalar(other):
            if other != 0:
                raise NotImplementedError(
                    f"adding {other!r} to a sparse matrix would fill it.\nFor a shift of the "
                    "diagonal, add a multiple of eye_array; otherwise use A.toarray()."
                )
            return self
        if not is_sparse(other):
            return returned(self._dense() + dense(other, "a term of a sum"), other)
        if other.shape != self.shape:
            raise ValueError(
                f"sparse matrices of the shapes {self.shape} and {other.shape} cannot be added.\n"
                "Give both the same shape."
            )
        parts = self._triplets(), self._beside(other)._triplets()
        return self._sum_of(self._cuts, parts, np.result_type(self.dtype, other.dtype))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + _negated(other, self.dtype)

    def __rsub__(self, other: Any) -> Any:
        return _negated(self, getattr(other, "dtype", self.dtype)) + other

    def __mul__(self, other: Any) -> csr_array:
        return self._with(self._data * self._at_entries(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> csr_array:
        return self._with(self._data / self._at_entries(other))

    def __neg__(self) -> csr_array:
        return self._with(-self._data)

    def __abs__(self) -> csr_array:
        return self._with(abs(self._data))

    def _at_entries(self, factor: Any) -> Any:
        """A number as it is; of an array that broadcasts to the matrix, the element at each entry."""
        if is_sparse(factor):
            raise TypeError(
                "* and / take a sparse matrix and a number or a dense array, but both are sparse.\n"
                "Write @ for the product of matrices."
            )
        if getattr(factor, "ndim", None) == 0 or np.isscalar(factor):
            return factor
        x = dense(factor, "the factor of a sparse matrix")
        if x.ndim > 2 or any(n not in (1, m) for n, m in zip(x.shape[::-1], self.shape[::-1])):
            raise ValueError(
                f"a sparse matrix of shape {self.shape} cannot be scaled by an array of shape "
                f"{x.shape}.\nScale its columns by x and its rows by x[:, None], or write @."
            )
        coordinates = self._triplets()[2 - x.ndim : 2]
        index = tuple(at if n != 1 else 0 for at, n in zip(coordinates, x.shape))
        return sharded(x, self._data)[index]

    def _beside(self, other: Any) -> csr_array:
        return (
            other
            if isinstance(other, csr_array)
            else csr_array(other, sharding=evenly(self.sharding))
        )

    def __repr__(self) -> str:
        text = array_text(self.shape, self.dtype)
        return f"<csr_array {text} with {self.nnz} entries on {describe(self.mesh)}>"


def is_sparse(value: Any) -> bool:
    """Whether it is ours, SciPy's or CuPy's."""
    return hasattr(value, "tocsr")


def check_product(left: tuple[int, ...], right: tuple[int, ...]) -> None:
    if not ({len(left), len(right)} <= {1, 2} and left[-1] == right[0]):
        raise ValueError(
            f"matmul: the shapes {left} and {right} do not fit.\nEach must have one or two "
            "dimensions, and the last of the first must equal the first of the second."
        )


def _negated(term: Any, beside: np.dtype[Any]) -> Any:
    """In the type of the sum, since an unsigned one would wrap around too early."""
    term = np.asarray(term) if isinstance(term, list | tuple) else term
    is_whole = hasattr(term, "astype") and term.dtype.kind in "biu"
    return -(term.astype(np.result_type(term.dtype, beside)) if is_whole else term)


def _entries(given: Any, shape: tuple[int, int] | None) -> tuple[Triplets, tuple[int, int]]:
    """The triplets and the shape, from any of the forms that SciPy's class takes."""
    if type(given) is tuple and len(given) == 2 and not np.isscalar(given[0]):
        return _checked(given[0], given[1], shape)
    if type(given) is tuple and len(given) == 3:
        values, columns, starts = (dense(each, "a part of the matrix") for each in given)
        rows = np.repeat(np.arange(len(starts) - 1, like=starts), np.diff(starts))
        return _checked(values, (rows, columns), shape, height=len(starts) - 1)
    if type(given) is tuple:
        triplets, found = Triplets(np.empty(0, int), np.empty(0, int), np.empty(0)), given
    elif isinstance(given, csr_array):
        triplets, found = given._triplets(), given.shape
    elif is_sparse(given):
        found, listed = checked_shape(given.shape), given.tocoo()
        triplets = Triplets(listed.row, listed.col, listed.data)
    else:
        matrix = dense(given, "what is not sparse, a shape or triplets")
        found = checked_shape(matrix.shape)
        rows, columns = np.nonzero(matrix)
        triplets = Triplets(rows, columns, matrix[matrix != 0])
    if shape not in (None, found):
        raise ValueError(
            f"shape={shape} was asked for, but the matrix has the shape {found}.\nLeave it out."
        )
    return triplets, checked_shape(found)


def _checked(
    values: Any, coordinates: Any, shape: tuple[int, int] | None, height: int | None = None
) -> tuple[Triplets, tuple[int, int]]:
    arrays = [dense(each, "each of the triplets' arrays") for each in (*coordinates, values)]
    are_indices = all(each.dtype.kind in "iu" or not each.size for each in arrays[:2])
    if (
        len(arrays) != 3
        or len({x.shape for x in arrays}) > 1
        or not (are_indices and arrays[0].ndim)
    ):
        found = ", ".join(array_text(x.shape, x.dtype) for x in (arrays[-1], *arrays[:-1]))
        raise ValueError(
            f"a sparse matrix is made from (values, (rows, columns)), but these are {found}.\n"
            "Give three arrays of one shape, of which the last two hold integers."
        )
    triplets = Triplets(*arrays)
    if shape is None:
        if not triplets.values.size:
            raise ValueError("there are no entries to tell the matrix's shape by.\nGive shape=.")
        shape = height or int(triplets.rows.max()) + 1, int(triplets.columns.max()) + 1
    return triplets, shape
