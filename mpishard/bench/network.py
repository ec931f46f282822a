"""Measures latency and bandwidth, by sending messages to and fro between two ranks."""

from __future__ import annotations

from statistics import median
from time import perf_counter, sleep
from typing import Any

import numpy as np
from mpi4py import MPI

from mpishard.bench.machine import Node

_SIZES = 8, 16 << 20  # The large one is beyond a core's cache, as blocks are.
_STOP, _AGAIN = 0, 1
_PROBE_SECONDS = 0.2
_LEAST_TRIPS = 5


def measure_network(comm: MPI.Intracomm, nodes: list[Node]) -> dict[str, Any] | None:
    """Seconds and bytes per second, under the names that `ms.Network` takes; None for one rank.

    Where the ranks have only one kind of link, its figures stand for both.
    """
    near = next((_link(comm, *node.ranks[:2]) for node in nodes if len(node.ranks) > 1), None)
    far = _link(comm, nodes[0].ranks[0], nodes[1].ranks[0]) if len(nodes) > 1 else near
    if far is None:
        return None
    return dict(
        zip(("latency", "bandwidth", "node_latency", "node_bandwidth"), far + (near or far))
    )


def _link(comm: MPI.Intracomm, first: int, second: int) -> tuple[float, float]:
    figures = None
    if comm.rank == first:
        latency, large = (_one_way(comm, second, size) for size in _SIZES)
        # On a busy machine the latency can come out as long as the large message.
        figures = latency, _SIZES[1] / max(large - latency, large / 2)
    elif comm.rank == second:
        for size in _SIZES:
            _echo(comm, first, size)
    done = comm.Ibarrier()
    while not done.Test():
        sleep(0.005)  # A rank that waits inside MPI spins, and could take a core from the pair.
    link: tuple[float, float] = comm.bcast(figures, first)
    return link


def _one_way(comm: MPI.Intracomm, peer: int, size: int) -> float:
    """Half the median round trip."""
    message = np.ones(size, np.uint8)
    trips: list[float] = []
    deadline = perf_counter() + _PROBE_SECONDS
    while (start := perf_counter()) < deadline or len(trips) < _LEAST_TRIPS:
        comm.Send(message, peer, _AGAIN)
        comm.Recv(message, peer)
        trips.append(perf_counter() - start)
    comm.Send(message[:0], peer, _STOP)
    return median(trips) / 2


def _echo(comm: MPI.Intracomm, peer: int, size: int) -> None:
    message, status = np.ones(size, np.uint8), MPI.Status()
    comm.Recv(message, peer, status=status)
    while status.tag == _AGAIN:
        comm.Send(message, peer)
        comm.Recv(message, peer, status=status)
