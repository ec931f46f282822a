"""What NumPy would know of an array's memory: which arrays share it, and how they step through it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple
from weakref import WeakSet, ref
from zlib import crc32

import numpy as np

from mpishard.errors import ShardingError
from mpishard.layout.box import Shape
from mpishard.ops.core import ArrayValue


@dataclass(eq=False)
class Counter:
    writes: int = 0
    memories: WeakSet[Memory] | None = None
    """Those that share it, once there are two."""
    watched: dict[Memory, tuple[ref[Any], int]] = field(default_factory=dict)
    """The blocks that the user's program can write behind our back, with their checksums."""


@dataclass(eq=False)
class Memory:
    """Shared by an array and its views.

    Where NumPy gives a view and we must copy, the two memories share a counter of writes. One that
    has missed a write no longer holds what NumPy's would.
    """

    regular: bool = True
    """Whether each rank's block is laid out as NumPy lays out a whole array: in C order, no gaps."""
    counter: Counter = field(default_factory=Counter)
    seen: int = 0

    def twin(self, source: ArrayValue | None, regular: bool = True) -> Memory:
        """For a copy of `source`, which lies in this memory."""
        twin, counter = Memory(regular, self.counter, self.seen), self.counter
        counter.memories = counter.memories or WeakSet([self])
        counter.memories.add(twin)
        if source:
            self.watch(source)
        return twin

    def watch(self, value: ArrayValue) -> None:
        root, counter = value.owner or value, self.counter
        if len(counter.memories or ()) > 1 and self not in counter.watched and _is_lent(root):
            counter.watched[self] = ref(root), _checksum(root)

    def _look_for_writes(self) -> None:
        watched = self.counter.watched
        for memory, (block, checksum) in list(watched.items()):
            if memory is self:
                continue
            if (root := block()) is None or (
                (now := _checksum(root)) == checksum and not _is_lent(root)
            ):
                del watched[memory]
            elif now != checksum:
                watched[memory] = block, now
                memory.record_write()

    def check_current(self) -> None:
        if self.counter.watched:
            self._look_for_writes()
        if self.seen != self.counter.writes:
            raise ShardingError(
                "this array is out of date. In NumPy it would share its memory with an array that "
                "has been written since; here a reshape, a broadcast, a diagonal or a sliding window "
                "had to copy.\nTake that view again after writing, or add .copy() to it if the two "
                "are meant to be independent."
            )

    def record_write(self) -> None:
        self.seen = self.counter.writes = self.counter.writes + 1


class Alias(NamedTuple):
    memory: Memory
    strides: tuple[int, ...]
    """In bytes: those that NumPy's whole array would have."""
    writeable: bool = True


def c_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    return tuple(prod(shape[dim + 1 :]) * itemsize for dim in range(len(shape)))


@lru_cache(maxsize=1024)
def is_c_order(strides: tuple[int, ...]) -> bool:
    steps = [abs(stride) for stride in strides if stride]
    return steps == sorted(steps, reverse=True)


def memory_order(shape: Shape, strides: tuple[int, ...]) -> tuple[int, ...]:
    """The dimensions from the slowest to the fastest. Those that are never stepped along stay."""
    moving = [dim for dim, length in enumerate(shape) if length > 1 and strides[dim]]
    ordered = iter(sorted(moving, key=lambda dim: -abs(strides[dim])))
    return tuple(next(ordered) if dim in moving else dim for dim in range(len(shape)))


def _is_lent(root: ArrayValue) -> bool:
    return any(loan() is not None for loan in root.loans or ())


def _checksum(root: ArrayValue) -> int:
    return crc32(np.ascontiguousarray(root.replica()).reshape(-1).view(np.uint8).data)
