"""The seam between the executor and memory: NumPy on the host here, CuPy in `cuda`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, TypeAlias
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import ShardingError
from mpishard.executor.memory.gpus import load_cupy
from mpishard.executor.memory.pool import Pool
from mpishard.executor.transport.interface import Bytes
from mpishard.layout.box import Box, Index, Shape, index_of, relative, shape_of, size_of

Array: TypeAlias = NDArray[Any]
"""A NumPy or a CuPy array."""
Pairs: TypeAlias = list[tuple[Array, Array]]
"""Views to copy, as (from, to)."""

_PAGE, _LARGEST_KEPT_WORKSPACE = 4096, 64 << 20
_DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged


class Elements(Protocol):
    """What a step reads or writes: anything that gives a view for a box."""

    def __getitem__(self, index: Index, /) -> Array: ...


class TaskKeeper(Protocol):
    def forget_tasks(self) -> None: ...


class Buffers:
    """Blocks in host memory, and the scratch through which messages are staged.

    On a GPU, copies are only queued: the transport may see their memory after `synchronize`.
    """

    device = "cpu"
    xp: ModuleType = np

    def __init__(self) -> None:
        self._scratch: Bytes = np.empty(0, np.uint8)
        self.pool = Pool()
        self.scratch_users: WeakSet[TaskKeeper] = WeakSet()
        """Those who keep views of the scratch, and must let go when it is outgrown."""
        self.cuda_kernels: set[Hashable] = set()
        self.is_done_compiling = False
        self.work_in_strips: dict[Hashable, list[int]] | None = None
        """For a controller, whose loops may never come again: what each set of them has cost
        uncompiled. A loop that has been compiled is a key too."""
        self._workspaces: list[Bytes] = []

    def check(self, dtype: np.dtype[Any]) -> None:
        """Raise if this device cannot hold the dtype. A controller can tell that without CuPy."""
        if self.device != "cpu" and not (dtype.char in "?bBhHiIlLqQefdFD" and dtype.isnative):
            raise ShardingError(
                f"a GPU cannot hold dtype {dtype}: CuPy has only booleans, and numbers in the "
                "machine's byte order.\nConvert the array with astype, or keep it on a 'cpu' mesh."
            )

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Memory for a result or a temporary."""
        return self.pool.empty(shape, dtype)

    def adopt(self, array: Any) -> Array:
        """The array on this device, copied only if it is elsewhere."""
        return to_host(array)

    def overlap(self, a: Array, b: Array) -> bool:
        """Whether two arrays may have an element in common. Interleaved fields do not."""
        return bool(np.may_share_memory(a, b, max_work=10_000))  # type: ignore[arg-type]

    def same_elements(self, a: Array, b: Array) -> bool:
        return (self.address(a), a.shape, a.strides) == (self.address(b), b.shape, b.strides)

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def fft(self, kind: str, x: Array, n: int, axis: int, norm: str, overwrite: bool) -> Array:
        """`numpy.fft`'s function named `kind`. With `overwrite`, the result may be `x` itself."""
        # SciPy's is much faster in single precision, and NumPy's a little in double.
        library = import_module("scipy.fft") if x.dtype.char in "fF" else np.fft
        options: dict[str, Any] = {} if library is np.fft else {"overwrite_x": overwrite}
        if library is np.fft and overwrite and kind in ("fft", "ifft"):
            options["out"] = x if x.dtype.kind == "c" and x.shape[axis] == n else None
        found: Array = getattr(library, kind)(x, n, axis, norm, **options)
        return found

    def csr(self, arrays: tuple[Array, Array, Array], shape: Shape) -> Any:
        """A sparse matrix on these values, column indices and row pointers, which are not copied."""
        from scipy.sparse import csr_array

        return csr_array(arrays, shape)

    def expose(self, view: Array) -> Bytes | None:
        """The view's own memory, if the transport can use it as it is."""
        return view.reshape(-1).view(np.uint8) if view.flags.c_contiguous else None

    def wire(self, shape: Shape, dtype: np.dtype[Any], scratch: Bytes, offset: int) -> Array:
        """A part of the scratch, as an array."""
        return np.ndarray(shape, dtype, scratch, offset)

    def pack(self, pairs: Pairs) -> None:
        for view, wire in pairs:
            wire[...] = view

    def unpack(self, pairs: Pairs) -> None:
        for wire, view in pairs:
            view[...] = wire

    def fetch(self, wire: Array) -> Array:
        """The wire's elements, where they can be combined with a block's."""
        return wire

    def synchronize(self) -> None:
        """Wait for all queued work."""

    def through_host(self) -> Buffers:
        """Buffers for the same blocks whose scratch is host memory."""
        return self

    def scratch(self, size: int) -> Bytes:
        """At least `size` bytes, shared by all steps that end before the next begins."""
        if self._scratch.size < size:
            self.drop_scratch()
            self._scratch = self.allocate(size)
        return self._scratch

    def take_workspace(self, size: int) -> Bytes | None:
        """Memory for a sweep's small arrays, which begins a page. A GPU allocates each on its own."""
        if self.device != "cpu":
            return None
        with suppress(IndexError):
            if len(kept := self._workspaces.pop()) >= size:
                return kept
        memory = np.empty(size + _PAGE, np.uint8)
        return memory[-self.address(memory) % _PAGE :]

    def return_workspace(self, memory: Bytes | None) -> None:
        if memory is not None and len(memory) <= _LARGEST_KEPT_WORKSPACE:
            self._workspaces[:] = [memory]

    def drop_scratch(self) -> None:
        self._scratch = np.empty(0, np.uint8)
        for user in list(self.scratch_users):
            user.forget_tasks()
        self.scratch_users.clear()

    def allocate(self, size: int) -> Bytes:
        return np.empty(size, np.uint8)


def as_array(value: Any) -> Array:
    """A NumPy or CuPy array on whichever device the value is, without a copy where it is an array."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise ShardingError(
            "a masked array cannot be sharded: its mask would be lost.\n"
            "Pass a.filled(np.nan), or shard a.data and np.ma.getmaskarray(a) separately."
        )
    if hasattr(value, "tocsr"):
        raise ShardingError(
            f"a dense array was wanted, but this is a sparse {type(value).__name__}.\n"
            "Convert it with ms.sparse.csr_array(A), whose operators take sharded arrays."
        )
    array: Array
    if hasattr(value, "__cuda_array_interface__"):
        array = load_cupy().asarray(value)
    elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_GPUS:
        array = load_cupy().from_dlpack(value)
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = np.from_dlpack(value)
    else:
        array = np.asarray(value)
    return array


def to_host(value: Any) -> Array:
    array = as_array(value)
    return array if isinstance(array, np.ndarray) else array.get()


class Patchwork:
    """Several boxes of one array, each in a buffer of its own, indexed as the array is."""

    def __init__(self, patches: Iterable[tuple[Box, Array]]) -> None:
        self._patches = list(patches)

    @classmethod
    def over(cls, flat: Array, boxes: Iterable[Box]) -> Patchwork:
        """The boxes laid end to end in a flat buffer."""
        patches = []
        for box in boxes:
            patches.append((box, flat[: size_of(box)].reshape(shape_of(box))))
            flat = flat[size_of(box) :]
        return cls(patches)

    def __getitem__(self, index: Index, /) -> Array:
        wanted = tuple(range(s.start, s.stop) for s in index if isinstance(s, slice))
        for box, buffer in self._patches:
            if all(elements.start in held for elements, held in zip(wanted, box)):
                return buffer[index_of(relative(wanted, box))]
        raise IndexError(f"no patch holds {index}")
