"""Each primitive writes, aliases and returns just what `effects` and its rule say.

The passes trust those. So a new primitive fails here until a call below makes it run.
"""

import signal

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.audit import audit
from support.differential import assert_matches

import mpishard as ms
from mpishard import lax
from mpishard.arrays.numpy import searching
from mpishard.ops.core.bind import PRIMITIVES, bind
from mpishard.storage.checkpoints.primitives import discard_p


def written(x):
    copy, index = x.copy(), np.arange(24, like=x) % 3
    copy[x > 3] = 0
    copy[index, 1] = x[:, 0]
    np.add.at(total := np.zeros(3, like=x), index, x[:, 0])
    return copy, total, x.reshard(x.sharding, out=np.empty_like(x))


def halos(x):
    wide = x.reshard(ms.Sharding(x.mesh, "x", halo=1))
    wide.update_halo("wrap")
    wide.start_halo("edge").wait()
    wide.accumulate_halo("wrap")
    return wide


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


def checkpoints(path, x):
    kept = ms.Checkpoints(path)
    kept.save(0, x), kept.restore()
    bind(discard_p, draft=str(path / "none"))
    signal.raise_signal(signal.SIGUSR1)
    while not kept.requested():
        pass


STATIC = [
    *(written, halos, lookups, windows),
    lambda x: (x.T, (x * 1j).imag, x.view("i8"), x.view("f8,f8")["f0"], x.ravel(), x.T.flatten()),
    lambda x: x.T.reshape(2, 2, 24).transpose(1, 0, 2).ravel(),
    lambda x: (np.broadcast_to(x, (2, 24, 4)), np.pad(x, 1), np.roll(x, 1, 0), np.tril(x)),
    lambda x: (ms.zeros(4), ms.full(4, 2), ms.arange(5), ms.eye(4), np.vander(x[0]), ms.shard([1])),
    lambda x: (x.sum(), x.argmax(0), x.cumsum(0), x.cumsum(1), np.add.reduceat(x, [0, 5])),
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
]
ELEMENTS = np.random.default_rng(0).random((24, 4)) * 9


def test_every_primitive_does_what_is_said_of_it(monkeypatch, tmp_path):
    def run_all():
        x = ms.shard(ELEMENTS, ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))
        for function in STATIC + DYNAMIC:
            function(x)
        ms.save(tmp_path / "x.npy", x)
        ms.load(tmp_path / "x.npy")
        checkpoints(tmp_path / "run", x)
        ms.file_info(tmp_path / "x.npy")
        ms.barrier()
        monkeypatch.setattr(searching, "TRAVELS_UP_TO", 0)
        ms.barrier()
        lookups(x)

    seen = audit(monkeypatch)
    ms.simulate(run_all, ranks=2)
    # Those of graph/ say in their parameters what they do, and have their own tests.
    unseen = (each for name, each in PRIMITIVES.items() if name not in seen)
    assert [each.name for each in unseen if not is_the_compilers(each)] == []


def is_the_compilers(primitive):
    parts = type(primitive), primitive.kernel, getattr(primitive, "plan", primitive.rule)
    return any(each.__module__.startswith("mpishard.graph.") for each in parts)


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
