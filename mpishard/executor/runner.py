"""Runs steps. Every one passes through `observed`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from threading import get_ident
from time import perf_counter
from typing import Protocol, TypeVar

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.pipelined import Posted
from mpishard.executor.communicator import Communicator
from mpishard.executor.events import Event
from mpishard.executor.memory.buffers import Buffers, Elements
from mpishard.executor.sites import user_site

A = TypeVar("A")
T = TypeVar("T")


shows_copies = ContextVar("mpishard.shows_copies", default=True)
"""Whether observers see the steps in which nothing travels. A program does not list those."""


class Observable(Protocol):
    op: str
    bytes_received: int
    communicator: Communicator


class Task:
    """A step's algorithm, tied to its blocks."""

    __slots__ = ("algorithm", "run", "stage")

    def __init__(
        self,
        algorithm: Algorithm,
        buffers: Buffers,
        source: Elements,
        target: Elements,
        own_scratch: bool = False,
    ) -> None:
        if algorithm.through_host:
            buffers = buffers.through_host()
        # Other steps may run while a posted one is under way, so it cannot share their scratch.
        get = buffers.allocate if own_scratch or isinstance(algorithm, Posted) else buffers.scratch
        self.algorithm = algorithm
        self.stage = algorithm.stage(source, target, buffers, get(algorithm.scratch_bytes))
        self.run = partial(observed, algorithm, algorithm.run, self.stage)

    @property
    def repeatable(self) -> bool:
        return self.algorithm.kept_rounds is not None


class Exchange:
    """A halo exchange under way. Made by `start_halo`."""

    def __init__(self, task: Task | None) -> None:
        """Without a task, it is over already."""
        self._task = task
        if task is None:
            return
        algorithm = task.algorithm
        assert isinstance(algorithm, Posted)
        self._finish = partial(algorithm.finish, algorithm.start(task.stage))
        # MPI writes to the scratch even if the user drops this object.
        algorithm.communicator.in_flight.add(self)

    def wait(self) -> None:
        """Return once the ghost cells are filled. Calling it again does nothing."""
        task = self._task
        if task is not None:
            observed(task.algorithm, self._finish, task.stage)
            task.algorithm.communicator.in_flight.remove(self)
            self._task = None


def observed(step: Observable, action: Callable[[A], T], argument: A) -> T:
    """`action(argument)`, under the watchdog, and with its time and line if anybody is looking."""
    communicator = step.communicator
    observers, wait_log = communicator.observers, communicator.wait_log
    wait_log.open.append((step.op, step.bytes_received, get_ident()))  # `waiting`, only faster.
    try:
        if not observers or (getattr(step, "is_copy", False) and not shows_copies.get()):
            return action(argument)
        start = perf_counter()
        result = action(argument)
    except (KeyboardInterrupt, SystemExit):
        communicator.transport.abandon()
        raise
    finally:
        wait_log.past.append(wait_log.open.pop())
    event = Event(step.op, step.bytes_received, perf_counter() - start, user_site(), start)
    for observe in observers:
        observe(event)
    return result


@contextmanager
def summarised(communicator: Communicator, *ops: str) -> Iterator[None]:
    """Observers see one event for each of `ops`, however many rounds the data calls for.

    The last also takes in the steps of any other name.
    """
    observers, start = communicator.observers, perf_counter()
    if not observers:
        yield
        return
    outer, events = observers[:], list[Event]()
    observers[:] = [events.append]
    try:
        yield
    finally:
        observers[:] = outer
    for op in ops:
        own = [each for each in events if (each.op if each.op in ops else ops[-1]) == op]
        received, seconds = sum(e.bytes_received for e in own), sum(e.seconds for e in own)
        for observe in outer:
            observe(Event(op, received, seconds, user_site(), start))
        start += seconds
