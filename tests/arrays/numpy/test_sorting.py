from itertools import product

import numpy as np
import pytest
from support import draw
from support.device import seen
from support.differential import assert_matches, check, peak, received, scattered
from support.versions import needs_numpy

import mpishard as ms
from mpishard.ops.order import splitters

MIB = 1 << 20
simulated = pytest.mark.spmd(algorithms=[""], real=False)
on_four = pytest.mark.spmd(4, algorithms=[""], real=False)


def some_axis(rng, a):
    return draw.pick(rng, [None, -1, 0, 0, int(rng.integers(-a.ndim - 1, a.ndim + 1))])


def in_rows(a, **options):
    return ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",)), "x", **options))


@simulated
def test_sorts_equal_numpys(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(6 * draw.ROUNDS):
        a = draw.keys(rng, draw.lanes(rng))
        axis = some_axis(rng, a)
        check(rng, lambda x: np.sort(x, axis), a)
        check(rng, lambda x: x.argsort(axis, kind="stable"), a)
    check(rng, lambda x: x.sort(axis), a)
    check(rng, np.sort_complex, draw.keys(rng, (9,), draw.pick(rng, ["i1", "f4", "c8"])))


@needs_numpy("2.5.0")
@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize("dtype", [*draw.DTYPES, ">U2", ">M8[D]"], ids=str)
def test_descending_sorts_equal_numpys(ranks, dtype):
    rng = np.random.default_rng(0)
    for _ in range(2 * draw.ROUNDS):
        a = draw.keys(rng, draw.lanes(rng), dtype)
        axis = some_axis(rng, a)
        check(rng, lambda x: np.sort(x, axis, descending=True), a)
        check(rng, lambda x: x.argsort(axis, stable=True, descending=True), a)
    check(rng, lambda x: x.sort(0, descending=True), a)
    check(rng, lambda x: np.sort(x, kind="stable", descending=False), a)


@needs_numpy("2.6.0")
@pytest.mark.spmd(1, 3, algorithms=[""], real=False)
def test_descending_partitions_and_top_k(ranks):
    rng = np.random.default_rng(ranks)
    a = rng.permutation(69).reshape(23, 3) - 9.0
    a[4, 1] = np.nan
    check(rng, lambda x: np.partition(x, 5, 0, descending=True)[5], a)
    check(rng, lambda x: np.argpartition(x, [0, 22], 0, descending=True)[::22], a)
    check(rng, lambda x: x.partition(range(23), 0, descending=True), a)
    for k, axis, mode in product([-1, 0, 2, 23], [0, -1, None], ["largest", "smallest"]):
        check(rng, lambda x: np.top_k(x, k, axis=axis, mode=mode), a)
    check(rng, lambda x: np.top_k(x, 1, mode="middle"), a)


@pytest.mark.spmd(3, algorithms=[""])
def test_stable_sorts_keep_signed_zeros_and_records_in_order(ranks):
    rng = np.random.default_rng(0)
    a = rng.choice([0.0, -0.0, 1.0, np.nan], 50)
    check(rng, lambda x: np.signbit(np.sort(x, stable=True)), a)
    records = np.rec.fromarrays(rng.integers(3, size=(3, 20)), names="a,b,c").view("i8,i8,i8")
    check(rng, lambda x: (np.sort(x, order="f2"), np.argsort(x, 0, "stable", ["f1"])), records)
    for bad in [{"kind": "bogo"}, {"order": "f9"}, {"kind": "stable", "stable": True}]:
        check(rng, lambda x: np.sort(x, **bad), records)


@pytest.mark.spmd(1, 3, 4, algorithms=[""], real=False)
def test_partitions_and_lexsort(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(2 * draw.ROUNDS):
        shape = draw.pick(rng, [(23,), (17, 2), (7, 12)])
        a, b = (draw.keys(rng, shape, dtype) for dtype in ("f8", "i2"))
        check(rng, lambda x, y: np.lexsort((x, a > 1, y), axis=0), a, b)
        kth = int(rng.integers(-shape[0], shape[0]))

        def parts(x):
            return x[kth], np.sort(x[:kth], axis=0), np.sort(x[kth:], axis=0)

        x = scattered(rng, a)
        order = np.argpartition(x, kth, axis=0).gather()
        x.partition([0, kth], axis=0)
        for found in (x.gather(), np.take_along_axis(a, order, 0)):
            assert_matches(parts(found), parts(np.sort(a, axis=0)))
    check(rng, lambda x: np.partition(x, 99), a)
    check(rng, lambda x: np.partition(x, 1.0), a)


@pytest.mark.spmd(2, 3, algorithms=[""], real=False)
def test_long_lanes_are_cut_exactly_whatever_their_sample_suggests(ranks):
    rng = np.random.default_rng(ranks)
    n = ranks * splitters._LEAST_SAMPLED_KEYS + 5
    misleading = rng.random(n, "f4")
    misleading[: n // ranks : splitters._SAMPLE_STRIDE] = -1
    shuffled = np.where(rng.random(n) < 0.01, np.nan, rng.random(n))
    for a in (
        shuffled,
        misleading,
        np.arange(n, dtype="i4")[::-1],
        (shuffled < 0.001).astype("i4"),
    ):
        x = np.sort(in_rows(a))
        assert n // ranks <= x.local.size <= n // ranks + 1
        assert np.array_equal(seen(x.local), np.sort(a)[x.index], equal_nan=True)


@on_four
@pytest.mark.parametrize("shape", [(2 * MIB,), (MIB, 2)])
def test_a_sort_of_nearly_equal_keys_is_balanced_and_small(ranks, shape):
    x, block = ms.zeros(shape, sharding=in_rows(np.zeros(4)).sharding), 4 * MIB
    x[::1000] = -1
    for function in (np.sort, np.argsort):
        found = []
        assert peak(lambda: found.append(function(x, axis=0))) < 3.6 * block
        assert found.pop().local.nbytes == block
    assert received(lambda: np.sort(x, axis=0)) < 0.1 * block
    assert received(lambda: np.sort(x[:1000, None])) == 0
