"""Ranks that stand by for rank 0's word. MPI's own waits would keep their cores busy."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from math import inf

import numpy as np

from mpishard.executor.transport.interface import LARGEST_MESSAGE, Bytes
from mpishard.executor.transport.mpi import WORLD

# isort: split
from mpi4py import MPI  # Only now, since the transport starts MPI in its own way.

_NOTICE_BYTES = 2048
_ALERT_SECONDS = 0.002
_LONGEST_NAP = 0.01


class Workers:
    def __init__(self) -> None:
        self._comm = WORLD.Dup()
        self._notice = np.zeros(8 + _NOTICE_BYTES, np.uint8)
        self._length, self._start = self._notice[:8].view(np.int64), self._notice[8:]
        self._flag = np.zeros(1, np.bool_)

    def announce(self, text: bytes) -> bytes:
        """Rank 0's text, on every rank, however long that takes to come."""
        if self._comm.rank == 0:
            self._length[0] = len(text)
            self._start.data[: min(len(text), _NOTICE_BYTES)] = text[:_NOTICE_BYTES]
        _doze(self._comm.Ibcast(self._notice))
        length = int(self._length[0])
        if length <= _NOTICE_BYTES:
            return self._start[:length].tobytes()
        whole = np.frombuffer(text, np.uint8) if text else np.empty(length, np.uint8)
        self.share([whole])
        return whole.tobytes()

    def share(self, buffers: Sequence[Bytes]) -> None:
        """Fills them with rank 0's."""
        for buffer in buffers:
            for start in range(0, len(buffer), LARGEST_MESSAGE):
                self._comm.Bcast(buffer[start : start + LARGEST_MESSAGE])

    def anybody(self, flag: bool, patience: float = inf) -> bool:
        """Whether any rank has set the flag. Raises if the others take more than so many seconds."""
        self._flag[0] = flag
        if not _doze(self._comm.Iallreduce(MPI.IN_PLACE, self._flag, MPI.LOR), patience):
            raise TimeoutError(f"the other ranks are still at work after {patience} s.")
        return bool(self._flag[0])


def _doze(request: MPI.Request, patience: float = inf) -> bool:
    """Naps grow with the wait, so they add no more than a fiftieth to it."""
    began = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - began
        if waited > patience:
            return False
        if waited < _ALERT_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, _LONGEST_NAP))
    return True
