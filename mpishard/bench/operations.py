"""Cases in plain NumPy on sharded host arrays, beside the mpi4py that does the same."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import mpishard as ms
from mpishard.bench.cases import Case, Contest
from mpishard.bench.rig import Call, Rig
from mpishard.bench.stencils import Rows, smooth
from mpishard.executor.memory.buffers import Array

_SAMPLES_PER_RANK = 1024


def small_sum(rig: Rig, n: int) -> Contest:
    a, b = rig.random((n, n), rig.split(0)), rig.random((n, n), rig.split(0))
    mine, other = a.local, b.local
    return _contest(rig, lambda: a + b, lambda: mine + other, lambda: mine + other)


def rfftn_in_slabs(rig: Rig, n: int) -> Contest:
    """Both sides take rows of planes, and leave the spectrum split along dimension 1."""
    fft = import_module("scipy.fft")
    ranks = rig.comm.size
    u, width, half = rig.random((n, n, n), rig.split(0)), n // ranks, n // 2 + 1
    block = u.local
    packed = np.ones((ranks, width, width, half), complex)
    received = np.ones((n, width, half), complex)
    all_to_all = rig.call(rig.comm.Alltoall, packed.view(float), received.view(float))

    def plain() -> Any:
        planes = fft.rfftn(block, axes=(1, 2))
        packed[...] = planes.reshape(width, ranks, width, half).transpose(1, 0, 2, 3)
        all_to_all()
        return fft.fft(received, axis=0, overwrite_x=True)

    return _contest(rig, lambda: np.fft.rfftn(u), plain, lambda: fft.rfftn(block))


def product_of_rows(rig: Rig, n: int) -> Contest:
    a, b = rig.random((n, n), rig.split(0)), rig.random((n, n), rig.split(0))
    rows, whole, result = a.local, np.ones((n, n)), np.ones(a.local.shape)
    multiply = partial(np.matmul, rows, whole, out=result)

    def plain() -> Array:
        rig.comm.Allgather(b.local, whole)
        return multiply()  # type: ignore[no-any-return]

    return _contest(rig, lambda: a @ b, plain, multiply)


def jacobi_step(rig: Rig, n: int) -> Contest:
    u, rows = rig.random((n, n), rig.split(0)), Rows(rig.comm)
    block, spare = rows.copy_of(u), np.ones(u.local.shape)

    def plain() -> None:
        rows.exchange(block)
        smooth(block)

    floor = partial(np.copyto, spare, rows.own(block))
    return Contest(rig, partial(smooth, u), plain, floor, (u.local, rows.own(block)), u.size)


def sort(rig: Rig, n: int) -> Contest:
    x, comm = rig.random((n,), rig.split(0)), rig.comm
    block, room = x.local, np.ones(2 * x.local.size + _SAMPLES_PER_RANK)
    ordered, samples = np.ones(block.size), np.ones((comm.size, _SAMPLES_PER_RANK))
    positions = np.arange(_SAMPLES_PER_RANK) * block.size // _SAMPLES_PER_RANK
    coming = np.ones(comm.size, int)

    def sort_locally() -> None:
        ordered[...] = block
        ordered.sort()

    def sample_sort() -> Array:
        sort_locally()
        comm.Allgather(ordered[positions], samples)
        splitters = np.sort(samples, None)[_SAMPLES_PER_RANK::_SAMPLES_PER_RANK]
        going = np.diff(ordered.searchsorted(splitters), prepend=0, append=ordered.size)
        comm.Alltoall(going, coming)
        share = room[: coming.sum()]
        comm.Alltoallv([ordered, going], [share, coming])
        share.sort()
        return share

    ours = ms.sort(x)
    theirs = ms.from_local(sample_sort(), rig.split(0)).reshard(ours.sharding)
    return Contest(
        rig, partial(ms.sort, x), sample_sort, sort_locally, (ours.local, theirs.local), n
    )


def _contest(rig: Rig, ours: Callable[[], Any], plain: Callable[[], Array], floor: Call) -> Contest:
    result = ours()
    return Contest(rig, ours, plain, floor, (result.local, plain().copy()), result.size)


OPERATIONS = {
    "add": Case("a + b", small_sum, 64, 2),
    "rfftn": Case("rfftn in slabs", rfftn_in_slabs, 256, 3),
    "matmul": Case("matmul, both in rows", product_of_rows, 2048, 2),
    "jacobi": Case("Jacobi step by slices", jacobi_step, 4096, 2),
    "sort": Case("sort", sort, 1 << 24, 1),
}
