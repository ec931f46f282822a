"""Notices a rank that waits for long, says where, and ends the job if the user has asked for that."""

from __future__ import annotations

import faulthandler
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from math import inf
from textwrap import indent
from threading import Thread, get_ident
from traceback import format_exception
from typing import Any, TypeAlias

from mpishard.executor.sites import user_site
from mpishard.launch.abort import RELAY_SECONDS, say
from mpishard.launch.library import launched_size
from mpishard.launch.settings import Patience
from mpishard.planner.units import size_text

Wait: TypeAlias = tuple[str | None, int, int]
"""A step's name, or None if it may take for ever; the bytes that it receives; and its thread."""

_REMEMBERED = 8
_START_SECONDS = 10
"""MPI is slow to start even if no rank is late."""


class WaitLog:
    """The steps in which a rank waits for others. No clock is read, since that would show."""

    __slots__ = ("open", "past")

    def __init__(self) -> None:
        self.open: list[Wait] = []
        self.past: deque[Wait] = deque(maxlen=_REMEMBERED)

    @contextmanager
    def waiting(self, name: str | None, remembered: bool = True) -> Iterator[None]:
        self.open.append((name, 0, get_ident()))
        try:
            yield
        finally:
            wait = self.open.pop()
            if remembered:
                self.past.append(wait)

    def idle(self) -> AbstractContextManager[None]:
        """Within this, the rank may wait for ever, as for a command."""
        return self.waiting(None, remembered=False)


@contextmanager
def watched_start(patience: Patience) -> Iterator[None]:
    """MPI_Init waits for all ranks without letting a Python thread run, so this timer is C's."""
    timed = patience.timeout < inf and "mpi4py.MPI" not in sys.modules and launched_size() > 1
    if timed:
        faulthandler.dump_traceback_later(patience.timeout + _START_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        if timed:
            faulthandler.cancel_dump_traceback_later()


def start_watchdog(wait_log: WaitLog, patience: Patience) -> None:
    """A thread, since Python's signal handlers do not run inside an MPI call."""
    Thread(target=_watch, args=(wait_log, patience), name="mpishard watchdog", daemon=True).start()


def _watch(wait_log: WaitLog, patience: Patience) -> None:
    tick = min(1.0, min(patience) / 8)
    watched, ticks = None, 0
    reported: set[str] = set()
    while True:
        time.sleep(tick)
        waits = wait_log.open[:]
        if not waits or any(name is None for name, _, _ in waits):
            continue
        # Counted, and not read off the clock, so that the time for which a job is suspended is free.
        watched, ticks = waits[0], ticks + 1 if waits[0] is watched else 0
        if ticks * tick < min(patience) or not (frame := sys._current_frames().get(watched[2])):
            continue
        place = f"{_text(watched)} at {user_site(frame)}"
        del frame  # It would keep the step's arrays alive.
        if ticks * tick >= patience.timeout:
            _give_up(_report(patience.timeout, place, wait_log, watched[2]), tick)
        elif place not in reported:
            reported.add(place)
            say(_report(patience.warning, place, wait_log, watched[2]))


def _give_up(report: str, tick: float) -> None:
    say(f"{report}  MPISHARD_TIMEOUT has run out, which ends the job.\n")
    time.sleep(tick + RELAY_SECONDS)  # Ranks that have waited as long get to say where.
    os._exit(1)  # MPI_Abort may not be called while another thread is inside MPI.


def _report(seconds: float, place: str, wait_log: WaitLog, thread: int) -> str:
    runs = ((text, len(list(same))) for text, same in groupby(map(_text, wait_log.past.copy())))
    steps = ", ".join(text + f" {count} times" * (count > 1) for text, count in runs)
    return (
        f"mpishard has waited {seconds:g} s in {place}\n"
        f"  Its last steps, oldest first: {steps or 'none'}.\n"
        f"  Another rank is slow, or waits in an MPI call of your own.\n{_unreported_error(thread)}"
    )


def _unreported_error(thread: int) -> str:
    """A rank that fails, and then waits in a `finally` or `except`, would never get to print why."""
    handled: Any = sys._current_exceptions().get(thread)
    error = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
    if error is None:
        return ""
    return "  It is still handling this:\n" + indent("".join(format_exception(error)), "    ")


def _text(wait: Wait) -> str:
    name, received, _ = wait
    return f"{name} ({size_text(received)})" if received else str(name)
