from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received
from support.versions import needs_numpy

import mpishard as ms
from mpishard.ops.loops.folding import fold

BINARY = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and u.nin == 2 and not u.signature},
    key=lambda ufunc: ufunc.__name__,
)
DTYPES = ["?", "i1", "u2", ">i4", "i8", "f2", "f4", "f8", ">f8", "c16", "m8[s]", "M8[s]"]
simulated = pytest.mark.spmd(algorithms=[""], real=False)
quiet = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def values(rng, shape, dtypes=DTYPES):
    """Few distinct values, so ties are common and products stay small; now and then NaN or NaT."""
    dtype = np.dtype(draw.pick(rng, dtypes))
    a = np.asarray(rng.choice([-1, 0, 1, 1, 2], shape, p=[0.3, 0.05, 0.3, 0.3, 0.05])).astype(dtype)
    if dtype.kind == "c":
        a.imag = rng.random(shape) < 0.1
    if dtype.kind in "fcmM" and rng.random() < 0.4:
        a[rng.random(shape) < draw.pick(rng, [0.05, 0.6])] = "NaT" if dtype.kind in "mM" else np.nan
    return a


def some_axis(rng, ndim):
    return int(rng.integers(-ndim, ndim + (rng.random() < 0.1))) if ndim else 0


def some_axes(rng, ndim):
    several = tuple(rng.permutation(ndim)[: rng.integers(ndim + 1)].tolist())
    return draw.pick(rng, [None, several, some_axis(rng, ndim)])


def check_drawn(rng, function, options, dtypes=DTYPES, axes=some_axes):
    """With a random choice of the named options."""
    a = values(rng, draw.shape(rng)[:3], dtypes)
    choices = {
        "dtype": draw.pick(rng, ["f8", "c16"][a.dtype.kind == "c" :]),
        "initial": 2,
        "ddof": draw.pick(rng, [1, 2.5]),
    }
    chosen = [name for name in options.split() if rng.random() < 0.35]
    keywords = {name: choices.get(name, True) for name in chosen if name not in ("where", "out")}
    keywords["axis"] = axes(rng, a.ndim)
    arrays = {"where": rng.random(a.shape[rng.integers(2) :]) < 0.7} if "where" in chosen else {}
    if "out" in chosen:
        with suppress(TypeError, ValueError):
            arrays["out"] = np.zeros_like(function(a, **keywords, **arrays))

    def call(x, *more):
        return function(x, **keywords, **dict(zip(arrays, more)))

    try:
        check(rng, call, a, *arrays.values(), rtol=1e-12)
    except Exception as error:
        error.add_note(f"{function} with {keywords} and {list(arrays)}")
        raise


def share(items, ranks):
    """Each rank count takes other items."""
    return items[[1, 2, 3, 4, 6].index(ranks) :: 5] * draw.ROUNDS


@quiet
@simulated
def test_every_binary_ufunc(ranks):
    rng = np.random.default_rng(ranks)
    dtypes = ["?", "i1", "u2", "i8", "f8", "f8"]
    for ufunc in share(BINARY, ranks):
        check_drawn(rng, ufunc.reduce, "keepdims initial where out", dtypes)
        check_drawn(rng, ufunc.accumulate, "out", dtypes, some_axis)


@quiet
@simulated
def test_reductions_and_their_nan_forms(ranks):
    rng = np.random.default_rng(ranks)
    families = {
        "sum prod nansum nanprod": "dtype out keepdims initial where",
        "min max nanmin nanmax": "out keepdims initial where",
        "any all": "out keepdims where",
        "ptp": "out keepdims",
        "count_nonzero": "keepdims",
        "mean nanmean": "dtype out keepdims where",
        "var std nanvar nanstd": "dtype out keepdims where ddof",
    }
    cases = [(name, options) for names, options in families.items() for name in names.split()]
    for name, options in share(cases, ranks) * 2:
        check_drawn(rng, getattr(np, name), options)


@quiet
@simulated
def test_positions_and_scans(ranks):
    rng = np.random.default_rng(ranks)

    def axis_or_none(rng, ndim):
        return some_axis(rng, ndim) if rng.random() < 0.6 else None

    for name in ["argmax", "argmin", "nanargmax", "nanargmin"] * draw.ROUNDS:
        check_drawn(rng, getattr(np, name), "out keepdims", axes=axis_or_none)
    for name in ["cumsum", "cumprod", "nancumsum", "nancumprod"] * draw.ROUNDS:
        check_drawn(rng, getattr(np, name), "out dtype", axes=axis_or_none)
    for name in [("cumulative_sum", "cumulative_prod")[ranks % 2]] * draw.ROUNDS:
        if hasattr(np, name):
            check_drawn(rng, getattr(np, name), "out dtype include_initial", axes=axis_or_none)


@pytest.mark.spmd(1, 4, algorithms=[""], real=False)
def test_segments_phases_and_other_dtypes_of_out(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(draw.ROUNDS):
        a = rng.integers(-9, 9, (7, 5))
        axis, starts = int(rng.integers(2)), rng.integers(0, 6, 4)
        ufunc, period = draw.pick(rng, [np.add, np.maximum]), draw.pick(rng, [4, 5, 2.0])
        check(rng, lambda x, at: ufunc.reduceat(x, at, axis), a, starts)
        check(rng, lambda x: np.unwrap(x, axis=axis, period=period), a)
        check(rng, lambda x: np.unwrap(x, 4, axis), a.astype("f4"), rtol=1e-6)
        check(rng, lambda x, out: x.sum(0, out=out), a / 4, np.zeros(5, "i2"))
        check(rng, lambda x: x.max(0, np.zeros(5)), a)
        check(rng, lambda m: np.sum(a, where=m, initial=0.5), a > 0)
        check(rng, lambda x, m: x.std(0, mean=m, ddof=1), a, a.mean(0, keepdims=True), rtol=1e-12)
        check(rng, lambda x: np.var(x, correction=1), a, rtol=1e-12)
        check(rng, lambda x: (x.argmax(), np.count_nonzero(x)), a.astype("U2"))


@pytest.mark.spmd(3, 4, algorithms=[""])
def test_uneven_and_empty_blocks(ranks):
    line = ms.make_mesh((-1,), ("x",))
    assert ms.shard(np.arange(20.0).reshape(5, 4)).mean() == 9.5
    last = ms.shard([1.0, 2.0, 6.0], ms.Sharding(line, "x", cuts=[0] * ranks + [3]))
    assert_matches((last.mean(), last.var()), (np.float64(3), np.float64(14 / 3)))
    assert (ms.shard([5, 3]).min(), ms.shard([5, 3]).max()) == (3, 5)
    for at in range(4):
        x = ms.shard(np.where(np.arange(4) == at, np.nan, 1))
        assert_matches((x.min(), x.argmax()), (np.float64("nan"), np.intp(at)))
    assert ms.shard([2, 9, 9, 1, 0, 7]).argmax() == 1
    assert ms.ones(8).sum(initial=10) == 18
    assert ms.ones(0).sum(initial=10) == 10
    assert ms.from_local(np.ones(2), ms.Sharding(line, partial="x")).sum() == 2 * ranks
    tiles = ms.Sharding(ms.make_mesh((1, -1), ("x", "y")), "x", "y")
    assert ms.shard([[0, 0, 0, 1], [1, 0, 0, 0]], tiles).argmax() == 3


@pytest.mark.spmd(3, algorithms=[""])
def test_every_rank_complains_as_numpy_does():
    x = ms.shard(np.where(np.arange(12).reshape(6, 2) < 2, np.nan, 1))  # One rank has the NaN.
    for complaint, message, action in [
        (RuntimeWarning, "All-NaN", lambda: np.nanmax(x, 1)),
        (RuntimeWarning, "empty slice", lambda: np.nanmean(x, 1)),
        (RuntimeWarning, "empty slice", lambda: x.mean(1, where=x > 0)),
        (RuntimeWarning, "empty slice", lambda: x[:0].mean()),
        (RuntimeWarning, "Degrees of freedom", lambda: x.var(1, ddof=2)),
        (ValueError, "All-NaN", lambda: np.nanargmin(x, 1)),
        (ValueError, "zero-size", lambda: x[:0].max()),
        (ZeroDivisionError, "sum to zero", lambda: np.average(x, 1, x > 0)),
    ]:
        with pytest.raises(complaint, match=message):
            action()


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_precision():
    rng = np.random.default_rng(0)
    assert ms.shard(np.array([6e4] * 3 + [-6e4] * 3 + [1], "f2")).sum() == 1
    assert ms.ones(70_000, "f2").mean() == 1
    assert ms.shard(1e9 + np.arange(4.0)).var() == 1.25
    steps = rng.random((300, 20)) * (rng.random((300, 20)) < 0.2)
    assert (np.diff(ms.shard(steps).cumsum(0).gather(), axis=0) >= 0).all()


@pytest.mark.parametrize("shape", [(3001, 3), (700, 3, 2), (5, 1300, 4), (40, 1, 7, 30)])
def test_every_order_of_folding_a_block(shape):
    rng = np.random.default_rng(0)
    a = rng.integers(-100, 100, shape, "i1")
    for block in (a, a.T, np.moveaxis(a, 0, -1), a[::-1]):
        for axes in (c for n in range(a.ndim) for c in combinations(range(a.ndim), n + 1)):
            for ufunc in (np.add, np.maximum):
                wanted = ufunc.reduce(block, axes, keepdims=True)
                assert_matches(fold(ufunc, block, axes, None), wanted)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_only_totals_move_and_surviving_splits_stay():
    mesh = ms.make_mesh((2, 2), ("x", "y"))
    rows, row = ms.ones((2048, 1024)), 8192
    block = rows.nbytes / 4
    assert received(lambda: (rows.sum(1), rows.argmax(1), rows.cumsum(1))) == 0
    for action, blocks in [
        (rows.sum, 0),
        (lambda: rows.argmin(0), 1),
        (lambda: np.fmax.reduce(rows), 0),
        (lambda: rows.cumsum(0), 1),
        (lambda: rows.var(0), 1),
    ]:
        assert received(action) <= 8 * row
        assert peak(action) < (blocks + 0.25) * block
    tiles = ms.ones((4, 1 << 16), sharding=ms.Sharding(mesh, "x", "y"))
    for found in (tiles.sum(0), tiles.argmax(0), np.fmax.reduce(tiles), tiles.std(0)):
        assert found.sharding == ms.Sharding(mesh, "y")
    assert tiles.cumsum(0).sharding == tiles.sharding


@needs_numpy("2.6.0")
@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_minmax(ranks):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(7, 4))
    check(rng, np.minmax, a)
    check(rng, np.minmax, a[:0])
    check(rng, lambda x: np.minmax(x, 0, keepdims=True, initial=0.5), a)
    check(rng, lambda x: np.minmax(x, 1, initial=(9, -9), where=x > 0), a)
    check(rng, lambda x, low, high: np.minmax(x, 0, (low, high)), a, a[0], a[1])
    check(rng, lambda x, low: np.minmax(x, 0, low), a, a[0])
