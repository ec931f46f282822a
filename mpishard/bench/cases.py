"""Each case does one job three ways: with mpishard, with careful mpi4py, and as one local pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

import mpishard as ms
from mpishard.bench.rig import Call, Rig
from mpishard.bench.sizes import even_side
from mpishard.executor.memory.buffers import Array, to_host


class Contest(NamedTuple):
    """A case, set up."""

    rig: Rig
    mpishard: Call
    plain: Call
    floor: Call
    results: tuple[Array, Array]
    """Where mpishard and plain leave theirs, on the rig's device."""
    elements: int
    """The elements of the job: those of the array, or of the faces of a halo."""
    plan: Callable[[], ms.Schedule] | None = None
    """Gives the schedule of what mpishard moves, if that is a single one."""
    numba: Callable[[], Array] | None = None
    """The same job in hand-written Numba and mpi4py. It returns its result."""
    rounding: float = 1e-14
    """How far the results may differ, over the largest of them."""

    def agrees(self) -> bool:
        """Whether mpishard and plain, once both have run, left the same result on every rank."""
        ours, theirs = map(to_host, self.results)
        # Sums may be taken in another order, and their rounding grows with the number of terms.
        rounding = max(self.rounding, self.rig.comm.size * 2e-16) * abs(theirs).max(initial=0)
        return bool(self.rig.comm.allreduce(np.allclose(ours, theirs, 0, rounding), MPI.LAND))


class Case(NamedTuple):
    title: str
    build: Callable[[Rig, int], Contest]
    side: int
    ndim: int
    fixed: tuple[int, ...] = ()
    """The lengths of further dimensions, which do not grow."""

    def prepare(self, n: int, device: str = "cpu") -> Contest:
        """Set up on all ranks, for a side of `n`, which their number must divide."""
        return self.build(Rig(device), n)

    def side_for(self, scale: float) -> int:
        """The side of an array with `scale` times the bytes, which the ranks split evenly."""
        return even_side(self.side * scale ** (1 / self.ndim), MPI.COMM_WORLD.size)


def rows_to_columns(rig: Rig, n: int) -> Contest:
    xp, ranks = rig.xp, rig.comm.size
    x, out = rig.random((n, n), rig.split(0)), ms.ones((n, n), sharding=rig.split(1))
    block, width = x.local, n // ranks
    packed, result = xp.ones((ranks, width, width)), xp.ones((n, width))
    all_to_all = rig.call(rig.comm.Alltoall, packed, result)

    def plain() -> None:
        packed[...] = block.reshape(width, ranks, width).transpose(1, 0, 2)
        all_to_all()

    return _reshard(
        rig, x, out, plain, result, floor=lambda: xp.copyto(packed.reshape(block.shape), block)
    )


def gather_columns(rig: Rig, n: int) -> Contest:
    xp, ranks = rig.xp, rig.comm.size
    x, out = rig.random((n, n), rig.split(1)), ms.ones((n, n), sharding=rig.everywhere())
    result, blocks = xp.ones((n, n)), xp.ones((ranks, *x.local.shape))
    all_gather = rig.call(rig.comm.Allgather, x.local, blocks)

    def plain() -> None:
        all_gather()
        if rig.on_host:
            np.concatenate(blocks, axis=1, out=result)
        else:
            xp.copyto(result.reshape(n, ranks, n // ranks), blocks.transpose(1, 0, 2))

    return _reshard(
        rig, x, out, plain, result, floor=lambda: xp.copyto(blocks.reshape(n, n), result)
    )


def gather_rows(rig: Rig, n: int) -> Contest:
    xp = rig.xp
    x, out = rig.random((n, n), rig.split(0)), ms.ones((n, n), sharding=rig.everywhere())
    result, spare = xp.ones((n, n)), xp.ones((n, n))
    plain = rig.call(rig.comm.Allgather, x.local, result)
    return _reshard(rig, x, out, plain, result, floor=lambda: xp.copyto(spare, result))


def periodic_halo(rig: Rig, n: int) -> Contest:
    x = rig.random((n, n, n), rig.split(2, halo=(0, 0, 1)))
    padded, spare = x.padded.copy(), x.padded.copy()

    def floor() -> None:
        spare[..., 0], spare[..., -1] = spare[..., -2], spare[..., 1]

    return Contest(
        rig,
        lambda: x.update_halo("wrap"),
        (_faces_by_datatype if rig.on_host else _faces_by_packing)(rig, padded),
        floor,
        (x.padded, padded),
        2 * n * n * rig.comm.size,
        partial(_halo_plan, x),
    )


def halo_stencil(rig: Rig, n: int) -> Contest:
    """Both sides use the same kernel, so they differ only in the halo update."""
    xp, x = rig.xp, rig.random((n, n), rig.split(0, halo=1))
    padded = x.padded.copy()
    ours, result = xp.ones(x.local.shape), xp.ones(x.local.shape)
    up, down = rig.shift(1, padded[-2], padded[0]), rig.shift(-1, padded[1], padded[-1])

    def five_point(u: Array, mean: Array) -> None:
        xp.add(u[:-2, 1:-1], u[2:, 1:-1], out=mean)
        for term in (u[1:-1, :-2], u[1:-1, 1:-1], u[1:-1, 2:]):
            xp.add(mean, term, out=mean)
        xp.multiply(mean, 0.2, out=mean)

    def with_mpishard() -> None:
        x.update_halo("wrap")
        five_point(x.padded, ours)

    def plain() -> None:
        up()
        down()
        padded[:, 0], padded[:, -1] = padded[:, -2], padded[:, 1]
        five_point(padded, result)

    spare = xp.ones(x.local.shape)
    return Contest(
        rig,
        with_mpishard,
        plain,
        lambda: xp.copyto(spare, padded[1:-1, 1:-1]),
        (ours, result),
        n * n,
        partial(_halo_plan, x),
    )


def reduction(rig: Rig, n: int, ndim: int = 2, scatters: bool = False) -> Contest:
    xp, shape, target = rig.xp, (n,) * ndim, rig.split(0) if scatters else rig.everywhere()
    x, out = rig.random(shape, rig.pending()), ms.ones(shape, sharding=target)
    block, result, spare = x.local, xp.ones(out.local.shape), xp.ones(shape)
    mpi = rig.comm.Reduce_scatter_block if scatters else rig.comm.Allreduce
    plain = rig.call(mpi, block, result)
    return _reshard(rig, x, out, plain, result, floor=lambda: xp.copyto(spare, block))


def few_by_collective(rig: Rig, n: int) -> Contest:
    xp, mesh = rig.xp, rig.mesh
    block, result, spare = xp.empty(n), xp.ones(n), xp.ones(n)
    rig.randomise(block)
    return Contest(
        rig,
        lambda: ms.collectives.all_reduce(block, mesh, "x"),
        rig.call(rig.comm.Allreduce, block, result),
        lambda: xp.copyto(spare, block),
        (xp.asarray(ms.collectives.all_reduce(block, mesh, "x")), result),
        n,
        lambda: ms.plan((n,), float, rig.pending(), rig.everywhere()),
    )


CASES = {
    "transpose": Case("rows to columns", rows_to_columns, 4096, 2),
    "small-transpose": Case("rows to columns", rows_to_columns, 64, 2),
    "gather-1": Case("all-gather of dimension 1", gather_columns, 4096, 2),
    "gather-0": Case("all-gather of dimension 0", gather_rows, 4096, 2),
    "halo": Case("periodic halo on the last axis", periodic_halo, 256, 3),
    "stencil": Case("halo and 5-point stencil", halo_stencil, 4096, 2),
    "all-reduce": Case("all-reduce", reduction, 2048, 2),
    "reduce-scatter": Case("reduce-scatter", partial(reduction, scatters=True), 2048, 2),
    "few-reshard": Case("all-reduce by reshard", partial(reduction, ndim=1), 8, 1),
    "few-collective": Case("collectives.all_reduce", few_by_collective, 8, 1),
}


def _reshard(
    rig: Rig, x: ms.ShardedArray, out: ms.ShardedArray, plain: Call, result: Array, floor: Call
) -> Contest:
    """mpishard reshards `x` into `out`; `plain` leaves the same block in `result`."""
    target = out.sharding
    return Contest(
        rig,
        lambda: x.reshard(target, out=out),
        plain,
        floor,
        (out.local, result),
        x.size,
        lambda: ms.plan(x.shape, x.dtype, x.sharding, target),
    )


def _halo_plan(x: ms.ShardedArray) -> ms.Schedule:
    return ms.plan(x.shape, x.dtype, x.sharding, x.sharding, boundary="wrap")


def _faces_by_datatype(rig: Rig, padded: Array) -> Call:
    comm, below, above = rig.comm, rig.below, rig.above
    face, last = (*padded.shape[:2], 1), padded.shape[2] - 1
    low_ghost, low_edge, high_edge, high_ghost = (
        [padded, 1, MPI.DOUBLE.Create_subarray(padded.shape, face, (0, 0, k)).Commit()]
        for k in (0, 1, last - 1, last)
    )

    def plain() -> None:
        comm.Sendrecv(high_edge, above, 0, low_ghost, below, 0)
        comm.Sendrecv(low_edge, below, 1, high_ghost, above, 1)

    return plain


def _faces_by_packing(rig: Rig, padded: Array) -> Call:
    """Only the faces cross to the host, where a datatype would need the whole block."""
    edge, ghost = rig.xp.ones(padded.shape[:2]), rig.xp.ones(padded.shape[:2])
    up, down = rig.shift(1, edge, ghost), rig.shift(-1, edge, ghost)

    def plain() -> None:
        for shift, source, target in ((up, -2, 0), (down, 1, -1)):
            edge[...] = padded[..., source]
            shift()
            padded[..., target] = ghost

    return plain
