"""The ranks and the device that a case runs on, and the arrays that it starts from."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import mpishard as ms
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape

Call = Callable[[], object]


class Rig:
    """Made by all ranks of `comm`, which lie in a line."""

    def __init__(self, device: str = "cpu", comm: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        # The mesh comes first: it says what is missing where there is no GPU.
        self.mesh = ms.make_mesh((-1,), ("x",), comm=comm, device=device)
        self.comm, self.on_host = comm, device == "cpu"
        self.below, self.above = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        self.xp: Any = np
        if not self.on_host:
            import cupy

            self.xp = cupy

    def split(self, dim: int, **options: Any) -> ms.Sharding:
        return ms.Sharding(self.mesh, *[None] * dim, "x", **options)

    def everywhere(self) -> ms.Sharding:
        return ms.Sharding(self.mesh)

    def pending(self) -> ms.Sharding:
        return ms.Sharding(self.mesh, partial="x")

    def random(self, shape: Shape, sharding: ms.Sharding) -> ms.ShardedArray:
        x = ms.empty(shape, sharding=sharding)
        self.randomise(x.padded)
        return x

    def randomise(self, block: Any) -> None:
        rng = np.random.default_rng(self.comm.rank)
        if self.on_host:
            rng.random(out=block)
        else:
            values = rng.random(block.shape)
            block.set(values)
            self.finish()  # The upload must not outlive the values.

    def call(self, mpi: Callable[[Any, Any], object], send: Any, receive: Any) -> Call:
        """`mpi(send, receive)` on contiguous blocks. On a GPU that is `get`, the call, and `set`."""
        if self.on_host:
            return partial(mpi, send, receive)
        outgoing, incoming = np.ones(send.shape), np.ones(receive.shape)

        def through_the_host() -> None:
            send.get(out=outgoing)
            mpi(outgoing, incoming)
            receive.set(incoming)

        return through_the_host

    def shift(self, offset: int, send: Array, receive: Array) -> Call:
        """As `call`, for a Sendrecv to the next rank (1) or the one before (-1), in a ring."""
        to, source = (self.above, self.below)[::offset]
        sendrecv = self.comm.Sendrecv
        return self.call(lambda out, into: sendrecv(out, to, 0, into, source, 0), send, receive)

    def finish(self) -> None:
        """Wait for all that has been asked of the device."""
        if not self.on_host:
            self.xp.cuda.get_current_stream().synchronize()
