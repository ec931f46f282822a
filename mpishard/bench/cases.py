"""Each case does one job three ways: with mpishard, with careful mpi4py, and as one local pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import mpishard as ms

COMM = MPI.COMM_WORLD


class Contest(NamedTuple):
    """A case, set up. All three reuse their results."""

    mpishard: Callable[[], object]
    plain: Callable[[], object]
    floor: Callable[[], object]
    results: tuple[NDArray[Any], NDArray[Any]]
    """Where mpishard and plain leave theirs."""
    cells: int
    """The cells of the job: those of the array, or of the faces of a halo."""


class Case(NamedTuple):
    title: str
    prepare: Callable[[int], Contest]
    side: int
    ndim: int

    def side_for(self, scale: float) -> int:
        """The side of an array with `scale` times the bytes, which the ranks split evenly."""
        return max(1, round(self.side * float(scale ** (1 / self.ndim)) / COMM.size)) * COMM.size


def rows_to_columns(n: int) -> Contest:
    rows, columns = _split(0), _split(1)
    x, out = _random((n, n), rows), _touched((n, n), columns)
    block, width = x.local, n // COMM.size
    packed, result = np.ones((COMM.size, width, width)), np.ones((n, width))

    def plain() -> None:
        packed[...] = block.reshape(width, COMM.size, width).transpose(1, 0, 2)
        COMM.Alltoall(packed, result)

    return Contest(
        lambda: x.reshard(columns, out=out),
        plain,
        lambda: np.copyto(packed.reshape(block.shape), block),
        (out.local, result),
        n * n,
    )


def gather_columns(n: int) -> Contest:
    everywhere = ms.Sharding(_split(0).mesh)
    x, out = _random((n, n), _split(1)), _touched((n, n), everywhere)
    block, result = x.local, np.ones((n, n))
    blocks = np.ones((COMM.size, *block.shape))

    def plain() -> None:
        COMM.Allgather(block, blocks)
        np.concatenate(blocks, axis=1, out=result)

    return Contest(
        lambda: x.reshard(everywhere, out=out),
        plain,
        lambda: np.copyto(blocks.reshape(n, n), result),
        (out.local, result),
        n * n,
    )


def gather_rows(n: int) -> Contest:
    everywhere = ms.Sharding(_split(0).mesh)
    x, out = _random((n, n), _split(0)), _touched((n, n), everywhere)
    block, result, spare = x.local, np.ones((n, n)), np.ones((n, n))
    return Contest(
        lambda: x.reshard(everywhere, out=out),
        lambda: COMM.Allgather(block, result),
        lambda: np.copyto(spare, result),
        (out.local, result),
        n * n,
    )


def periodic_halo(n: int) -> Contest:
    x = _random((n, n, n), _split(2, halo=(0, 0, 1)))
    padded, spare = x.padded.copy(), x.padded.copy()
    width = x.local.shape[2]
    low_ghost, low_edge, high_edge, high_ghost = (
        [padded, 1, MPI.DOUBLE.Create_subarray(padded.shape, (n, n, 1), (0, 0, k)).Commit()]
        for k in (0, 1, width, width + 1)
    )
    below, above = (COMM.rank - 1) % COMM.size, (COMM.rank + 1) % COMM.size

    def plain() -> None:
        COMM.Sendrecv(high_edge, above, 0, low_ghost, below, 0)
        COMM.Sendrecv(low_edge, below, 1, high_ghost, above, 1)

    def floor() -> None:
        spare[..., 0], spare[..., -1] = spare[..., -2], spare[..., 1]

    return Contest(
        lambda: x.update_halo("wrap"), plain, floor, (x.padded, padded), 2 * n * n * COMM.size
    )


def all_reduce(n: int, ndim: int = 2) -> Contest:
    shape = (n,) * ndim
    x, everywhere = _random(shape, _pending()), ms.Sharding(_pending().mesh)
    out, block, result, spare = _touched(shape, everywhere), x.local, np.ones(shape), np.ones(shape)
    return Contest(
        lambda: x.reshard(everywhere, out=out),
        lambda: COMM.Allreduce(block, result),
        lambda: np.copyto(spare, block),
        (out.local, result),
        x.size,
    )


def reduce_scatter(n: int) -> Contest:
    x, rows = _random((n, n), _pending()), _split(0)
    out, block, spare = _touched((n, n), rows), x.local, np.ones((n, n))
    result = np.ones_like(out.local)
    return Contest(
        lambda: x.reshard(rows, out=out),
        lambda: COMM.Reduce_scatter_block(block, result),
        lambda: np.copyto(spare, block),
        (out.local, result),
        n * n,
    )


def few_by_collective(n: int) -> Contest:
    mesh, block = _pending().mesh, np.random.default_rng(COMM.rank).random(n)
    ours, result, spare = (
        np.asarray(ms.collectives.all_reduce(block, mesh, "x")),
        np.ones(n),
        np.ones(n),
    )
    return Contest(
        lambda: ms.collectives.all_reduce(block, mesh, "x"),
        lambda: COMM.Allreduce(block, result),
        lambda: np.copyto(spare, block),
        (ours, result),
        n,
    )


CASES = {
    "transpose": Case("rows to columns", rows_to_columns, 4096, 2),
    "small-transpose": Case("rows to columns", rows_to_columns, 64, 2),
    "gather-1": Case("all-gather of dimension 1", gather_columns, 4096, 2),
    "gather-0": Case("all-gather of dimension 0", gather_rows, 4096, 2),
    "halo": Case("periodic halo on the last axis", periodic_halo, 256, 3),
    "all-reduce": Case("all-reduce", all_reduce, 2048, 2),
    "reduce-scatter": Case("reduce-scatter", reduce_scatter, 2048, 2),
    "few-reshard": Case("all-reduce by reshard", partial(all_reduce, ndim=1), 8, 1),
    "few-collective": Case("collectives.all_reduce", few_by_collective, 8, 1),
}


def _split(dim: int, **options: Any) -> ms.Sharding:
    return ms.Sharding(ms.make_mesh((-1,), ("x",)), *[None] * dim, "x", **options)


def _pending() -> ms.Sharding:
    return ms.Sharding(ms.make_mesh((-1,), ("x",)), partial="x")


def _touched(shape: tuple[int, ...], sharding: ms.Sharding) -> ms.ShardedArray:
    """An array whose pages exist already."""
    return ms.ones(shape, sharding=sharding)


def _random(shape: tuple[int, ...], sharding: ms.Sharding) -> ms.ShardedArray:
    x = ms.empty(shape, sharding=sharding)
    np.random.default_rng(COMM.rank).random(out=x.padded)
    return x
