"""The in-process transport: ranks are threads, and a deadlock is an error."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import MismatchError
from mpishard.executor.sites import user_site
from mpishard.executor.transport.interface import STEP_TAGS, Bytes, Envelope, parted_ways
from mpishard.executor.transport.watchdog import WaitLog


class Stranded(BaseException):
    """Ends a rank that waits for one which has failed. No `except Exception` catches it."""


@dataclass(eq=False)
class _Post:
    """One end of a message. Like a large MPI message, a send lasts until it is received."""

    rank: int
    sends: bool
    data: Any
    done: bool = False
    heeds_alarm: bool = False
    error: Callable[[], BaseException] | None = None


class Switchboard:
    """Matches the threads' sends with their receives, and notices when none can go on."""

    def __init__(self, size: int) -> None:
        self.logs = [WaitLog() for _ in range(size)]
        self.envelopes = [Envelope() for _ in range(size)]
        self.alarmed = self.failed = False
        self._lock = threading.Lock()
        self._wakers = [threading.Condition(self._lock) for _ in range(size)]
        self._unmatched: dict[Hashable, deque[_Post]] = {}
        self._running = set(range(size))
        self._waiting: dict[int, tuple[_Post, str]] = {}

    def post(self, channel: Hashable, post: _Post) -> _Post:
        with self._lock:
            if post.rank not in self._running:
                raise MismatchError(
                    "this array or mesh was made in a call to simulate that has ended.\n"
                    "Gather inside the simulated function, and return the result."
                )
            queue = self._unmatched.setdefault(channel, deque())
            if queue and queue[0].sends != post.sends:
                other = queue.popleft()
                _deliver(*((post, other) if post.sends else (other, post)))
                if self._waiting.get(other.rank, (None,))[0] is other:
                    del self._waiting[other.rank]
                    self._wakers[other.rank].notify()
            else:
                queue.append(post)
            if not queue:
                del self._unmatched[channel]
        return post

    def wait(self, post: _Post) -> None:
        with self._lock:
            if not (self._is_over(post) or post.error):
                log, envelope = self.logs[post.rank].open, self.envelopes[post.rank]
                step = (log and log[-1][0]) or "a wait"
                self._waiting[post.rank] = post, f"{user_site()}: {envelope.described(step)}"
                self._check_progress()
            while not self._is_over(post):
                if post.error:
                    raise post.error()
                self._wakers[post.rank].wait()

    def sound_alarm(self) -> None:
        with self._lock:
            self.alarmed = True
            for rank, (post, _) in list(self._waiting.items()):
                if post.heeds_alarm:
                    del self._waiting[rank]
                    self._wakers[rank].notify()

    def withdraw(self, channel: Hashable, post: _Post) -> None:
        with self._lock:
            if not post.done:
                self._unmatched[channel].remove(post)

    def leave(self, rank: int) -> None:
        with self._lock:
            self._running.remove(rank)
            self._check_progress()

    def unanswered(self) -> list[int]:
        return sorted({post.rank for queue in self._unmatched.values() for post in queue})

    def _is_over(self, post: _Post) -> bool:
        return post.done or (post.heeds_alarm and self.alarmed)

    def _check_progress(self) -> None:
        if not self._running or len(self._waiting) < len(self._running):
            return
        waits = [(n, self._waiting.get(n, (None, "finished"))[1]) for n in range(len(self._wakers))]
        for rank, (post, _) in self._waiting.items():
            post.error = Stranded if self.failed else partial(parted_ways, waits)
            self._wakers[rank].notify()
        self._waiting.clear()
        self._unmatched.clear()


def _deliver(send: _Post, receive: _Post) -> None:
    if receive.data is None:
        receive.data = send.data
    elif receive.data.size == send.data.size:
        receive.data[:] = send.data
    else:
        raise MismatchError(
            f"rank {send.rank} sent {send.data.size} bytes where rank {receive.rank} expected "
            f"{receive.data.size}.\nEvery rank must make the same calls with the same arguments."
        )
    send.done = receive.done = True


class ThreadTransport:
    """One thread's view of a group of threads."""

    nobody = -1

    def __init__(self, board: Switchboard, members: Sequence[int], me: int) -> None:
        self._board, self._members, self._me = board, members, me
        self._name, self.wait_log = hash(tuple(members)), board.logs[me]
        self.rank, self.size, self.envelope = members.index(me), len(members), board.envelopes[me]

    def isend(self, data: Any, peer: int, tag: Hashable) -> _Post:
        return self._board.post(self._channel(self.rank, peer, tag), _Post(self._me, True, data))

    def irecv(self, into: Bytes | None, peer: int, tag: Hashable) -> _Post:
        return self._board.post(self._channel(peer, self.rank, tag), _Post(self._me, False, into))

    def wait(self, requests: list[_Post]) -> None:
        for request in requests:
            self._board.wait(request)

    def sendrecv(self, data: Any, receiver: int, into: Any, sender: int, tag: int, /) -> None:
        receives = [] if sender == self.nobody else [self.irecv(np.asarray(into), sender, tag)]
        sends = [] if receiver == self.nobody else [self.isend(np.asarray(data), receiver, tag)]
        self.wait(receives + sends)

    def detach(self, requests: list[_Post]) -> None:
        """No interrupt reaches a thread, so nothing is ever taken back."""

    def abandon(self) -> None:
        pass

    def allgather(self, data: Bytes, into: Bytes, counts: Sequence[int] | None) -> None:
        whole = self._through_first(data.tobytes(), "allgather", b"".join)
        _deliver(_Post(0, True, np.frombuffer(whole, np.uint8)), _Post(self._me, False, into))

    def alltoall(
        self, data: Bytes, into: Bytes, counts: tuple[Sequence[int], Sequence[int]] | None
    ) -> None:
        sent, received = counts or (None, None)
        self._swap(self._parts(data, sent), self._parts(into, received), "alltoall")

    def bcast(self, data: Bytes, root: int) -> None:
        if self.rank == root:
            self.wait(
                [self.isend(data, peer, "bcast") for peer in range(self.size) if peer != root]
            )
        else:
            self.wait([self.irecv(data, root, "bcast")])

    def reduce(
        self, data: NDArray[Any], into: NDArray[Any], ufunc: str, counts: Sequence[int] | None
    ) -> None:
        terms = np.empty((self.size, into.size), into.dtype)
        parts = [data] * self.size if counts is None else self._parts(data, counts)
        self._swap(parts, list(terms), ufunc)
        with np.errstate(all="ignore"):
            getattr(np, ufunc).reduce(terms, 0, into.dtype, into)

    def send_and_forget(self, data: Bytes, peer: int, tag: int) -> None:
        self.isend(data, peer, tag)

    def share(self, note: bytes, tag: int = 0) -> list[bytes]:
        return list(self._through_first(note, f"note {tag}", list))

    def receive_unless_alarmed(self, into: Bytes, peer: int, tag: int) -> bool:
        channel = self._channel(peer, self.rank, tag)
        post = _Post(self._me, False, into, heeds_alarm=True)
        self._board.wait(self._board.post(channel, post))
        self._board.withdraw(channel, post)
        return post.done

    def sound_alarm(self) -> None:
        self._board.sound_alarm()

    def clear_alarms(self) -> None:
        self.share(b"")
        self._board.alarmed = False
        self.share(b"")

    def split(self, members: Sequence[int] | None) -> ThreadTransport | None:
        self.share(b"")  # As under MPI, a rank that stays away stops the others.
        if members is None:
            return None
        return ThreadTransport(self._board, [self._members[rank] for rank in members], self._me)

    def neighbours(self) -> Mapping[int, int]:
        return {}

    def nodes(self) -> Sequence[int]:
        return [0] * self.size

    def takes_gpu_memory(self, asked: bool | None) -> bool:
        return False

    def free(self) -> None:
        """A group of threads holds nothing."""

    def _through_first(self, note: bytes, tag: str, join: Callable[[Any], Any]) -> Any:
        """So that hundreds of threads do not make a square of messages."""
        sent, shared = self.isend(note, 0, tag), self.irecv(None, 0, (tag, "all"))
        if self.rank == 0:
            notes = [self.irecv(None, peer, tag) for peer in range(self.size)]
            self.wait(notes)
            joined = join([each.data for each in notes])
            self.wait([self.isend(joined, peer, (tag, "all")) for peer in range(self.size)])
        self.wait([sent, shared])
        return shared.data

    def _channel(self, sender: int, receiver: int, tag: Hashable) -> Hashable:
        stamp = 0 if type(tag) is int and tag >= STEP_TAGS else self.envelope.stamp
        return self._name, sender, receiver, tag, stamp

    def _parts(self, buffer: Bytes, counts: Sequence[int] | None) -> list[Bytes]:
        ends = accumulate(counts or [buffer.size // self.size] * self.size, initial=0)
        return [buffer[start:stop] for start, stop in pairwise(ends)]

    def _swap(self, outgoing: list[Bytes], incoming: list[Bytes], tag: str) -> None:
        receives = [self.irecv(into, peer, tag) for peer, into in enumerate(incoming)]
        self.wait(receives + [self.isend(data, peer, tag) for peer, data in enumerate(outgoing)])
