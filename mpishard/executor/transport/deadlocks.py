"""Waits for MPI's requests, and finds out when that can never end.

A rank that has waited for a while asks the peers of its open requests what they are doing. Only a
rank that waits too, or has finished, answers. If that peer has posted nothing that matches, the
first wait cannot end before the second does. Answers pass these facts on, and a circle of them, or
a chain to a finished rank, is a deadlock. No clock decides that, so a slow rank never causes one.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

from mpi4py import MPI

from mpishard.executor.sites import user_site
from mpishard.executor.transport.interface import Envelope, Request, parted_ways
from mpishard.executor.transport.watchdog import WaitLog

_FIRST_QUESTION_SECONDS, _LONGEST_PAUSE, _TICK = 0.2, 1.0, 0.01
_SPINS = range(16)
"""Polls between two offers of the core to another process."""

SEND, RECEIVE, COLLECTIVE = range(3)
Posting = tuple[Request, int, int, int]
"""A request, its kind, its peer on the channel, and its tag. A collective has its number instead."""


class Wait(NamedTuple):
    rank: int
    """In the job."""
    serial: int | None
    """None once the rank has finished."""
    text: str
    epoch: int = 0


class Channel(Envelope):
    """What a communicator shares with its subgroups, and a duplicate for the ranks' questions."""

    open: ClassVar[list[Channel]] = []

    def __init__(self, control: MPI.Intracomm, log: WaitLog) -> None:
        super().__init__()
        self.control, self.log, self.rank = control, log, control.rank
        self.epoch = 0
        """Part of each tag too. It rises when messages are given up, so that those match no more."""
        self.posted: list[Posting] = []
        self.detached: list[Posting] = []
        self.collectives: Counter[int] = Counter()
        """How many it has begun as the member after each peer; under `~peer`, as the one before."""
        self.asked: set[int] = set()
        self.verdict: tuple[int, Any] = (0, ())
        self._letters: list[Request] = []
        Channel.open.append(self)

    def await_(self, requests: list[Request], done: Callable[[], bool]) -> None:
        """Polls, since nothing could end a wait inside MPI: neither an answer nor Ctrl-C."""
        inquiry, due = None, time.monotonic() + _FIRST_QUESTION_SECONDS
        try:
            while True:
                for _ in _SPINS:
                    if done():
                        return
                os.sched_yield()
                if (now := time.monotonic()) > due:
                    inquiry, due = inquiry or _Inquiry(self, requests), now + _TICK
                    inquiry.advance(now)
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        postings, self.posted = [each for each in self.posted if each[0]], []
        self.epoch = max(self.epoch + bool(postings), self.verdict[0])
        receives = [request for request, kind, *_ in postings if kind == RECEIVE]
        for request in receives:
            request.Cancel()
        while not MPI.Request.Testall(receives):  # One that has begun must not land in later work.
            os.sched_yield()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(postings))  # MPI may still read their buffers.

    def tell(self, peer: int, *message: Any) -> None:
        self._letters = [each for each in self._letters if not each.Test()]
        self._letters.append(self.control.isend(message, peer))

    def serve(self, wait: Wait, inquiry: _Inquiry | None) -> None:
        """Answers the questions that have come, and takes in the answers."""
        while letter := self.control.improbe():
            match letter.recv():
                case "question", peer:
                    postings = (*self.posted, *self.detached)
                    open_ = [
                        each[1:] for each in postings if each[2] == peer and not each[0].Test()
                    ]
                    facts = wait, open_, self.collectives[peer], inquiry.causes if inquiry else {}
                    self.tell(peer, "answer", self.rank, facts)
                case "answer", peer, facts:
                    self.asked.discard(peer)
                    if inquiry and inquiry.channel is self:
                        inquiry.learn(peer, *facts)
                case "verdict", epoch, waits if epoch > self.verdict[0]:
                    self.verdict = epoch, waits

    def close(self) -> None:
        Channel.open.remove(self)
        with suppress(MPI.Exception):  # MPICH refuses while a question is under way.
            self.control.Free()


class _Inquiry:
    _serials = count()

    def __init__(self, channel: Channel, requests: list[Request]) -> None:
        self.channel, ours = channel, set(map(id, requests))
        self._postings = [x for x in (*channel.posted, *channel.detached) if id(x[0]) in ours]
        step = next((name for name, *_ in reversed(channel.log.open) if name), "a wait")
        text = f"{user_site()}: {channel.described(step)}"
        self._wait = Wait(MPI.COMM_WORLD.rank, next(self._serials), text, channel.epoch)
        self.causes: dict[Wait, set[Wait]] = {}
        """For each wait that is known, those that have to end before it can."""
        self._suspects: set[Wait] = set()
        self._pause, self._due = _TICK, 0.0

    def advance(self, now: float) -> None:
        channel = self.channel
        # Another thread may be at work on another communicator.
        alone = sum(not each.daemon for each in threading.enumerate()) == 1
        for each in Channel.open if alone else [channel]:
            each.serve(self._wait, self)
        if channel.verdict[0] > channel.epoch:
            raise parted_ways(channel.verdict[1])
        if now > self._due:
            self._due, self._pause = now + self._pause, min(1.5 * self._pause, _LONGEST_PAUSE)
            for request, _, peer, _ in self._postings:
                if peer not in channel.asked and not request.Test():
                    channel.asked.add(peer)
                    channel.tell(peer, "question", channel.rank)

    def learn(self, peer: int, wait: Wait, open_: Sequence[Any], begun: int, causes: Any) -> None:
        def is_unanswered(request: Request, kind: int, other: int, tag: int) -> bool:
            if other != peer or request.Test():
                return False
            return (
                begun < tag
                if kind == COLLECTIVE
                else (1 - kind, self.channel.rank, tag) not in open_
            )

        if not any(is_unanswered(*each) for each in self._postings):
            return
        if wait not in self._suspects:  # Once more, in case the answer has overtaken a message.
            self._suspects.add(wait)
            return
        self.causes.setdefault(self._wait, set()).add(wait)
        for each, earlier in causes.items():
            self.causes.setdefault(each, set()).update(earlier)
        waits = set(self.causes).union(*self.causes.values())
        if any(each.serial is None for each in waits) or _is_circular(self.causes):
            verdict = (
                max(each.epoch for each in waits) + 1,
                sorted({(w.rank, w.text) for w in waits}),
            )
            self.channel.verdict = verdict
            for other in set(range(self.channel.control.size)) - {self.channel.rank}:
                self.channel.tell(other, "verdict", *verdict)


def _is_circular(causes: dict[Wait, set[Wait]]) -> bool:
    try:
        TopologicalSorter(causes).prepare()
    except CycleError:
        return True
    return False


@cache
def linger() -> None:
    """At a rank's end, answers for it until the others have finished too, as MPI_Finalize waits."""
    finished = Wait(MPI.COMM_WORLD.rank, None, "finished")
    if not Channel.open:
        with suppress(MPI.Exception):  # Not every launcher keeps names.
            MPI.Publish_name(_farewell(finished.rank), finished.text)

    def serve_until(done: Callable[[], bool]) -> None:
        pause = 1e-4
        while not done():
            time.sleep(pause := min(1.2 * pause, _TICK))  # Leaves the core to those still at work.
            for each in Channel.open:
                each.serve(finished, None)

    # UCX complains of a message that nobody has received, so every question gets its answer.
    serve_until(lambda: not any(each.asked for each in Channel.open))
    serve_until(partial(MPI.Request.Testall, [each.control.Ibarrier() for each in Channel.open]))


def duplicated(comm: MPI.Intracomm) -> MPI.Intracomm:
    """Before there is a channel, a rank that has finished can say so only through the launcher."""
    (duplicate, request), due = comm.Idup(), time.monotonic() + _LONGEST_PAUSE
    while not request.Test():
        os.sched_yield()
        if time.monotonic() > due:
            due += _LONGEST_PAUSE
            (peer,) = comm.group.Translate_ranks(
                [(comm.rank + 1) % comm.size], MPI.COMM_WORLD.group
            )
            with suppress(MPI.Exception):
                text, mine = MPI.Lookup_name(_farewell(peer)), f"{user_site()}: its first call"
                raise parted_ways(sorted([(MPI.COMM_WORLD.rank, mine), (peer, text)]))
    return MPI.Intracomm(duplicate)


def _farewell(rank: int) -> str:
    job = "".join(os.environ.get(name, "") for name in ("PMIX_NAMESPACE", "SLURM_STEP_ID"))
    return f"mpishard-{crc32(job.encode())}-{rank}"
