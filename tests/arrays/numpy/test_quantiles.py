import numpy as np
import pytest
from support import draw
from support.differential import check, peak, received
from support.versions import has_numpy, mixes_times_and_integers

import mpishard as ms

METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "midpoint",
    "nearest",
]
# Before 2.4, NumPy rounds a Python number q to the precision of the array.
NARROW = ["f4"] * has_numpy("2.4.0")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def some_axes(rng, a):
    several = tuple(rng.permutation(a.ndim)[: rng.integers(a.ndim + 1)].tolist())
    return draw.pick(rng, [None, 0, 0, -1, several or None])


@pytest.mark.spmd(algorithms=[""], real=False)
@mixes_times_and_integers  # NumPy's own nanmedian does.
def test_quantiles_equal_numpys_to_the_last_bit(ranks):
    rng = np.random.default_rng(ranks)
    for turn in range(5 * draw.ROUNDS):
        dtype = draw.pick(rng, ["f8", "f8", ">f8", "i4", "u1", "m8[s]", *NARROW])
        a = draw.keys(rng, draw.lanes(rng), dtype)
        if dtype in ("f4", ">f8"):  # With NaN, NumPy's dtype depends on the data.
            a[np.isnan(a)] = 1
        options = {"axis": some_axes(rng, a), "keepdims": rng.random() < 0.3}
        method = METHODS[(5 * ranks + turn) % len(METHODS)]
        q = draw.pick(rng, [rng.random(), 0.5, 1, rng.random(3), [0, 0.25, 0.5, 1]])
        median, quantile, percentile = draw.pick(
            rng,
            [
                (np.median, np.quantile, np.percentile),
                (np.nanmedian, np.nanquantile, np.nanpercentile),
            ],
        )
        check(rng, lambda x: median(x, **options), a)
        if turn % 2:
            check(rng, lambda x: quantile(x, q, method=method, **options), a)
        else:
            check(rng, lambda x: percentile(x, np.multiply(q, 100), method=method, **options), a)


@pytest.mark.spmd(2, 3, algorithms=[""], real=False)
def test_weighted_quantiles_equal_numpys(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(2 * draw.ROUNDS):
        shape, axis = draw.pick(rng, [((30,), None), ((20, 2), 0), ((4, 5), None), ((3, 4, 5), 1)])
        a = draw.keys(rng, shape, draw.pick(rng, ["f8", "i2"]))
        fits = shape if axis is None or rng.random() < 0.5 else shape[axis]
        weights = rng.integers(draw.pick(rng, [0, 0, 0, -1]), 4, fits)
        if not has_numpy("2.4.0"):  # Before, it may pick an element that has no weight.
            weights += weights == 0
        q = draw.pick(rng, [0.5, [0, 0.3, 1]])
        function = draw.pick(rng, [np.quantile, np.nanquantile]) if fits == shape else np.quantile
        check(rng, lambda x, w: function(x, q, axis, method=METHODS[0], weights=w)[()], a, weights)


@pytest.mark.spmd(2, algorithms=[""])
def test_quantiles_take_out_and_sharded_levels_and_fail_on_all_ranks(ranks):
    rng = np.random.default_rng(0)
    a = draw.keys(rng, (40, 3), "f8")
    check(rng, lambda x, q, out: np.quantile(x, q, 0, out), a, [0.1, 0.7], np.zeros((2, 3)))
    check(rng, np.quantile, a, [0.1, 1.5])
    check(rng, lambda x: np.quantile(x, 0.5, method="guess"), a)
    check(rng, lambda x: np.percentile(x, 50), a.astype(complex))
    for dtype in ("?", "f2", "c8"):
        check(rng, np.median, draw.keys(rng, (30,), dtype))
    check(rng, np.median, [1e308] * 3)
    check(rng, np.nanmedian, [np.nan] * 3)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_a_lane_of_nan_warns(ranks):
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        np.nanmedian(ms.shard(np.array([[1, np.nan]] * 2), ms.Sharding(ms.make_mesh(1, "x"))), 0)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_a_median_moves_almost_nothing(ranks):
    a = np.random.default_rng(0).permutation(1024)[:, None] * 2048.0 + np.arange(2048)
    x = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x"))
    found = []
    assert received(lambda: found.append(np.median(x))) < 0.02 * a.nbytes
    assert found == [(a.size - 1) / 2]
    assert peak(lambda: np.quantile(x, 0.9)) < 1.5 * x.local.nbytes
