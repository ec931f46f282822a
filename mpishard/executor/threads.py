"""The threads among which a rank shares out its compiled loops."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import TypeVar

from mpishard.executor.communicator import Communicator
from mpishard.launch.launcher import usable_cores
from mpishard.launch.library import launched_size

T = TypeVar("T")


def thread_count(communicator: Communicator) -> int:
    """OMP_NUM_THREADS; or else the rank's share of its node, within the cores that it is bound to."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    nodes, cores = communicator.nodes, len(usable_cores())
    # A communicator may have only some of the job's ranks.
    neighbours = nodes.count(nodes[communicator.rank]) * max(1, launched_size() // len(nodes))
    return max(1, min(cores, max(cores, _cores_of_launcher()) // neighbours))


def in_threads(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The first runs here. No thread outlives the call, so none is missing after a fork."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    found: list[T] = []
    others = [
        Thread(target=lambda job: found.append(job()), args=[x], daemon=True) for x in jobs[1:]
    ]
    for each in others:
        each.start()
    try:
        found.append(jobs[0]())
    finally:
        for each in others:
            each.join()
    return found


def _cores_of_launcher() -> int:
    """More than the rank's own, if it has been bound to some of them."""
    with suppress(AttributeError, OSError):  # Only Linux tells.
        return len(os.sched_getaffinity(os.getppid()))
    return 0
