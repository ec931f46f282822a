"""Each primitive writes, aliases and returns just what it says of itself.

The passes trust those. So a new primitive fails here until a call below makes it run.
"""

import copy
import signal

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.audit import audit
from support.differential import assert_matches

import mpishard as ms
from mpishard import lax
from mpishard.arrays.linalg import large
from mpishard.arrays.numpy import searching
from mpishard.graph.runtime.cache import CachedFunction
from mpishard.numpy.random.drawing import on_ranks
from mpishard.ops.comm.constants import move_constants_p
from mpishard.ops.core import bind
from mpishard.ops.core.primitive import PRIMITIVES
from mpishard.ops.loops.sweeps.fused import fused_p
from mpishard.ops.reduce.terms import combine_p, termwise_p
from mpishard.storage.checkpoints.primitives import discard_p


def written(x):
    own, index = x.copy(), np.arange(24, like=x) % 3
    own[x > 3] = 0
    own[index, 1] = x[:, 0]
    np.add.at(total := np.zeros(3, like=x), index, x[:, 0])
    return own, total, x.reshard(x.sharding, out=np.empty_like(x))


def halos(x):
    wide = x.reshard(ms.Sharding(x.mesh, "x", halo=1))
    wide.update_halo("wrap")
    wide.start_halo("edge").wait()
    wide.accumulate_halo("wrap")
    return wide, copy.copy(wide)


def lookups(x):
    keys, table = x[:, 0], np.sort(x[:, 1])
    return np.searchsorted(table, keys), np.isin(keys, table), np.interp(keys, table, table)


def windows(x):
    pooled = lax.reduce_window(x, 0, np.add, (2, 2), (2, 2), "VALID")
    return (
        lax.select_and_scatter(x, np.greater_equal, (2, 2), (2, 2), "VALID", pooled, 0, np.add),
        lax.conv_general_dilated(x[None, None], np.ones((1, 1, 2, 2)), (1, 1), "SAME"),
        lax.pad(x, 0, [(1, 1, 1), (0, 0, 0)]),
        sliding_window_view(x, 2, 0),
        sliding_window_view(x, 2, 1),
        np.convolve(x[:, 0], [1, 2]),
    )


def in_panels(x):
    gram = x.T @ x
    return (
        *(large.factorised(name, gram) for name in ("cholesky", "inv", "det", "qr", "svd")),
        *(large.factorised(name, gram, UPLO="L") for name in ("eigh", "eigvalsh")),
        large.factorised("svd", x, compute_uv=False),
        large.solve(gram, x[:4]),
    )


def checkpoints(path, x):
    kept = ms.Checkpoints(path)
    kept.save(0, x), kept.restore()
    bind(discard_p, ranks=x.sharding, path=str(path), draft=str(path / "none"), together=True)
    signal.raise_signal(signal.SIGUSR1)
    while not kept.requested():
        pass


STATIC = [
    *(written, halos, lookups, windows, in_panels),
    lambda x: (x.T, (x * 1j).imag, x.view("i8"), x.view("f8,f8")["f0"], x.ravel(), x.T.flatten()),
    lambda x: x.T.reshape(2, 2, 24).transpose(1, 0, 2).ravel(),
    lambda x: (np.broadcast_to(x, (2, 24, 4)), np.pad(x, 1), np.roll(x, 1, 0), np.tril(x)),
    lambda x: (ms.zeros(4), ms.full(4, 2), ms.arange(5), ms.eye(4), np.vander(x[0]), ms.shard([1])),
    lambda x: (x.sum(), x.argmax(0), x.cumsum(0), x.cumsum(1), np.add.reduceat(x, [0, 5])),
    lambda x: (x.prod(0), x.cumprod(0)),
    lambda x: (x.mean(1, where=x > 0), x.T @ x, np.linalg.qr(x)[0], np.linalg.inv(x[:4])),
    lambda x: (np.linalg.solve(x[:4], x[0]), np.polyfit(x[:, 0], x[:, 1], 1), np.allclose(x, x)),
    lambda x: (np.sort(x, 0), np.argsort(x, 0), np.median(x), np.digitize(x, [1, 2])),
    lambda x: (np.fft.fft2(x), np.fft.fft(ms.arange(65537.0))[:9]),
    lambda x: (np.histogram(x)[0], np.histogram2d(x[:, 0], x[:, 1])[0], np.choose(x > 3, [x, -x])),
    lambda x: np.ravel_multi_index(np.unravel_index(x.argmin(0), (6, 4)), (6, 4)),
    lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (x.argmax(), 0), (2, 2)), (1, 1)),
    lambda x: (lax.bitcast_convert_type(x, "u4"), ms.random.default_rng(0).normal(x)),
    lambda x: (np.repeat(x, np.arange(24) % 3, 0), x[np.arange(24) % 3 > 0]),
    lambda x: ms.shard_map(lambda block: np.negative(block, out=block), None, x.sharding)(x),
    lambda x: np.apply_along_axis(lambda line: line[:2] > 3, 1, x),
]
DYNAMIC = [
    lambda x: x.copy().__setitem__(x > 3, x[x > 3]),
    lambda x: (np.nonzero(x), np.unique(x, axis=0), np.unique(x, return_index=True), x.gather()),
    lambda x: (np.bincount(x[:, 0] > 3), ms.random.default_rng().random(), np.unique(x.T)),
    lambda x: x[:, 0] @ ms.sparse.csr_array(x),
]
ELEMENTS = np.random.default_rng(0).random((24, 4)) * 9


def test_every_primitive_does_what_is_said_of_it(monkeypatch, tmp_path):
    def run_all():
        x = ms.shard(ELEMENTS, ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))
        for function in STATIC + DYNAMIC:
            function(x)
        for name in ("uniform", "normal"):
            on_ranks(np.random.default_rng(0), name, (24,), {})
        ms.save(tmp_path / "x.npy", x)
        ms.load(tmp_path / "x.npy")
        checkpoints(tmp_path / "run", x)
        ms.file_info(tmp_path / "x.npy")
        ms.save(tmp_path / "x.nc", x)
        ms.save(tmp_path / "y.nc", ms.load_dataset(tmp_path / "x.nc"))
        ms.barrier()
        monkeypatch.setattr(searching, "TRAVELS_UP_TO", 0)
        ms.barrier()
        lookups(x)

    seen = audit(monkeypatch)
    ms.simulate(run_all, ranks=2)
    # Those of graph/ say in their parameters what they do, and have their own tests.
    unseen = (each for name, each in PRIMITIVES.items() if name not in seen)
    assert [each.name for each in unseen if not is_the_compilers(each)] == []


OF_PASSES = fused_p, combine_p, termwise_p, move_constants_p


def is_the_compilers(primitive):
    source = (primitive.kernel or primitive.planner).__module__
    return source.startswith("mpishard.graph.") or primitive in OF_PASSES


def gathered(found):
    if isinstance(found, tuple):
        return tuple(map(gathered, found))
    return found.gather() if isinstance(found, ms.ShardedArray) else found


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("function", STATIC)
def test_every_primitive_with_a_static_shape_works_under_jit(function):
    x = ms.shard(ELEMENTS, ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))
    assert_matches(ms.jit(function)(x), gathered(function(x)), rtol=1e-12)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_reshape_that_copies_comes_after_the_write_before_it():
    def function(x):
        x += 1
        return x.T.flatten()

    x = ms.shard(ELEMENTS.reshape(2, 3, 16), ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))
    assert_matches(ms.jit(function)(x), function(ELEMENTS.reshape(2, 3, 16).copy()))


DECIDED_BY_DATA = [
    lambda x: (np.sort(x[:, 0]), np.argsort(x[:, 1]), np.quantile(x[:, 0], 0.3), np.sort(x, None)),
    lambda x: (x[x.argmax(0)], x[3, 2].item()),
]


@pytest.mark.spmd(1, 3, 4, algorithms=[""], real=False)
@pytest.mark.parametrize("function", STATIC + DECIDED_BY_DATA)
def test_the_profile_shows_what_lower_lists(function, monkeypatch):
    monkeypatch.setattr(searching, "TRAVELS_UP_TO", 0)
    x = ms.shard(ELEMENTS, ms.Sharding(ms.make_mesh((-1, -1), ("x", "y")), "x", "y"))
    compiled = ms.jit(function)
    listed = [step.op for step in compiled.lower(x).collectives]
    with ms.profile() as profile:
        CachedFunction(function)(x)  # The traced program, also where jit would record.
    assert [event.op for event in profile.events] == listed


@pytest.mark.spmd(3)
def test_a_long_sort_is_two_steps_with_all_of_its_bytes():
    x = ms.shard(np.arange(3000.0)[::-1])
    with ms.profile() as profile:
        np.sort(x)
    search, exchange = profile.events
    assert (search.op, exchange.op) == ("all_reduce", "exchange")
    assert search.bytes_received > 0
    assert exchange.bytes_received == (0 if ms.rank() == 1 else 8000)
