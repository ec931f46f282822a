"""Measures one case on the running ranks. As a script, prints the measurement as JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from mpi4py import MPI

import mpishard as ms
from mpishard.bench.cases import CASES, COMM, Case

_SAMPLE_SECONDS = (
    0.01  # Short calls are repeated for this long, so that the barrier does not count.
)
_CASE_SECONDS = 4.0
_LEAST_SAMPLES = 9


def measure(case: Case, scale: float = 1) -> dict[str, Any]:
    """Median seconds of the slowest rank for each contestant, timed round-robin."""
    side = case.side_for(scale)
    contest = case.prepare(side)
    extra = COMM.allreduce(_extra_memory(contest.mpishard), MPI.MAX)
    contest.plain()
    if not COMM.allreduce(np.allclose(*contest.results, rtol=1e-14, atol=0), MPI.LAND):
        raise AssertionError(f"{case.title}: mpishard and plain disagree")

    calls = {"mpishard": contest.mpishard, "plain": contest.plain, "floor": contest.floor}
    repeats = max(1, round(_SAMPLE_SECONDS / _seconds(contest.plain, 3)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    while (
        len(samples["plain"]) < _LEAST_SAMPLES
        or repeats * sum(map(sum, samples.values())) < _CASE_SECONDS
    ):
        for name in order:
            samples[name].append(_seconds(calls[name], repeats))
        order = [order[0], *order[:0:-1]]  # So that each follows each of the others as often.
    return {
        "title": case.title,
        "shape": [side] * case.ndim,
        "cells": contest.cells,
        "seconds": {name: median(times) for name, times in samples.items()},
        "extra_bytes": extra,
    }


def _seconds(call: Callable[[], object], repeats: int) -> float:
    COMM.Barrier()
    start = perf_counter()
    for _ in range(repeats):
        call()
    slowest: float = COMM.allreduce((perf_counter() - start) / repeats, MPI.MAX)
    return slowest


def _extra_memory(first_call: Callable[[], object]) -> int:
    """How far the process's resident memory rises during a call: MPI's own included. Linux only."""
    if sys.platform != "linux":
        first_call()
        return -1
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = _peak_bytes()
    first_call()
    return _peak_bytes() - before


def _peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


if __name__ == "__main__":
    ms.print(json.dumps(measure(CASES[sys.argv[1]], float(sys.argv[2]))))
