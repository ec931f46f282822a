"""The seam between the executor and memory: NumPy on the host here, CuPy in `cuda`."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType
from typing import Any, Protocol, TypeAlias
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import ShardingError
from mpishard.executor.transport import Bytes
from mpishard.layout.box import Box, Index, index_of, relative, shape_of, size_of

Array: TypeAlias = NDArray[Any]
"""A NumPy or a CuPy array."""


class Cells(Protocol):
    """What a step reads or writes: anything that gives a view for a box."""

    def __getitem__(self, index: Index, /) -> Array: ...


class TaskKeeper(Protocol):
    def forget_tasks(self) -> None: ...


class Buffers:
    """Blocks in host memory, and the scratch through which messages are staged."""

    device = "cpu"
    xp: ModuleType = np

    def __init__(self) -> None:
        self._scratch: Bytes = np.empty(0, np.uint8)
        self.scratch_users: WeakSet[TaskKeeper] = WeakSet()
        """Those who keep views of the scratch, and must let go when it is outgrown."""

    def adopt(self, array: Any) -> Array:
        """The array on this device, copied only if it is elsewhere."""
        return to_host(array)

    def overlap(self, a: Array, b: Array) -> bool:
        """Whether two arrays may have a cell in common. Interleaved fields do not."""
        return bool(np.may_share_memory(a, b, max_work=10_000))  # type: ignore[arg-type]

    def expose(self, view: Array) -> Bytes | None:
        """The view's own memory, if the transport can use it as it is."""
        return view.reshape(-1).view(np.uint8) if view.flags.c_contiguous else None

    def pack(self, view: Array, wire: Array) -> None:
        wire[...] = view

    def unpack(self, wire: Array, view: Array) -> None:
        view[...] = wire

    def scratch(self, size: int) -> Bytes:
        """At least `size` bytes, shared by all steps that end before the next begins."""
        if self._scratch.size < size:
            self.drop_scratch()
            self._scratch = self.allocate(size)
        return self._scratch

    def drop_scratch(self) -> None:
        self._scratch = np.empty(0, np.uint8)
        for user in list(self.scratch_users):
            user.forget_tasks()
        self.scratch_users.clear()

    def allocate(self, size: int) -> Bytes:
        return np.empty(size, np.uint8)


def as_array(value: Any) -> Array:
    """A plain array on whichever device the value is, without a copy where it is an array."""
    if isinstance(value, np.ma.MaskedArray):
        raise ShardingError(
            "a masked array cannot be sharded: its mask would be lost.\n"
            "Pass a.filled(np.nan), or shard a.data and np.ma.getmaskarray(a) separately."
        )
    array: Array = value if hasattr(value, "__cuda_array_interface__") else np.asarray(value)
    return array


def to_host(array: Any) -> Array:
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)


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
            if all(cells.start in held for cells, held in zip(wanted, box)):
                return buffer[index_of(relative(wanted, box))]
        raise IndexError(f"no patch holds {index}")
