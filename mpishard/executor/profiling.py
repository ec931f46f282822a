"""Records which steps a stretch of a program ran."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mpishard.executor.context import current
from mpishard.executor.events import Event
from mpishard.planner.units import counted, size_text, time_text

_MOST_ROWS = 12


class Profile:
    """The steps that this rank ran within `with profile()`. Reading it never communicates."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.events: list[Event] = []
        """In order; each has `op`, `bytes_received`, `seconds` and `site`."""

    @property
    def bytes_received(self) -> int:
        """From other ranks, in all."""
        return sum(event.bytes_received for event in self.events)

    def __repr__(self) -> str:
        groups: dict[tuple[str, str], list[Event]] = {}
        for event in self.events:
            groups.setdefault((event.site, event.op), []).append(event)
        totals = sorted(
            (
                (
                    sum(e.seconds for e in events),
                    sum(e.bytes_received for e in events),
                    len(events),
                    *key,
                )
                for key, events in groups.items()
            ),
            reverse=True,
        )
        seconds = sum(event.seconds for event in self.events)
        lines = [
            f"rank {self._rank}: {counted(len(self.events), 'step')}, "
            f"{size_text(self.bytes_received)} received, {time_text(seconds)}"
        ]
        if totals:
            lines.append(f"  {'step':<16}{'calls':>6}{'received':>11}{'time':>10}  line")
        lines += [
            f"  {op:<16}{calls:>6}{size_text(size):>11}{time_text(time):>10}  {os.path.basename(site)}"
            for time, size, calls, site, op in totals[:_MOST_ROWS]
        ]
        return "\n".join(lines + ["  ..."] * (len(totals) > _MOST_ROWS))


@contextmanager
def profile() -> Iterator[Profile]:
    """Record this rank's steps: `with profile() as p: ...`, then `print(p)`. Profiles may nest."""
    context = current()
    recording = Profile(context.rank_and_count[0])
    observe = recording.events.append
    context.observers.append(observe)
    try:
        yield recording
    finally:
        context.observers.remove(observe)
