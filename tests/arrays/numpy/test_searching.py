import numpy as np
import pytest
from support import draw
from support.differential import check, peak, received

import mpishard as ms
from mpishard.arrays.numpy import searching
from mpishard.ops.order import searching as kernels

MIB = 1 << 20


@pytest.fixture
def small_is_large(monkeypatch):
    """So that short tables are searched in every way, and in several rounds."""
    monkeypatch.setattr(searching, "TRAVELS_UP_TO", 40)
    monkeypatch.setattr(kernels, "_LEAST_KEYS_PER_ROUND", 8)


@pytest.mark.spmd(algorithms=[""], real=False)
def test_lookups_equal_numpys(ranks, small_is_large):
    rng = np.random.default_rng(ranks)
    for _ in range(3 * draw.ROUNDS):
        dtype = draw.pick(rng, draw.DTYPES[:-2])
        table = draw.keys(rng, (draw.pick(rng, [0, 3, 9, 50, 50]),), dtype)
        keys = draw.keys(rng, draw.pick(rng, [(), (3,), (40,), (5, 7), (0, 2)]), dtype)
        side, flag = draw.pick(rng, ["left", "right"]), rng.random() < 0.5
        check(rng, lambda a, v: a.searchsorted(v, side), np.sort(table), keys)
        check(rng, lambda v, a: np.isin(v, a, invert=flag), keys, table)
    check(rng, lambda a, order: np.searchsorted(a, keys, side, order), table, np.argsort(table))


@pytest.mark.spmd(1, 3, 4, algorithms=[""], real=False)
def test_interp_and_digitize_equal_numpys(ranks, small_is_large):
    rng = np.random.default_rng(ranks)
    for _ in range(2 * draw.ROUNDS):
        points = np.sort(rng.integers(40, size=draw.pick(rng, [1, 4, 7, 30]))) * 0.3
        values = draw.keys(rng, points.shape, draw.pick(rng, ["f8", "i2", "c16"]))
        keys = draw.keys(
            rng, draw.pick(rng, [(), (40,), (5, 7)]), draw.pick(rng, ["f8", "f4", "i1"])
        )
        options = draw.pick(rng, [{}, {"left": -7, "right": np.nan}, {"period": -12.7}])
        if "period" in options:
            points = rng.normal(size=len(points)) * 20
        check(rng, lambda *arrays: np.interp(*arrays, **options), keys, points, values)
        right, step = rng.random() < 0.5, draw.pick(rng, [1, -1])
        check(rng, lambda x, bins: np.digitize(x, bins, right), keys, points[::step])


@pytest.mark.spmd(3, algorithms=[""])
def test_bad_tables_fail_on_all_ranks(ranks, small_is_large):
    rng = np.random.default_rng(0)
    a = np.arange(12.0)
    check(rng, lambda x: np.searchsorted(x, x, "middle"), a)
    check(rng, lambda x: np.searchsorted(x, 1), a.reshape(3, 4))
    check(rng, lambda x: np.searchsorted(x, 1, sorter=np.arange(12) + 12), a)
    check(rng, lambda x: np.digitize(x, [0, 2, 1]), a[:1])
    check(rng, lambda x: np.digitize(x, x % 5), a)
    check(rng, lambda x: np.interp(x, x, x[1:]), a)
    check(rng, lambda x: np.interp(x, x, x, period=0), a)
    check(rng, lambda x: np.interp(x[::-1] + 0.5, x, x * x), a)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_a_large_table_is_never_gathered(ranks):
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",)), "x")
    x, block = ms.shard(np.arange(2.0 * MIB), rows), 4 * MIB
    assert received(lambda: np.searchsorted(x[::1000], x)) < 0.01 * block
    assert received(lambda: (np.searchsorted(x, [5, 9e5]), np.isin([5, 0.5], x))) < 1000
    crowded = x * 1e-9  # All belong in the first block.
    assert peak(lambda: np.searchsorted(x, crowded)) < 2.5 * block
