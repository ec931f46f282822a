"""Writes all ranks' events as one file in Chrome's Trace Event Format, which Perfetto opens."""

import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.events import Event
from mpishard.executor.protocols.atomic import replacing
from mpishard.executor.transport.interface import Transport

_CLOCK_READINGS = 5
_PID = 1  # Ids start at 1, since viewers take 0 for the kernel's idle task.


def save_trace(path: str | os.PathLike[str], events: Sequence[Event], world: Communicator) -> None:
    """Called by all ranks. Rank 0 writes, and holds only one other rank's events at a time."""
    # A transport apart, so that no halo exchange under way can take these messages.
    world.announce("save")
    with world.wait_log.waiting("save"):
        transport = world.transport.split(range(world.size))
    assert transport is not None
    try:
        lag = _clock_lag(transport)
        origin = min(world.agree(lambda: events[0].start + lag if events else inf))
        track = _track(events, world.rank, origin - lag)
        tracks = _collected(track, world.agree(lambda: len(track)), transport)

        def write(draft: str) -> None:
            try:
                if world.rank == 0:
                    _write(draft, tracks)
            finally:
                deque(tracks, maxlen=0)  # Also after an error: the others are waiting to send.

        with replacing(os.fspath(path), world) as draft:
            world.agree(lambda: write(draft))
    finally:
        transport.free()


def _clock_lag(transport: Transport) -> float:
    """What to add to this rank's clock to get rank 0's."""
    reading = np.zeros(1)
    message = reading.view(np.uint8)
    if transport.rank == 0:
        for peer in range(1, transport.size):
            for _ in range(_CLOCK_READINGS):
                transport.wait([transport.irecv(message, peer, 0)])
                reading[0] = perf_counter()
                transport.wait([transport.isend(message, peer, 0)])
        return 0.0
    # Rank 0 reads its clock between question and answer, which bounds the lag on both sides.
    least, most = -inf, inf
    for _ in range(_CLOCK_READINGS):
        asked = perf_counter()
        transport.wait([transport.isend(message, 0, 0)])
        transport.wait([transport.irecv(message, 0, 0)])
        least, most = max(least, reading[0] - perf_counter()), min(most, reading[0] - asked)
    # The ranks of one node share a clock, and an estimate would only blur it.
    return 0.0 if least <= 0 <= most else float(least + most) / 2


def _track(events: Sequence[Event], rank: int, origin: float) -> bytes:
    """A rank's entries in the list of trace events, each after a comma."""
    where = {"pid": _PID, "tid": rank + 1}
    entries: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", **where, "args": {"name": f"rank {rank}"}},
        {"ph": "M", "name": "thread_sort_index", **where, "args": {"sort_index": rank}},
    ]
    entries += (
        {
            "ph": "X",
            "name": event.op,
            "cat": "mpishard",
            **where,
            "ts": round((event.start - origin) * 1e6, 3),
            "dur": round(event.seconds * 1e6, 3),
            "args": {"bytes_received": event.bytes_received, "site": event.site},
        }
        for event in events
    )
    return "".join(",\n" + json.dumps(entry) for entry in entries).encode()


def _collected(track: bytes, sizes: Sequence[int], transport: Transport) -> Iterator[bytes]:
    """On rank 0, each rank's track in turn. The others send theirs, and yield nothing."""
    go_ahead = np.zeros(1, np.uint8)  # Unasked, thousands of tracks would pile up in rank 0's MPI.
    if transport.rank:
        transport.wait([transport.irecv(go_ahead, 0, 0)])
        transport.wait([transport.isend(np.frombuffer(track, np.uint8), 0, 0)])
        return
    yield track
    for peer in range(1, transport.size):
        received = np.empty(sizes[peer], np.uint8)
        transport.sendrecv(go_ahead, peer, received, peer, 0)
        yield received.tobytes()


def _write(path: str, tracks: Iterable[bytes]) -> None:
    process = {"ph": "M", "name": "process_name", "pid": _PID, "args": {"name": "mpishard"}}
    with open(path, "wb") as file:
        file.write(b'{"traceEvents": [\n' + json.dumps(process).encode())
        file.writelines(tracks)
        file.write(b"\n]}\n")
        file.flush()
        os.fsync(file.fileno())
