"""`--profile`: where each of the script's lines has spent its time, from samples of rank 0's stack."""

from __future__ import annotations

import linecache
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from traceback import walk_stack
from types import FrameType

from mpishard.executor.sites import replayed_site
from mpishard.numpy.origins import is_installed
from mpishard.planner.units import time_text

_PERIOD = 0.001
_MOST_LINES = 20
LOOPS, MESSAGES, GATHERS, ALONE = KINDS = ("loops", "messages", "gathers", "rank 0 alone")
_MARKS = {
    os.path.join("service", "elements.py"): GATHERS,
    os.path.join("executor", "runner.py"): MESSAGES,
    os.path.join("transport", "workers.py"): MESSAGES,
    os.path.join("consensus", "agreement.py"): MESSAGES,
    os.path.join("service", "session.py"): LOOPS,
}
"""The first of these files that is on the stack says what goes on."""


class Sampler:
    def __init__(self) -> None:
        self._seconds: dict[str, Counter[str]] = defaultdict(Counter)
        self._script, self._is_done = threading.get_ident(), False
        self._thread = threading.Thread(target=self._sample, name="mpishard profile", daemon=True)
        sys.setswitchinterval(_PERIOD)
        self._thread.start()

    def report(self) -> str:
        self._is_done = True
        self._thread.join()
        ranked = sorted(self._seconds.items(), key=lambda item: -item[1].total())
        rows = [
            (os.path.basename(site), times, _source(site)) for site, times in ranked[:_MOST_LINES]
        ]
        rows.append(("all lines", sum(self._seconds.values(), Counter()), ""))
        width = max(len(name) for name, *_ in rows)
        lines = ["line".ljust(width) + "".join(f"{kind:>14}" for kind in KINDS)]
        for name, times, source in rows:
            cells = "".join(
                f"{time_text(times[kind]) if times[kind] else '':>14}" for kind in KINDS
            )
            lines.append(f"{name:{width}}{cells}  {source:.60}".rstrip())
        return "\n".join(lines)

    def _sample(self) -> None:
        last = time.perf_counter()
        while not self._is_done:
            time.sleep(_PERIOD)
            site, kind = _occupation(sys._current_frames().get(self._script))
            earlier, last = last, time.perf_counter()
            if site:
                self._seconds[site][kind] += last - earlier  # type: ignore[assignment]


def _occupation(innermost: FrameType | None) -> tuple[str | None, str]:
    """Work that was put off counts for the line that asked for it."""
    site, files = None, set()
    for frame, line in walk_stack(innermost) if innermost else ():
        path = frame.f_code.co_filename
        if not (is_installed(path) or path.startswith("<")):
            site = site or f"{path}:{line}"
            break
        site = site or replayed_site(frame)
        files.add(os.sep.join(path.split(os.sep)[-2:]))
    return site, next((kind for file, kind in _MARKS.items() if file in files), ALONE)


def _source(site: str) -> str:
    path, _, line = site.rpartition(":")
    return linecache.getline(path, int(line)).strip() if line.isdigit() else ""
