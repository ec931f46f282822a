"""Times the contestants of a case on the running ranks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from mpi4py import MPI

from mpishard.bench.cases import Contest
from mpishard.bench.rig import Call, Rig
from mpishard.bench.turns import in_turns

CASE_SECONDS = 4.0
_SAMPLE_SECONDS = 0.01  # Short calls are repeated this long, so that the barrier does not count.


def measure(contest: Contest, duration: float = CASE_SECONDS) -> dict[str, Any]:
    """The time of each contestant, once mpishard and plain are seen to agree."""
    extra = contest.rig.comm.allreduce(extra_memory(contest.mpishard), MPI.MAX)
    check(contest)
    calls = {"mpishard": contest.mpishard, "plain": contest.plain, "floor": contest.floor}
    if contest.numba:
        calls["numba"] = contest.numba
    return {
        "cells": contest.elements,
        "seconds": round_robin(contest.rig, calls, "plain", duration),
        "extra_bytes": extra,
    }


def check(contest: Contest) -> None:
    """Compares the result that mpishard has left with that of plain."""
    contest.plain()
    if not contest.agrees():
        raise AssertionError("mpishard and the hand-written version disagree")
    if (
        contest.numba
        and not contest._replace(results=(contest.numba(), contest.results[1])).agrees()
    ):
        raise AssertionError("the hand-written versions with and without Numba disagree")


def round_robin(
    rig: Rig, calls: Mapping[str, Call], pace: str, duration: float = CASE_SECONDS
) -> dict[str, float]:
    """Median seconds of the slowest rank for each call. The one named `pace` sets the repeats."""
    repeats = max(1, round(_SAMPLE_SECONDS / _seconds(rig, calls[pace], 3)))
    timers = {name: partial(_seconds, rig, call, repeats) for name, call in calls.items()}
    return in_turns(timers, duration / repeats)


def _seconds(rig: Rig, call: Call, repeats: int) -> float:
    rig.finish()
    rig.comm.Barrier()
    start = perf_counter()
    for _ in range(repeats):
        call()
    rig.finish()
    slowest: float = rig.comm.allreduce((perf_counter() - start) / repeats, MPI.MAX)
    return slowest


def extra_memory(first_call: Call) -> int:
    """How far the process's resident memory rises during a call, MPI's own included; else -1."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
        before = _peak_bytes()
    except (OSError, IndexError):  # Only Linux tells, and not in every container.
        first_call()
        return -1
    first_call()
    return _peak_bytes() - before


def _peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
