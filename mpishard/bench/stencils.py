"""What the stencil cases share, with and without `jit`."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

import mpishard as ms
from mpishard.executor.memory.buffers import Array


class Rows:
    """A rank's rows with a ghost row toward each neighbour, as hand-written codes keep them."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self.first, self.last = comm, comm.rank == 0, comm.rank + 1 == comm.size
        self._below = MPI.PROC_NULL if self.first else comm.rank - 1
        self._above = MPI.PROC_NULL if self.last else comm.rank + 1

    def copy_of(self, x: ms.ShardedArray) -> Array:
        return np.pad(x.local, ((1 - self.first, 1 - self.last), (0, 0)))

    def own(self, block: Array) -> Array:
        return block[1 - self.first : len(block) - 1 + self.last]

    def exchange(self, *blocks: Array) -> None:
        for block in blocks if self._comm.size > 1 else ():
            self._comm.Sendrecv(block[-2], self._above, 0, block[0], self._below, 0)
            self._comm.Sendrecv(block[1], self._below, 1, block[-1], self._above, 1)


def smooth(u: Any) -> None:
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
