"""The array that users hold."""

from __future__ import annotations

from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpishard.arrays.core.aliases import Alias, Memory, c_strides
from mpishard.arrays.core.protocols import NumPyProtocols
from mpishard.errors import ShardingError
from mpishard.executor.memory.buffers import as_array
from mpishard.executor.runner import Exchange
from mpishard.layout.box import Shape, slices_of
from mpishard.layout.mesh import Mesh, describe
from mpishard.layout.sharding import Sharding
from mpishard.layout.splits import is_replicated
from mpishard.ops.comm.halo import accumulate_halo_p, copy_halo_p, start_halo_p, update_halo_p
from mpishard.ops.comm.movement import gather_p, reshard_p
from mpishard.ops.core import ArrayValue, Primitive, RunTimeNumber, bind, check_complete
from mpishard.ops.core.stack import on_top, require_values
from mpishard.planner.boundary import Boundary
from mpishard.planner.printing import array_text, sharding_text
from mpishard.planner.steps import checked_scratch

_VARYING = NumPyProtocols, RunTimeNumber, float


class ShardedArray(NumPyProtocols):
    """An array of which each rank holds one block. Made by `shard`, `load`, `zeros` and others.

    Its attributes and its `repr` never communicate, so one rank may use them alone. Its methods
    are called by all ranks of the mesh's communicator.
    """

    __slots__ = ("__weakref__", "_alias", "_value")

    def __init__(self, value: ArrayValue, alias: Alias | None = None) -> None:
        self._value = value
        """The interpreter's. A view's shares its elements with the array's."""
        self._alias = alias
        """None for as long as the array has had no view, which keeps small operations fast."""

    @property
    def _base(self) -> ArrayValue:
        """The value, for reading its elements."""
        if self._alias is not None:
            memory = self._value.memory = self._alias.memory
            if (counter := memory.counter).watched or memory.seen != counter.writes:
                memory.check_current()
        return self._value

    def _writable(self) -> ArrayValue:
        """The value, for writing its elements. Once that is done, call `_record_write`."""
        if self._value.spec.sharding._partial:
            check_complete(self._value.spec)
        if self._alias is not None and not self._alias.writeable:
            raise ValueError(
                "assignment destination is read-only: it is a broadcast, a diagonal, a window or a "
                "view of a partial array.\nWrite to a copy, or to the array that it was made from."
            )
        return self._base

    def _as_sharded(self) -> ShardedArray:
        """Itself. A script's large array gives the one that holds its elements for the moment."""
        return self

    def _record_write(self) -> None:
        if self._alias is not None:
            self._alias.memory.record_write()

    def _aliased(self) -> Alias:
        if self._alias is None:
            spec = self._value.spec
            memory = self._value.memory = Memory(regular=not spec.layout.has_halo)
            self._alias = Alias(memory, c_strides(spec.shape, spec.dtype.itemsize))
        return self._alias

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return self._value.spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._value.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._value.spec.shape)

    @property
    def size(self) -> int:
        """The number of elements in the whole array."""
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of the whole array, without replicas and ghost cells."""
        return self.size * self.dtype.itemsize

    @property
    def sharding(self) -> Sharding:
        """How it is split."""
        return self._value.spec.sharding

    @property
    def mesh(self) -> Mesh:
        """The mesh that it is split over."""
        return self.sharding.mesh

    @property
    def index(self) -> tuple[slice, ...]:
        """Where this rank's block lies in the whole array."""
        return slices_of(self._value.box)

    @property
    def local(self) -> NDArray[Any]:
        """This rank's block: a writable NumPy or CuPy view."""
        return self._lent(self._base.local)

    @local.setter
    def local(self, values: Any) -> None:
        self._assign(self.local, values)

    @property
    def padded(self) -> NDArray[Any]:
        """This rank's block with its ghost cells: a writable view."""
        return self._lent(self._base.padded)

    @padded.setter
    def padded(self, values: Any) -> None:
        self._assign(self.padded, values)

    def _lent(self, view: NDArray[Any]) -> NDArray[Any]:
        if on_top.get():  # What a captured array holds now is not what the program will find.
            require_values("an array's elements are not known", "Use ms.shard_map or ms.callback.")
        lent: NDArray[Any] = self._value.lent(view)
        if self._alias is not None:
            self._alias.memory.watch(self._value)
        return lent

    def _assign(self, view: NDArray[Any], values: Any) -> None:
        """Makes `x.local += 1` work: Python assigns the updated view back."""
        view[...] = (
            values if np.isscalar(values) else self._value.place.buffers.adopt(as_array(values))
        )

    def reshard(
        self, sharding: Sharding, *, out: ShardedArray | None = None, max_scratch: int | None = None
    ) -> ShardedArray:
        """A copy with another sharding, written to `out` if that is given.

        `max_scratch` bounds the bytes that a rank uses beyond the source and the result.
        """
        limit = None if max_scratch is None else checked_scratch(max_scratch)
        if out is None:
            return ShardedArray(bind(reshard_p, self._base, sharding=sharding, max_scratch=limit))
        if not isinstance(out, ShardedArray):
            raise ShardingError(
                f"out= must be a sharded array, but is of type {type(out).__name__}.\n"
                "Make it with ms.empty(x.shape, x.dtype, sharding=target), or leave it out."
            )
        if out._value is self._value:
            raise ShardingError(
                "out= is the array that is being resharded, which cannot be done in place.\n"
                "Pass another array, as in ms.empty(x.shape, x.dtype, sharding=target)."
            )
        if out._alias is None and self._alias is None:
            bind(reshard_p, self._value, out._value, sharding=sharding, max_scratch=limit)
        else:
            target = out._base if out.sharding.partial else out._writable()
            bind(reshard_p, self._base, target, sharding=sharding, max_scratch=limit)
            out._record_write()
        return out

    def gather(self, root: int | None = None) -> NDArray[Any] | None:
        """The whole array as NumPy: on every rank, or on `root` alone and None elsewhere."""
        whole: NDArray[Any] | None = bind(gather_p, self._base, root=root)
        return whole

    def update_halo(self, boundary: Boundary = None, value: Any = 0) -> None:
        """Fill the ghost cells, so that `padded` is this rank's window of `numpy.pad(whole)`.

        `boundary` is "wrap", "edge", "reflect", "symmetric" or "constant" (with `value`), or one of
        them for each dimension. None leaves the ghost cells outside the array alone.
        """
        self._fill_halo(update_halo_p, boundary, value)

    def start_halo(self, boundary: Boundary = None, value: Any = 0) -> Exchange:
        """Begin `update_halo` and return at once. Call `.wait()` on the result to finish it.

        The ghost cells get the values that the array has now, so `local` may be read and written
        in the meantime.
        """
        exchange: Exchange = self._fill_halo(start_halo_p, boundary, value)
        return exchange

    def _fill_halo(self, primitive: Primitive, boundary: Boundary, value: Any) -> Any:
        if not isinstance(value, _VARYING):
            return bind(primitive, self._base, boundary=boundary, value=value)
        if isinstance(value, RunTimeNumber):
            value = value.as_operand()
        given = value._base if isinstance(value, ShardedArray) else value
        return bind(primitive, self._base, given, boundary=boundary)

    def accumulate_halo(self, boundary: Boundary = None) -> None:
        """The adjoint of `update_halo`: add each ghost cell to the element it shows, and zero it."""
        bind(accumulate_halo_p, self._base, boundary=boundary)
        self._record_write()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if not is_replicated(self._value.spec):
            raise TypeError(
                f"this array is split by {self.sharding!r}, so no rank has all of it to give to "
                "NumPy.\nCall x.gather() on all ranks for the whole array, or use x.local for this "
                "rank's block. To stay sharded, write ms.array, ms.asarray, ms.r_, ms.c_ or "
                "ms.vectorize for NumPy's, or add like=x; for a list, np.stack([x, y]); and for "
                "plain[x] or plain[...] = x, make that array with ms.asarray(plain)."
            )
        return np.array(self._lent(self._base.replica()), dtype, copy=copy)

    def __copy__(self, memo: object = None) -> ShardedArray:
        duplicate = self.reshard(self.sharding)
        if self._value.layout.has_halo:
            bind(copy_halo_p, duplicate._value, self._base)
        return duplicate

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a sharded array cannot be pickled, since this rank has only its own block.\n"
            "Write it with ms.save, or pickle x.gather() or x.local."
        )

    def _repr_html_(self) -> str:
        return self.sharding._repr_html_(self.shape)

    def __str__(self) -> str:
        """The values where this rank has them all; it never communicates."""
        return str(np.asarray(self)) if is_replicated(self._value.spec) else repr(self)

    def __format__(self, spec: str) -> str:
        return (
            format(self.item(), spec) if spec and not self.shape else object.__format__(self, spec)
        )

    def __repr__(self) -> str:
        return (
            f"<ShardedArray {array_text(self.shape, self.dtype)} on {describe(self.mesh)}: "
            f"{sharding_text(self.sharding, self.ndim)}; {self._value!r}>"
        )
