"""One process of a contestant. It sleeps on a socket until run.py asks it to prepare or time a row.

A contestant is a module with `COMM`, its ranks or None; `block_of(result)`, which gives this
process's part of a result and its index; and for each row that it can do, a generator of
(name, call) for the forms in which the row can be written.
"""

import os
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Client
from time import perf_counter

import numpy as np
from work import ROWS

ROUNDING = 1e-10  # Over the largest element. A single float32 step would be 1e-8 or more.
TRIALS = 3
SAMPLE_SECONDS = 0.05  # Short calls are repeated this long, so that waking up does not count.


class Worker:
    def __init__(self, contestant):
        self.contestant, self.call, self.repeats = contestant, None, 1

    def prepare(self, name, shape, expected_path):
        """Checks and tries each form of a row, and keeps the fastest. Gives the seconds of each."""
        row, trials, self.call = ROWS[name], {}, None
        forms = getattr(self.contestant, row.function.__name__, None)
        if forms is None:
            return trials
        for form, call in forms(*row.arguments(shape)):
            call()
            self._check(form, call(), np.load(expected_path, mmap_mode="r"))
            best = min(trials.values(), default=np.inf)
            trials[form] = self._seconds(call, 1)
            if trials[form] < 3 * best:
                again = (self._seconds(call, 1) for _ in range(TRIALS - 1))
                trials[form] = min(trials[form], *again)
            if trials[form] < best:
                self.call, self.repeats = call, max(1, round(SAMPLE_SECONDS / trials[form]))
        return trials

    def sample(self):
        return self._seconds(self.call, self.repeats)

    def _check(self, form, result, expected):
        index, block = self.contestant.block_of(result)
        block, expected = np.asarray(block), np.asarray(expected[index])
        if (block.shape, block.dtype) != (expected.shape, expected.dtype) or not (
            abs(block - expected).max() <= ROUNDING * abs(expected).max()
        ):
            raise AssertionError(f"the result of the form '{form}' is not NumPy's")

    def _seconds(self, call, repeats):
        """Of one call, on the slowest rank."""
        comm = self.contestant.COMM
        if comm:
            comm.Barrier()
        start = perf_counter()
        for _ in range(repeats):
            call()
        seconds = (perf_counter() - start) / repeats
        return max(comm.allgather(seconds)) if comm else seconds


def main(module, address):
    worker = Worker(import_module(module))
    if (comm := worker.contestant.COMM) and sys.platform == "linux":
        # Ranks that wake together may land on one core, where each spins while the other waits.
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[comm.rank]})
    with Client(address) as connection, suppress(EOFError):
        while True:
            request, *arguments = connection.recv()
            connection.send(getattr(worker, request)(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
