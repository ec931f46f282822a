"""Ranks that stand by for rank 0's word. MPI's own waits would keep their cores busy."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from mpishard.executor.transport.interface import LARGEST_MESSAGE, Bytes
from mpishard.executor.transport.mpi import WORLD

# isort: split
from mpi4py import MPI  # Only now, since the transport starts MPI in its own way.

NOTICE_BYTES = 4096
_FOR_ALL, _LONG, _FOR_ONE, _DATA = range(4)
_QUICK_POLLS = range(64)
_ALERT_SECONDS = 0.002
_LONGEST_NAP = 0.01


class Workers:
    """Rank 0 sends each one its own notices, so those for one and those for all keep their order."""

    def __init__(self) -> None:
        self._comm = comm = WORLD.Dup()
        self.rank, self._others = comm.rank, range(1, comm.size)
        self._notice, self._status = memoryview(bytearray(NOTICE_BYTES)), MPI.Status()
        self._flag = np.zeros(1, np.bool_)

    def announce(self, text: bytes, serve: Callable[[memoryview], None] | None = None) -> bytes:
        """Rank 0's text, on every rank, however long that takes to come.

        Until then, the others `serve` what rank 0 has to `tell` them.
        """
        if self.rank == 0:
            is_long = len(text) > NOTICE_BYTES
            for rank in self._others:
                self._comm.Send(
                    b"%d" % len(text) if is_long else text, rank, _LONG if is_long else _FOR_ALL
                )
            self.share([np.frombuffer(text, np.uint8)] if is_long else ())
            return text
        while True:
            _doze(self._comm.Irecv(self._notice, 0), self._status)
            notice, tag = self._notice[: self._status.Get_count()], self._status.tag
            if tag == _FOR_ALL:
                return bytes(notice)
            if tag == _LONG:
                self.share([whole := np.empty(int(notice), np.uint8)])
                return whole.tobytes()
            assert serve
            serve(notice)

    def tell(self, rank: int, notice: bytes) -> None:
        self._comm.Send(notice, rank, _FOR_ONE)

    def send(self, rank: int, data: Bytes) -> None:
        for start in range(0, len(data), LARGEST_MESSAGE):
            self._comm.Send(data[start : start + LARGEST_MESSAGE], rank, _DATA)

    def receive(self, rank: int, data: Bytes) -> None:
        for start in range(0, len(data), LARGEST_MESSAGE):
            _doze(self._comm.Irecv(data[start : start + LARGEST_MESSAGE], rank, _DATA))

    def share(self, buffers: Sequence[Bytes]) -> None:
        """Fills them with rank 0's."""
        for buffer in buffers:
            for start in range(0, len(buffer), LARGEST_MESSAGE):
                self._comm.Bcast(buffer[start : start + LARGEST_MESSAGE])

    def anybody(self, flag: bool, patience: float = inf) -> bool:
        """Whether any rank has set the flag. Raises if the others take more than so many seconds."""
        self._flag[0] = flag
        if not _doze(self._comm.Iallreduce(MPI.IN_PLACE, self._flag, MPI.LOR), None, patience):
            raise TimeoutError(f"the other ranks are still at work after {patience} s.")
        return bool(self._flag[0])


def _doze(request: MPI.Request, status: MPI.Status | None = None, patience: float = inf) -> bool:
    """Naps grow with the wait, so they add no more than a fiftieth to it."""
    for _ in _QUICK_POLLS:
        if request.Test(status):
            return True
    began = time.monotonic()
    while not request.Test(status):
        waited = time.monotonic() - began
        if waited > patience:
            return False
        if waited < _ALERT_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, _LONGEST_NAP))
    return True
