"""mpishard on 2 ranks. It gets one form of each row: the NumPy of work.py, on arrays split by rows."""

from functools import partial

import numpy as np
import work
from mpi4py import MPI

import mpishard as ms

COMM = MPI.COMM_WORLD
MESH = ms.make_mesh((-1,), ("x",))
ROWS = ms.Sharding(MESH, "x")


def block_of(result):
    return (result.index, result.local) if isinstance(result, ms.ShardedArray) else (..., result)


def columns(x):
    x = ms.shard(x, ROWS)
    out = x.reshard(ms.Sharding(MESH, None, "x"))
    yield "reshard with out=", partial(x.reshard, out.sharding, out=out)


def jacobi(u, steps):
    @ms.jit
    def run(u):
        return ms.fori_loop(0, steps, lambda _, u: work.jacobi(u, 1), u)

    yield "jit and fori_loop", partial(run, ms.shard(u, ROWS))


def _on_rows(form, function, *arrays):
    yield form, partial(function, *(ms.shard(each, ROWS) for each in arrays))


chain = partial(_on_rows, "jit", ms.jit(work.chain))
softmax = partial(_on_rows, "jit", ms.jit(work.softmax))
standardise = partial(_on_rows, "jit", ms.jit(work.standardise))
matmul = partial(_on_rows, "eager", np.matmul)
rfftn = partial(_on_rows, "eager", np.fft.rfftn)
sort = partial(_on_rows, "eager", np.sort)
lookup = partial(_on_rows, "eager", work.lookup)
