"""Dask's threaded scheduler, from persisted chunks to persisted chunks. dask.array has no sort."""

from functools import partial

import dask
import dask.array as da
import numba
import numpy as np
import scipy.fft
import work

COMM = None
CHUNK_COUNTS = 2, 8, 32

dask.config.set(scheduler="threads", num_workers=2)


def block_of(result):
    return ..., result.compute()


def _persisted(x, count):
    # Each chunk has memory of its own, as those that Dask has loaded or computed do.
    chunks = len(x) // count, *x.shape[1:]
    return da.from_array(x, chunks, name=False).map_blocks(np.copy).persist()


def _chunked(function, *arrays, counts=CHUNK_COUNTS):
    for count in counts:
        given = [_persisted(each, count) for each in arrays]
        yield f"chunks={count}", lambda given=given: function(*given).persist()


@numba.njit(nogil=True)
def _smooth(u, out):
    for i in range(1, u.shape[0] - 1):
        out[i, 0], out[i, -1] = u[i, 0], u[i, -1]
        for j in range(1, u.shape[1] - 1):
            out[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
    out[0], out[-1] = u[0], u[-1]


def _smoothed(u, steps):
    turns = np.empty_like(u), np.empty_like(u)
    for step in range(steps):
        _smooth(u, turns[step % 2])
        u = turns[step % 2]
    return u


def jacobi(u, steps):
    """As in Dask's example of stencils, Numba does each chunk. One deep overlap serves all steps."""
    for count in 1, *CHUNK_COUNTS:
        if count == 1 or steps <= len(u) // count:
            yield f"Numba, chunks={count}", _stepping(_persisted(u, count), steps)


def _stepping(u, steps):
    depth, meta = {0: steps if u.npartitions > 1 else 0}, np.empty((0, 0))

    def advance():
        nonlocal u
        u = u.map_overlap(_smoothed, depth, boundary="none", steps=steps, meta=meta).persist()
        return u

    return advance


def softmax(x):
    yield from _chunked(work.softmax, x)
    for form, call in _chunked(lambda rows: rows.map_blocks(work.softmax, meta=x[:0]), x):
        yield f"{form}, map_blocks", call


def matmul(a, b):
    yield from _chunked(da.matmul, a, b, counts=[2])
    rows, whole = _persisted(a, 2), _persisted(b, 1)
    yield "chunks=2, times a whole matrix", lambda: (rows @ whole).persist()


def _rfftn(x):
    """Dask transforms only along axes that are in one chunk."""
    planes = da.fft.fft_wrap(scipy.fft.rfftn)(x, axes=(1, 2))
    return da.fft.fft_wrap(scipy.fft.fft)(planes.rechunk((-1, x.chunksize[0], -1)), axis=0)


def lookup(x, indices):
    yield from _chunked(work.lookup, x, indices, counts=[2])
    whole, chunks = dask.delayed(x, name="table"), _persisted(indices, 2)
    take = partial(da.map_blocks, np.take, meta=x[:0])
    yield "chunks=2, map_blocks", lambda: take(whole, chunks).persist()


columns = partial(_chunked, lambda x: x.rechunk((-1, x.chunksize[0])), counts=[2])
chain = partial(_chunked, work.chain)
standardise = partial(_chunked, work.standardise)
rfftn = partial(_chunked, _rfftn, counts=[2, 8])
