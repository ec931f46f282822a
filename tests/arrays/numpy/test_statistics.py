import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received

import mpishard as ms

simulated = pytest.mark.spmd(algorithms=[""], real=False)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def data(rng, shape, dtypes=("i1", "u2", "i8", "f4", "f8")):
    """Tenths often fall on the edges of bins."""
    dtype = np.dtype(draw.pick(rng, dtypes))
    a = rng.integers(0, 40, shape) / (10 if dtype.kind in "fc" else 1)
    return np.asarray(a + 1j * rng.random(shape) if dtype.kind == "c" else a).astype(dtype)


def maybe(rng, *choices):
    return draw.pick(rng, [None, *choices])


@simulated
def test_averages_and_integrals(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(draw.ROUNDS):
        a = data(rng, draw.shape(rng, least=1)[:3] or (5,))
        axes = tuple(rng.permutation(a.ndim)[: rng.integers(1, 3)].tolist())
        w = data(rng, draw.pick(rng, [a.shape, [a.shape[axis] for axis in axes]]))
        axis, keepdims = maybe(rng, axes, axes), bool(rng.integers(2))
        check(rng, lambda x, w: np.average(x, axis, w, True, keepdims=keepdims), a, w, rtol=1e-12)
        check(rng, lambda x: np.average(x, axis, returned=True), a, rtol=1e-12)
        at = data(rng, draw.pick(rng, [a.shape, a.shape[axes[0]]]))
        check(rng, lambda y, x: np.trapezoid(y, x, axis=axes[0]), a, at, rtol=1e-5)
        check(rng, lambda y: np.trapezoid(y, dx=0.5), a, rtol=1e-12)


@simulated
def test_covariances(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(draw.ROUNDS):
        rowvar, ddof = bool(rng.integers(2)), maybe(rng, 0, 2)
        shapes = [(9,), (1, 9), (3, 9), (2, 9)]
        a, b = (data(rng, draw.pick(rng, shapes), ["i8", "f4", "c16"]) for _ in "ab")
        a, b = (a, b) if rowvar else (a.T, b.T)
        f, w = maybe(rng, rng.integers(1, 4, 9), rng.random(9)), maybe(rng, rng.random(9))
        check(rng, lambda x: np.cov(x, None, rowvar, False, ddof, f, w), a, rtol=1e-12)
        check(rng, lambda x, y: np.corrcoef(x, y, rowvar), a, b, rtol=1e-12)


@simulated
def test_histograms(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(draw.ROUNDS):
        a = data(rng, draw.shape(rng)[:3])
        ends = maybe(rng, None, (0.1, 3.1), (2, 2), (np.float32(0), 30), (3, 1))
        bins = draw.pick(rng, [1, 10, 30, 0, [0, 0.3, 1, 1, 20], [2, 1]])
        rule = draw.pick(rng, ["auto", "fd", "doane", "rice", "scott", "sqrt", "sturges", "other"])
        check(rng, lambda x: np.histogram(x, bins, ends), a)
        check(rng, lambda x: np.histogram_bin_edges(x, rule, ends), a)
        w = data(rng, a.shape, ["i8", "f8", "c16"])
        check(rng, lambda x, w: np.histogram(x, 7, None, ranks % 2, w), a, w, rtol=1e-12)


@simulated
def test_joint_histograms_and_counts(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(draw.ROUNDS):
        count = draw.pick(rng, [0, 1, 17, 40])
        points, y, w = data(rng, (count, 3)), data(rng, count), data(rng, count)
        bins, ends = draw.pick(rng, [3, (2, 5), [0, 1, 2.5], [4, [0, 1, 9]]]), maybe(rng, (0, 3))
        check(rng, lambda x, y: np.histogram2d(x[:, 0], y, bins, [ends, None]), points, y)
        check(rng, lambda x, w: np.histogramdd(x, 3, None, ranks % 2, w), points, w, rtol=1e-12)
        labels = rng.integers(-(rng.random() < 0.2), 9, count).astype(draw.pick(rng, "bHl?d"))
        check(rng, lambda x: np.bincount(x, minlength=3), labels)
        check(rng, lambda x, w: np.bincount(x, w), labels, w, rtol=1e-12)


@pytest.mark.spmd(3, algorithms=[""])
def test_counts_are_on_every_rank():
    a = np.arange(24).reshape(3, 8) % 5
    row = ms.shard(a)[1]
    assert_matches(np.asarray(np.bincount(row)), np.bincount(a[1]))
    assert_matches(tuple(map(np.asarray, np.histogram(row, 4))), np.histogram(a[1], 4))
    with pytest.raises(ValueError, match="not finite"):
        np.histogram(np.where(row == 2, np.nan, row))
    with pytest.raises(TypeError, match="stone"):
        np.histogram(row, "stone")


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_only_counts_and_small_matrices_move():
    labels, points = ms.ones(1 << 21, int), ms.ones((1 << 19, 4))
    for action, blocks in [
        (lambda: np.histogram(labels), 1),
        (lambda: np.bincount(labels), 0.25),
        (lambda: np.cov(points, rowvar=False), 2),
    ]:
        assert received(action) < 1024
        assert peak(action) < blocks * labels.nbytes / 4
