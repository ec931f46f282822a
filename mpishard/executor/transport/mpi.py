"""The MPI transport. Importing this module starts MPI."""

from __future__ import annotations

import atexit
import ctypes
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import ShardingError
from mpishard.executor.transport import peer_memory
from mpishard.executor.transport.interface import Bytes, Request
from mpishard.executor.transport.watchdog import WaitLog, start_watchdog, watched_start
from mpishard.launch.abort import watch_the_exit
from mpishard.launch.settings import Patience
from mpishard.launch.startup import start_mpi

_PATIENCE = Patience.from_environment()
with watched_start(_PATIENCE):
    start_mpi()

from mpi4py import MPI  # noqa: E402

T = TypeVar("T")
WORLD = MPI.COMM_WORLD

_WAIT_LOG = WaitLog()
if WORLD.size > 1:
    watch_the_exit()
    start_watchdog(_WAIT_LOG, _PATIENCE)

_ALARM_TAG = 32_003
_NOTHING = np.empty(0, np.uint8)

_OPERATIONS = {
    "add": MPI.SUM,
    "multiply": MPI.PROD,
    "maximum": MPI.MAX,
    "minimum": MPI.MIN,
    "bitwise_and": MPI.BAND,
    "bitwise_or": MPI.BOR,
    "bitwise_xor": MPI.BXOR,
}

_unfinished_sends: list[MPI.Request] = []
_unfinished_data: list[Bytes] = []


@atexit.register
def _hand_over_unfinished_sends() -> None:
    """MPI_Finalize delivers them. Waiting here instead would hang on one that nobody receives."""
    for request, data in zip(_unfinished_sends, _unfinished_data) if not MPI.Is_finalized() else ():
        if not request.Test():
            request.Free()
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(data))  # Python ends before MPI does.


class MPITransport:
    """Moves bytes over a communicator that nobody else uses."""

    nobody, wait_log = MPI.PROC_NULL, _WAIT_LOG

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self.rank, self.size = comm.rank, comm.size
        # mpi4py's own methods, since a wrapper would show in the time of a small step.
        self.isend: Callable[..., Request] = comm.Isend
        self.irecv: Callable[..., Request] = comm.Irecv
        self.sendrecv: Callable[..., None] = comm.Sendrecv
        self.wait: Callable[..., Any] = MPI.Request.Waitall

    def allgather(self, data: Bytes, into: Bytes, counts: Sequence[int] | None) -> None:
        if counts is None:
            self._comm.Allgather(data, into)
        else:
            self._comm.Allgatherv(_apart(data), [into, counts])

    def alltoall(
        self, data: Bytes, into: Bytes, counts: tuple[Sequence[int], Sequence[int]] | None
    ) -> None:
        if counts is None:
            self._comm.Alltoall(data, into)
        else:
            self._comm.Alltoallv([_apart(data), counts[0]], [into, counts[1]])

    def bcast(self, data: Bytes, root: int) -> None:
        self._comm.Bcast(data, root)

    def reduce(
        self, data: NDArray[Any], into: NDArray[Any], ufunc: str, counts: Sequence[int] | None
    ) -> None:
        if counts is None:
            self._comm.Allreduce(_apart(data), into, _OPERATIONS[ufunc])
        else:
            self._comm.Reduce_scatter(_apart(data), _apart(into), counts, _OPERATIONS[ufunc])

    def send_and_forget(self, data: Bytes, peer: int, tag: int) -> None:
        for done in sorted(MPI.Request.Testsome(_unfinished_sends) or (), reverse=True):
            del _unfinished_sends[done], _unfinished_data[done]
        _unfinished_sends.append(self._comm.Isend(data, peer, tag))
        _unfinished_data.append(data)

    def share(self, note: bytes) -> list[bytes]:
        return self._comm.allgather(note)

    def meet(self, note: bytes) -> list[bytes]:
        self._comm.Ibarrier().Wait()
        return self.share(note)

    def receive_unless_alarmed(self, into: Bytes, peer: int, tag: int) -> bool:
        while not self._comm.Iprobe(peer, tag):
            if self._comm.Iprobe(MPI.ANY_SOURCE, _ALARM_TAG):
                return False
            os.sched_yield()  # The sender may need this core.
        self._comm.Recv(into, peer, tag)
        return True

    def sound_alarm(self) -> None:
        for peer in range(self.size):
            self.send_and_forget(_NOTHING, peer, _ALARM_TAG)

    def clear_alarms(self) -> None:
        for peer in range(self.size):
            self._comm.Recv(_NOTHING, peer, _ALARM_TAG)

    def split(self, members: Sequence[int] | None) -> MPITransport | None:
        if members is None:
            self._comm.Split(MPI.UNDEFINED)
            return None
        return MPITransport(MPI.Intracomm(self._comm.Split(members[0], members.index(self.rank))))

    def neighbours(self) -> Mapping[int, int]:
        # Nodes are found through MPI: host names can be equal on different machines.
        node = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        cards = dict(node.allgather((self.rank, peer_memory.calling_card())))
        readable = all(node.allgather(all(map(peer_memory.can_read, cards.values()))))
        node.Free()
        return {rank: card.pid for rank, card in cards.items() if readable and rank != self.rank}

    def nodes(self) -> Sequence[int]:
        node = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        first = node.bcast(self.rank)
        node.Free()
        return self._comm.allgather(first)

    def takes_gpu_memory(self, asked: bool | None) -> bool:
        return cuda_aware() if asked is None else asked

    def free(self) -> None:
        self._comm.Free()


def attend_until_unanimous(transports: Sequence[Any], note: bytes) -> None:
    """Brings `note` to the meetings on each, in whatever order they come, until all ranks bring it."""
    arrivals = {each: each._comm.Ibarrier() for each in transports}
    while arrivals:
        time.sleep(0.001)  # Leaves the core to a rank that is still at work.
        for each in [each for each, arrival in arrivals.items() if arrival.Test()]:
            if set(each.share(note)) == {note}:
                del arrivals[each]
            else:
                arrivals[each] = each._comm.Ibarrier()


def attached(comm: Any, make: Callable[[MPITransport], T], close: Callable[[T], None]) -> T:
    """What `make` built on a duplicate of `comm`, once. Freeing `comm` closes it."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        found = "COMM_NULL" if comm == MPI.COMM_NULL else repr(comm)
        raise ShardingError(
            f"comm= must be an mpi4py intracommunicator that this rank is part of, but is {found}."
            "\nPass MPI.COMM_WORLD or a result of Split, before freeing it, on its members only."
        )
    entry: tuple[T, Callable[[T], None]] | None = comm.Get_attr(_keyval())  # type: ignore[assignment]
    if entry is None:
        with _WAIT_LOG.waiting("opening a communicator", remembered=False):
            entry = make(MPITransport(comm.Dup())), close
        comm.Set_attr(_keyval(), entry)
    return entry[0]


@cache
def before_finalize(callback: Callable[[], None]) -> None:
    """MPI_Finalize first frees COMM_SELF's attributes, latest first, while all else still works."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: callback()), None)


@cache
def _keyval() -> int:
    # MPI calls this inside the user's Comm.Free, which is collective, so freeing ours is safe.
    def on_free(comm: MPI.Comm, keyval: int, entry: Any) -> None:
        made, close = entry
        close(made)

    return MPI.Comm.Create_keyval(delete_fn=on_free)


def _apart(buffer: NDArray[Any]) -> NDArray[Any]:
    """An empty view has its base's address, which MPICH would refuse as an aliased buffer."""
    return buffer if buffer.size else buffer.copy()


def cuda_aware() -> bool:
    """Whether this MPI says that it takes GPU memory. One that cannot be asked is taken not to."""
    if "CRAY" in MPI.Get_library_version():  # It has no such call, and must be switched on.
        return os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1
