"""A controller on simulated ranks, and the comparison of a script's two runs."""

import queue
import sys
import threading
import warnings

import numpy as np

import mpishard as ms
from mpishard.executor.context import simulated
from mpishard.numpy.sizes import limit
from mpishard.service.controller import controlling, follow
from support import jobs

_boards = {}


class _Board:
    def __init__(self, size):
        self.to_rank = [queue.SimpleQueue() for _ in range(size)]
        self.from_rank = [queue.SimpleQueue() for _ in range(size)]
        self.flags, self.barrier = [False] * size, threading.Barrier(size, timeout=60)


class ThreadWorkers:
    """What `Workers` does over MPI."""

    def __init__(self, board, rank):
        self._board, self.rank = board, rank

    def announce(self, text, serve=None):
        if self.rank == 0:
            for inbox in self._board.to_rank[1:]:
                inbox.put((True, text))
            return text
        while not (notice := self._board.to_rank[self.rank].get(timeout=60))[0]:
            serve(notice[1])
        return notice[1]

    def tell(self, rank, notice):
        self._board.to_rank[rank].put((False, notice))

    def send(self, rank, data):
        (self._board.to_rank[rank] if rank else self._board.from_rank[self.rank]).put(data.copy())

    def receive(self, rank, data):
        inbox = self._board.from_rank[rank] if rank else self._board.to_rank[self.rank]
        data[...] = inbox.get(timeout=60)

    def share(self, buffers):
        for buffer in buffers:
            for rank in () if self.rank else range(1, len(self._board.flags)):
                self.send(rank, buffer)
            if self.rank:
                self.receive(0, buffer)

    def anybody(self, flag, patience=None):
        self._board.flags[self.rank] = flag
        self._board.barrier.wait()
        found = any(self._board.flags)
        self._board.barrier.wait()
        return found


def as_controller(script):
    """Within `simulate`: rank 0 calls the function, and the others follow it."""
    if ms.rank() == 0:
        _boards[threading.get_ident()] = _Board(ms.rank_count())
    workers = ThreadWorkers(_boards[ms.bcast(threading.get_ident())], ms.rank())
    usual = warnings.filters, warnings.showwarning
    ms.barrier()
    try:
        if ms.rank():
            return follow(workers)
        with controlling(workers) as remote:
            token = simulated.set(remote)
            try:
                return script()
            finally:
                simulated.reset(token)
    finally:
        ms.barrier()
        warnings.filters, warnings.showwarning = usual  # The ranks' threads share them.


def set_limit(monkeypatch, elements, highest=0):
    """As MPISHARD_MIN_ELEMENTS does, unless it may rise."""
    for name, value in {"elements": elements, "_highest": highest, "_loss": 0}.items():
        monkeypatch.setattr(limit, name, value)


def plain(found):
    if isinstance(found, list | tuple):
        return (list if isinstance(found, list) else tuple)(map(plain, found))
    return np.array(found) if isinstance(found, ms.ShardedArray | np.ndarray) else found


def unchanged(ranks, *words, least=None, flags=(), **options):
    settings = {} if least is None else {"MPISHARD_MIN_ELEMENTS": str(least)}
    command = jobs.BIN / "mpishard", "run", "-n", ranks, "--numpy", *flags, *words
    return jobs.run(*command, **settings, **options)


def with_python(*words, **options):
    return jobs.run(sys.executable, *words, **options)
