"""The MPI transport. Importing this module starts MPI."""

from __future__ import annotations

import atexit
import ctypes
import marshal
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import ShardingError
from mpishard.executor.transport import peer_memory
from mpishard.executor.transport.interface import STEP_TAGS, Bytes, Envelope, Request, tag_for
from mpishard.executor.transport.watchdog import WaitLog, start_watchdog, watched_start
from mpishard.launch.abort import watch_the_exit
from mpishard.launch.settings import Patience
from mpishard.launch.startup import start_mpi

_PATIENCE = Patience.from_environment()
with watched_start(_PATIENCE):
    start_mpi()

from mpi4py import MPI  # noqa: E402

from mpishard.executor.transport import deadlocks  # noqa: E402

T = TypeVar("T")
WORLD = MPI.COMM_WORLD

_WAIT_LOG = WaitLog()
if WORLD.size > 1:
    watch_the_exit()
    start_watchdog(_WAIT_LOG, _PATIENCE)
    # MPI_Finalize first frees COMM_SELF's attributes, while all else still works.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: deadlocks.linger()), None)

_ALARM_TAG = 32_003
_NOTHING = np.empty(0, np.uint8)


_HEAD_BYTES = 1024
_QUICK_POLLS, _NO_REQUEST = range(200), MPI.REQUEST_NULL
_TAG_LIMIT = WORLD.Get_attr(MPI.TAG_UB) or 0
_FIRST_TAG, _TAGS = (1 << 15, _TAG_LIMIT - (1 << 15)) if _TAG_LIMIT >> 17 else (0, STEP_TAGS)
_all_done = MPI.Request.Testall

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

    def __init__(
        self, comm: MPI.Intracomm, channel: deadlocks.Channel, peers: Sequence[int]
    ) -> None:
        """`peers` are its ranks' numbers on the channel."""
        self._comm, self._channel, self._peers = comm, channel, peers
        self.rank, self.size = comm.rank, comm.size
        self.envelope: Envelope = channel
        self.abandon: Callable[[], None] = channel.abandon

    def isend(self, data: Any, peer: int, tag: int) -> Request:
        request = self._comm.Isend(data, peer, tag := self._stamped(tag))
        self._channel.posted.append((request, deadlocks.SEND, self._peers[peer], tag))
        return request

    def irecv(self, into: Any, peer: int, tag: int) -> Request:
        request = self._comm.Irecv(into, peer, tag := self._stamped(tag))
        self._channel.posted.append((request, deadlocks.RECEIVE, self._peers[peer], tag))
        return request

    def wait(self, requests: list[Request]) -> None:
        channel = self._channel
        if not _all_done(requests):
            channel.await_(requests, partial(_all_done, requests))
        channel.posted = [each for each in channel.posted if each[0]]

    def sendrecv(self, data: Any, receiver: int, into: Any, sender: int, tag: int, /) -> None:
        """Spelled out, since it is all that a small step does."""
        comm, channel = self._comm, self._channel
        if tag < STEP_TAGS:
            tag = _FIRST_TAG + hash((tag, channel.stamp, channel.epoch)) % _TAGS
        received = sent = _NO_REQUEST
        try:
            sent = comm.Isend(data, receiver, tag)
            received = comm.Irecv(into, sender, tag)
            for _ in _QUICK_POLLS:
                if received.Test() and sent.Test():
                    return
        finally:
            if received or sent:
                ends = (received, deadlocks.RECEIVE, sender), (sent, deadlocks.SEND, receiver)
                channel.posted += [(r, kind, self._peers[peer], tag) for r, kind, peer in ends if r]
        self.wait([received, sent])

    def detach(self, requests: list[Request]) -> None:
        channel, ours = self._channel, set(map(id, requests))
        channel.detached = [each for each in channel.detached if each[0]]
        channel.detached += [each for each in channel.posted if id(each[0]) in ours]
        channel.posted = [each for each in channel.posted if id(each[0]) not in ours]

    def allgather(self, data: Bytes, into: Bytes, counts: Sequence[int] | None) -> None:
        if counts is None:
            self._collective(self._comm.Iallgather, data, into)
        else:
            self._collective(self._comm.Iallgatherv, _apart(data), [into, counts])

    def alltoall(
        self, data: Bytes, into: Bytes, counts: tuple[Sequence[int], Sequence[int]] | None
    ) -> None:
        if counts is None:
            self._collective(self._comm.Ialltoall, data, into)
        else:
            self._collective(self._comm.Ialltoallv, [_apart(data), counts[0]], [into, counts[1]])

    def bcast(self, data: Bytes, root: int) -> None:
        self._collective(self._comm.Ibcast, data, root)

    def reduce(
        self, data: NDArray[Any], into: NDArray[Any], ufunc: str, counts: Sequence[int] | None
    ) -> None:
        comm, operation = self._comm, _OPERATIONS[ufunc]
        if counts is None:
            self._collective(comm.Iallreduce, _apart(data), into, operation)
        else:
            self._collective(comm.Ireduce_scatter, _apart(data), _apart(into), counts, operation)

    def send_and_forget(self, data: Bytes, peer: int, tag: int) -> None:
        for done in sorted(MPI.Request.Testsome(_unfinished_sends) or (), reverse=True):
            del _unfinished_sends[done], _unfinished_data[done]
        _unfinished_sends.append(self.isend(data, peer, tag))
        _unfinished_data.append(data)
        self.detach(_unfinished_sends[-1:])

    def share(self, note: bytes, tag: int) -> list[bytes]:
        """Bruck's all-gather. It ends only if all ranks bring one tag, unlike MPI's own."""
        notes, rank, size = [note], self.rank, self.size
        while (known := len(notes)) < size:
            receiver, sender = (rank - known) % size, (rank + known) % size
            text = marshal.dumps(notes[: size - known])
            text, head = len(text).to_bytes(8, "little") + text, bytearray(_HEAD_BYTES)
            self.sendrecv(text[:_HEAD_BYTES], receiver, head, sender, tag)
            rest = bytearray(max(int.from_bytes(head[:8], "little") + 8 - _HEAD_BYTES, 0))
            if rest or text[_HEAD_BYTES:]:
                ends = (
                    receiver if text[_HEAD_BYTES:] else self.nobody,
                    sender if rest else self.nobody,
                )
                self.sendrecv(text[_HEAD_BYTES:], ends[0], rest, ends[1], tag)
            notes += marshal.loads(head[8:] + rest)
        return notes[size - rank :] + notes[: size - rank]

    def receive_unless_alarmed(self, into: Bytes, peer: int, tag: int) -> bool:
        request, status = self.irecv(into, peer, tag), MPI.Status()
        alarmed = partial(self._comm.Iprobe, MPI.ANY_SOURCE, _ALARM_TAG)
        self._channel.await_([request], lambda: request.Test() or alarmed())
        if request:
            request.Cancel()
            request.Wait(status)
        return not status.Is_cancelled()

    def sound_alarm(self) -> None:
        for peer in range(self.size):
            self.send_and_forget(_NOTHING, peer, _ALARM_TAG)

    def clear_alarms(self) -> None:
        for peer in range(self.size):
            self._comm.Recv(_NOTHING, peer, _ALARM_TAG)

    def split(self, members: Sequence[int] | None) -> MPITransport | None:
        self._meet("split")
        if members is None:
            self._comm.Split(MPI.UNDEFINED)
            return None
        comm = MPI.Intracomm(self._comm.Split(members[0], members.index(self.rank)))
        return MPITransport(comm, self._channel, [self._peers[rank] for rank in members])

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
        with suppress(MPI.Exception):  # MPICH refuses if ranks that parted ways left a message.
            self._comm.Free()

    def _stamped(self, tag: int) -> int:
        channel = self._channel
        return (
            _FIRST_TAG + hash((tag, channel.stamp, channel.epoch)) % _TAGS
            if tag < STEP_TAGS
            else tag
        )

    def _meet(self, name: str) -> None:
        """MPI's collectives have no tags, so the ranks first see that all make this call."""
        distance, tag = 1, tag_for(name)
        while distance < self.size:
            receiver, sender = (
                (self.rank + distance) % self.size,
                (self.rank - distance) % self.size,
            )
            self.sendrecv(b"", receiver, bytearray(), sender, tag)
            distance *= 2

    def _collective(self, start: Callable[..., Request], *arguments: Any) -> None:
        self._meet(start.__name__)
        channel, request = self._channel, start(*arguments)
        # Only an interrupt can keep a rank away now. Its neighbour then finds out.
        before, after = (self._peers[(self.rank + side) % self.size] for side in (-1, 1))
        channel.collectives[before] += 1
        channel.collectives[~after] += 1
        channel.posted.append((request, deadlocks.COLLECTIVE, after, channel.collectives[~after]))
        self.wait([request])


def attached(comm: Any, make: Callable[[MPITransport], T], close: Callable[[T], None]) -> T:
    """What `make` built on a duplicate of `comm`, once. Freeing `comm` closes it."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        found = "COMM_NULL" if comm == MPI.COMM_NULL else repr(comm)
        raise ShardingError(
            f"comm= must be an mpi4py intracommunicator that this rank is part of, but is {found}."
            "\nPass MPI.COMM_WORLD or a result of Split, before freeing it, on its members only."
        )
    entry: Any = comm.Get_attr(_keyval())
    if entry is None:
        with _WAIT_LOG.waiting("opening a communicator", remembered=False):
            own = deadlocks.duplicated(comm)
            channel = deadlocks.Channel(own.Dup(), _WAIT_LOG)
            entry = make(MPITransport(own, channel, range(own.size))), close, channel
        comm.Set_attr(_keyval(), entry)
    made: T = entry[0]
    return made


@cache
def _keyval() -> int:
    # MPI calls this inside the user's Comm.Free, which is collective, so freeing ours is safe.
    def on_free(comm: MPI.Comm, keyval: int, entry: Any) -> None:
        made, close, channel = entry
        close(made)
        channel.close()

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
