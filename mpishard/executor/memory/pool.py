"""Reuses large blocks of host memory, since fresh pages cost more than the arithmetic on them."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard.executor.transport.interface import Bytes
from mpishard.layout.box import Shape

LEAST_BYTES = 256 << 10  # From about here, malloc hands freed memory back to the system.
MOST_IDLE_BLOCKS = 8
MOST_IDLE_BYTES = 512 << 20


class Pool:
    """Memory comes back only when the last array, view or buffer that could reach it has gone.

    That may happen at any moment and in any thread, so `_idle` is changed by single calls only.
    """

    def __init__(self) -> None:
        self._idle: dict[int, Bytes] = {}
        self._most_blocks = MOST_IDLE_BLOCKS

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        size = prod(shape) * dtype.itemsize
        if not LEAST_BYTES <= size <= MOST_IDLE_BYTES:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, np.asarray(_Lease(self, self._take(size))))

    def give_back(self, memory: Bytes) -> None:
        self._idle[id(memory)] = memory
        idle = list(self._idle.values())
        while len(idle) > self._most_blocks or sum(map(len, idle)) > MOST_IDLE_BYTES:
            self._idle.pop(id(idle.pop(0)), None)

    def clear(self) -> None:
        self._idle.clear()

    def close(self) -> None:
        """Arrays may outlive their communicator, and then nobody would take their memory again."""
        self._most_blocks = 0
        self.clear()

    def _take(self, size: int) -> Bytes:
        for key, memory in reversed(self._idle.copy().items()):  # The latest is the warmest.
            if size <= len(memory) <= size * 9 // 8 and self._idle.pop(key, None) is not None:
                return memory
        memory = np.empty(0, np.uint8)
        freed = 0
        for key in list(self._idle):  # Make room, so that the pool never raises the peak.
            if freed < size:
                freed += len(self._idle.pop(key, memory))
        return np.empty(size, np.uint8)


class _Lease:
    """The base of every array on pooled memory, which therefore keeps it alive."""

    __slots__ = ("__array_interface__", "_memory", "_pool")

    def __init__(self, pool: Pool, memory: Bytes) -> None:
        self._pool, self._memory = pool, memory
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        self._pool.give_back(self._memory)
