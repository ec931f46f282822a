"""Calls on the fringes of NumPy's interface, which must work or fail as they do there."""

import pickle
from abc import ABC
from functools import singledispatch
from typing import Any

import numpy as np
import pytest
from scipy import stats
from support.differential import assert_matches, check, scattered
from support.versions import has_numpy

import mpishard as ms

simulated = pytest.mark.spmd(algorithms=[""], real=False)
V, M = np.array([3.0, 1, 2, 5, 4]), np.arange(15.0).reshape(5, 3)
DAYS = np.array(["2020-01-01", "2020-01-04"], "M8[D]")


def check_all(ranks, *cases):
    rng = np.random.default_rng(ranks)
    for function, *arrays in cases:
        check(rng, function, *arrays, rtol=1e-12)


@simulated
def test_plain_and_sharded_arrays_are_ndarrays(ranks):
    x = ms.shard(M)
    for each in (x, M):
        assert isinstance(each, ms.ndarray)
        assert issubclass(type(each), ms.ndarray)
        assert type(each) == ms.ndarray  # noqa: E721
        assert isinstance(each.view(ms.ndarray), ms.ndarray)
    assert not any(isinstance(each, ms.ndarray) for each in ([1], x.sum(), x.flat))
    assert_matches(x.view(np.int64, np.ndarray), M.view(np.int64))
    x.view(type=ms.ndarray)[0] = -1
    assert x[0, 0] == -1


def test_ndarray_is_still_numpys_class():
    class Own(ms.ndarray, ABC):
        def __new__(cls, length):
            return super().__new__(cls, length)

    assert type(ms.ndarray((2, 3), np.int8)) is np.ndarray
    assert type(Own(2)) is type(M.view(Own) + 1) is Own
    assert isinstance(Own(2), ms.ndarray)
    assert not isinstance(M, Own)
    assert isinstance(np.ma.array([1]), ms.ndarray | None)
    assert ms.ndarray[Any, np.dtype[np.float64]].__origin__ is ms.ndarray
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(M.view(ms.ndarray))), M)
    kind = singledispatch(lambda _: "other")
    kind.register(ms.ndarray, lambda _: "array")
    assert [kind(M), kind(1)] == ["array", "other"]


@pytest.mark.spmd(1, algorithms=[""])
def test_seed_seeds_numpy_too(ranks):
    ms.random.seed(42)
    assert stats.norm.rvs() == np.random.RandomState(42).standard_normal()
    for seed in (2**70, np.random.SeedSequence(1), [1, 2], None):
        draws = [ms.random.seed(seed) or stats.norm.rvs() for _ in range(2)]
        assert (draws[0] == draws[1]) == (seed is not None)


def test_ranks_without_a_seed_give_numpy_the_same(monkeypatch):
    seeds = []  # Simulated ranks share NumPy's generator, so its draws would tell nothing.
    monkeypatch.setattr(np.random, "seed", lambda seed: seeds.append(tuple(seed)))
    ms.simulate(ms.random.seed, 3)
    assert len(seeds) == 3
    assert len(set(seeds)) == 1


@simulated
@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_numpys_shuffle_loses_no_row(ranks):
    x = scattered(np.random.default_rng(ranks), M)
    for shuffle in (np.random.RandomState().shuffle, np.random.default_rng().shuffle):
        with pytest.raises(TypeError, match=r"ms\.random\.shuffle"):
            shuffle(x)
    assert_matches(x, M)
    x[0] = x[1]
    assert_matches(x, M[[1, 1, 2, 3, 4]])


@simulated
def test_apply_along_axis_takes_sequences_and_sharded_extras(ranks):
    check_all(
        ranks,
        (lambda x: np.apply_along_axis(lambda r: (r.min(), r.max()), 1, x), M),
        (lambda x: np.apply_along_axis(lambda r: (r, r), 0, x), M),
        (lambda x: np.apply_along_axis(lambda r: (), 0, x), M),
        (lambda x, w: np.apply_along_axis(np.dot, 0, x, w), M, V),
        (lambda x, w: np.apply_along_axis(np.average, 0, x, weights=w), M, V),
    )


@simulated
def test_an_empty_mask_fits_any_length(ranks):
    for shape in ((0,), (0, 3), (5, 0), (0, 2)):
        mask = np.zeros(shape, bool)
        check_all(
            ranks,
            (lambda x, m: x[m], M, mask),
            (lambda x: x[1:, mask], M),
            (lambda x, m: x.flat[m], M, mask),
            (lambda x, m: x.__setitem__(m, np.ones((1, 1))), M, mask),
            (lambda x, m: np.add.at(x, m, 1), M, mask),
        )


@simulated
def test_out_may_be_larger_where_numpy_broadcasts(ranks):
    cases = [
        (lambda x, out: np.percentile(x, 50, out=out), V, np.zeros(1)),
        (lambda x, out: np.percentile(x, 50, out=out, method="lower"), V, np.zeros(1)),
        (lambda x, out: np.nanquantile(x, 0.5, 0, out=out), M, np.zeros((2, 3), int)),
        (lambda x, out: np.median(x, out=out), V, np.zeros(1)),
        (lambda x, out: np.nanmedian(x, out=out), V, np.zeros(2)),
        (lambda x, out: np.isposinf(x, out=out), V, np.ones((2, 5), bool)),
        (lambda x, out: np.is_busday(x, out=out), DAYS, np.zeros((3, 2), bool)),
        (lambda x, out: np.outer(x, x, out=out), V, np.zeros((2, 5, 5))),
        (lambda x, out: np.matmul(x.T, x, out=out), M, np.zeros((2, 3, 3))),
        (lambda x, out: np.matmul(x[:1], M.T, out=out), M, np.zeros((5, 5))),
        (lambda x, out: np.einsum("ij->j", x[:, :1], out=out), M, np.zeros(3)),
        (lambda x, out: np.fft.fft(x[:1], out=out), M, np.zeros((2, 3), complex)),
        (lambda x, out: np.fft.fft(x[:, :1], out=out), M, np.zeros((5, 3), complex)),
        (lambda out: np.isneginf(V, out=out), np.ones(5, bool)),
        (lambda out: np.busday_offset(DAYS, 1, "forward", out=out), DAYS),
        (lambda out: np.trace(M, out=out), np.zeros(())),
    ]
    check_all(ranks, *cases)


@simulated
def test_labels_and_axes_may_be_sharded(ranks):
    x, s = ms.shard(M[:3]), ms.shard
    assert_matches(np.einsum(x, s([0, 0])), np.trace(M[:3]))
    assert_matches(np.einsum(M, s([0, 1]), s([1, 0])), M.T)
    assert np.einsum_path(x, s([0, 1]), x, s([1, 2]))[0] == ["einsum_path", (0, 1)]
    assert_matches(x.sum(s(0)), M[:3].sum(np.array(0)))
    assert np.partition(s(V), s([1]))[1] == 2
    assert_matches(np.is_busday(DAYS, holidays=s(DAYS)), np.zeros(2, bool))
    assert_matches(np.piecewise(s(V), s([V > 3, V < 2]), [1, 2]), np.array([0.0, 2, 0, 1, 1]))


@simulated
def test_arguments_are_refused_as_in_numpy(ranks):
    functions = [
        lambda x: np.clip(x, 2),
        lambda x: np.clip(x, a_max=2),
        lambda x: x.clip(a_min=2),
        lambda x: (x.clip(2), x.clip(max=2), x[x > 1].clip(4).sum()),
        lambda x: np.reshape(x, (True, -1)),
        lambda x: np.reshape(x, None),
        lambda x: np.tile(x, (True, 2)),
        lambda x: np.transpose(x, (True, False)),
        lambda x: np.unravel_index(x.astype(int), (True, 15)),
        lambda x: np.concatenate([x, x], False),
        lambda x: np.cumsum(x, 0.0),
        lambda x: np.argsort(x, True),
        lambda x: np.take(x, 0, True),
        lambda x: np.repeat(x, 2, True),
    ]
    if has_numpy("2.1.0"):
        functions += [lambda x: np.clip(x, 2, 3, min=0), lambda x: np.clip(x, min=2)]
        functions += [lambda x: np.astype(x, "f4", device=getattr(x, "mesh", x).device)]
        functions += [lambda x: np.astype(x, "f4", device="tape")]
    if has_numpy("2.4.0"):
        functions += [lambda x, n=n: np.array([x, x], ndmax=n, like=x) for n in (2, 3)]
    check_all(ranks, *((each, M) for each in functions))


@simulated
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_keep_their_meaning_or_are_refused(ranks):
    class WithUnits(np.ndarray):
        def __array_ufunc__(self, *arguments, **keywords):
            return "asked"

    x, m = ms.shard(M[:3]), np.matrix(M[:3])
    for call in (lambda: x * m, lambda: m * x, lambda: x + m, lambda: x @ m, lambda: x.dot(m)):
        with pytest.raises(ms.ShardingError, match=r"numpy\.matrix"):
            call()
    with pytest.raises(ms.ShardingError, match=r"numpy\.matrix"):
        np.concatenate([x, m])
    assert x * M[:3].view(WithUnits) == "asked"
    x *= m
    assert_matches(x, M[:3] ** 2)


@pytest.mark.spmd
@pytest.mark.host
def test_products_leave_the_range_as_numpys_do(ranks):
    rng, big, small = np.random.default_rng(ranks), 1e200, 1e-200
    lines = [[0, 0, big, big], [small, 1, big, big, -2], [big, big, 0, 0], [big, 1, small, small]]
    for line in map(np.array, [*lines, [1, 1, 1, big, big, 0], [small, small, big, big]]):
        for x in (ms.shard(line), scattered(rng, line)):
            with np.errstate(all="ignore"):
                for function in (np.prod, np.cumprod, np.nanprod, ms.jit(np.prod)):
                    wanted = (np.cumprod if function is np.cumprod else np.prod)(line)
                    assert_matches(function(x), wanted, 1e-12)
    table = np.array([[0, 0, 2], [1e30, 1e30, 3], [1e30, 1e30, 4]], "f4")
    for a in (table, table.astype("c8")):
        x = ms.shard(a)  # No block's overflow is reported, since NumPy meets none.
        assert_matches([x.prod(), x.prod(0), x.cumprod(0)], [a.prod(), a.prod(0), a.cumprod(0)])
    check_all(
        ranks,
        (lambda x: np.prod(x, 0, keepdims=True), table),
        (lambda x: np.prod(x[1:], 0, initial=0), table),
        (lambda x: np.prod(x, 0, where=x != 3), table),
    )
    target = ms.zeros(1)
    np.multiply.at(target, ms.zeros(24, int), ms.full(24, big))
    assert target[0] == 0


@simulated
def test_wide_margins_take_few_steps(ranks):
    odd = {"reflect_type": "odd"}
    for mode, options in (("reflect", {}), ("symmetric", {}), ("wrap", {}), ("reflect", odd)):
        check_all(
            ranks,
            (lambda x: np.pad(x, (70, 3), mode, **options), V),
            (lambda x: np.pad(x, [(2, 1), (40, 41)], mode, **options), M),
            (lambda x: np.pad(x, 20, mode, **options), M[:2, :1]),
        )
    check_all(ranks, (lambda x: np.pad(x, 77, "symmetric", **odd), V))
    for mode in ("reflect", "wrap"):  # An image at a time would be 200,000 copies to plan.
        assert_matches(np.pad(ms.shard(V[:4]), 300_000, mode), np.pad(V[:4], 300_000, mode))


@simulated
def test_bad_coordinates_raise_on_every_rank(ranks):
    for dims, mode in (((2, 0), "clip"), ((2, 0), "wrap"), ((2, 2), (2, 2))):
        with pytest.raises(ValueError, match=r"zero entries|invalid entry"):
            np.ravel_multi_index((ms.shard([5]), ms.shard([0])), dims, mode)
    assert_matches(np.tril(ms.ones((1, 1)), 10**30), np.ones((1, 1)))
