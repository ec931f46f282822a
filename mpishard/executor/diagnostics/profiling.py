"""Records which steps a stretch of a program ran."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mpishard.errors import MismatchError
from mpishard.executor.client import client
from mpishard.executor.context import current
from mpishard.executor.deferral import run_deferred
from mpishard.executor.diagnostics.trace import save_trace
from mpishard.executor.events import Event
from mpishard.planner.units import counted, size_text, time_text

_MOST_LINES = 5


class Profile:
    """The steps that this rank ran within `with profile()`. Only `save` communicates."""

    events: list[Event]
    """In order; each has `op`, `bytes_received`, `seconds` and `site`."""

    def __init__(self, rank: int, rank_count: int) -> None:
        self._rank, self._rank_count = rank, rank_count
        self._save: Callable[[str], None]
        self.events = []

    @property
    def bytes_received(self) -> int:
        """From other ranks, in all."""
        return sum(event.bytes_received for event in self.events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all ranks' events as one JSON trace, for ui.perfetto.dev. Called by all ranks."""
        if current().rank_and_count != (self._rank, self._rank_count):
            raise MismatchError(
                f"this profile was recorded on rank {self._rank} of {self._rank_count}, and is "
                "being saved on other ranks.\n"
                "Let each rank save its own; in simulate, inside the simulated function."
            )
        self._save(os.fspath(path))

    def __repr__(self) -> str:
        seconds = sum(event.seconds for event in self.events)
        rows = [
            f"rank {self._rank}: {counted(len(self.events), 'step')}, "
            f"{size_text(self.bytes_received)} received, {time_text(seconds)}"
        ]
        lines = _by_line(self.events)
        rows += _ranking("most bytes", sorted(lines, key=lambda line: -line.bytes_received))
        rows += _ranking("longest waits", sorted(lines, key=lambda line: -line.seconds))
        return "\n".join(rows)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record this rank's steps: `with profile() as p: ...`, then `print(p)`. Profiles may nest."""
    recorded = Profile(*current().rank_and_count)
    recording = remote.recording if (remote := client()) else _recording
    run_deferred()
    with recording(recorded.events) as recorded._save:
        yield recorded
        run_deferred()


@contextmanager
def _recording(events: list[Event]) -> Iterator[Callable[[str], None]]:
    observers = current().observers
    observers.append(events.append)
    try:
        yield lambda path: save_trace(path, events, current().world)
    finally:
        # Bound methods are equal only on the very same list, so this spares other profiles.
        observers.remove(events.append)


class _Line(NamedTuple):
    """The totals of one line of the user's program."""

    name: str
    ops: str
    steps: int
    bytes_received: int
    seconds: float


def _by_line(events: Iterable[Event]) -> list[_Line]:
    sites: dict[str, list[Event]] = {}
    for event in events:
        sites.setdefault(event.site, []).append(event)
    clash = len(set(map(os.path.basename, sites))) < len(sites)
    return [
        _Line(
            site if clash else os.path.basename(site),
            ", ".join(dict.fromkeys(event.op for event in caused)),
            len(caused),
            sum(event.bytes_received for event in caused),
            sum(event.seconds for event in caused),
        )
        for site, caused in sites.items()
    ]


def _ranking(title: str, lines: list[_Line]) -> Iterator[str]:
    if not lines:
        return
    width = max(14, *(len(line.name) for line in lines))
    yield f"{title:<{width + 2}}{'received':>11}{'time':>10}{'steps':>8}"
    for line in lines[:_MOST_LINES]:
        yield (
            f"  {line.name:<{width}}{size_text(line.bytes_received):>11}"
            f"{time_text(line.seconds):>10}{line.steps:>8}  {line.ops}"
        )
    if len(lines) > _MOST_LINES:
        yield f"  and {counted(len(lines) - _MOST_LINES, 'more line')}"
