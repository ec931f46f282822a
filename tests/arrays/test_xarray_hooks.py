"""The calls in which xarray itself would ask for a plain array. xarray on NumPy is the oracle."""

import os
import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.differential import received, scattered

import mpishard as ms
from mpishard.arrays.xarray import applying, internals
from mpishard.ops.sharding import partition

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
DAYS = pd.date_range("2000-01-03", periods=4, freq="17D")
NOLEAP = xr.date_range("2000-01-01", periods=7, freq="10D", calendar="noleap", use_cftime=True)
POINTS = {"lat": xr.DataArray([1.0, 22, -40], dims="p"), "lon": xr.DataArray([1, 2.5, 0], dims="p")}


def field(place):
    a = np.random.default_rng(0).random((7, 5, 4))
    a[3, 2, 1] = a[0, 0, 1] = a[6, 4, 3] = a[4, 0, 0] = a[:, 1, 2] = np.nan
    coords = {
        "time": pd.date_range("2000-01-01", periods=7, freq="10D"),
        "lat": np.linspace(-60, 60, 5),
        "lon": np.arange(4),
        "season": ("time", np.arange(7) % 2),
    }
    return xr.DataArray(place(a), coords, ("time", "lat", "lon"), attrs={"units": "K"})


def series(t):
    return t.isel(lat=0, lon=0, drop=True)


def dataset(t):
    return xr.Dataset({"a": t, "b": t.isel(lon=1, drop=True) * 2, "c": series(t)})


def bare(t):
    return xr.DataArray(t.data.reshape(-1), dims="n")


def assigned(t, key):
    t = t.copy()
    t[key] = 1
    return t


ON_ANY_RANKS = {
    "first": lambda t: t.groupby("season").first(),
    "last": lambda t: t.resample(time="MS").last(),
    "idxmax": lambda t: t.idxmax("lat"),
    "dropna": lambda t: t.dropna("time", thresh=19),
    "where": lambda t: t.where(t > 0.97, drop=True),
    "sortby": lambda t: t.sortby(series(t), ascending=False),
    "interp": lambda t: t.interp(lat=[-10.0, 5, 80]),
}
ON_SOME_RANKS = {
    "first of a dataset": lambda t: dataset(t).resample(time="MS").first(),
    "last with NaN": lambda t: t.groupby("time.month").last(skipna=False),
    "last of dates": lambda t: t.idxmax("time").groupby_bins("lat", [-90, -1, 90]).last(),
    "sharded groups": lambda t: t.groupby(series(t) > 0.5).max(),
    "anomalies": lambda t: t.groupby("time.month") - t.groupby("time.month").mean(),
    "idxmin": lambda t: t.idxmin("time", fill_value=DAYS[0].to_datetime64()),
    "idxmin with NaN": lambda t: dataset(t)[["a", "b"]].idxmin("lat", skipna=False),
    "idxmax of text": lambda t: t.assign_coords(lat=list("abcde")).idxmax("lat"),
    "idxmax of cftime": lambda t: t.assign_coords(time=NOLEAP).idxmax("time"),
    "month": lambda t: t.idxmax("time").dt.floor("7D").dt.month,
    "positions": lambda t: t.isel(t.argmax(["lat", "lon"])),
    "labels": lambda t: t.sel(lat=t.fillna(0).idxmax("lat") + 1, method="nearest"),
    "mask": lambda t: t.sel(time=series(t) > 0.5),
    "dropna any": lambda t: dataset(t).dropna("lat"),
    "dropna all": lambda t: t.stack(z=("lat", "lon")).dropna("z", how="all").unstack(),
    "dropna subset": lambda t: dataset(t).dropna("time", subset=["c"]),
    "where of a dataset": lambda t: dataset(t).where(dataset(t) > 0.9, -1, drop=True),
    "where of nothing": lambda t: t.where(t > 2, drop=True),
    "sortby two": lambda t: dataset(t).sortby(["season", "c"]),
    "no index": lambda t: bare(t).dropna("n").where(lambda x: x > 0.5, drop=True),
    "sortby itself": lambda t: bare(t).sortby(lambda x: x.round(1), ascending=False),
    "new index": lambda t: t.assign_coords(k=series(t).fillna(0)).swap_dims(time="k"),
    "cubic": lambda t: t.fillna(0).interp(lat=[-10.0, 5], method="cubic"),
    "nearest": lambda t: t.interp(lat=5.0, lon=[0.2, 2.7], method="nearest"),
    "points": lambda t: t.interp(POINTS),
    "dates": lambda t: dataset(t).interp(time=DAYS),
    "like": lambda t: t.interp_like(xr.Dataset(coords={"lat": [1.0, 2], "lon": [0.5]})),
    "levels": lambda t: t.interp(lat=t.isel(lat=3, drop=True) * 50),
    "gaps": lambda t: t.interpolate_na("lat", limit=1),
    "trend": lambda t: t.polyfit("time", 1, full=True),
    "kernel": lambda t: xr.apply_ufunc(np.ptp, t, input_core_dims=[["lat"]], vectorize=True),
    "grid": lambda t: assigned(t, {"time": [0, 2], "lon": [1, 3]}),
    "masked rows": lambda t: assigned(t, {"time": series(t) > 0.5}),
}
CASES = ON_ANY_RANKS | ON_SOME_RANKS


@cache
def wanted(name):
    return CASES[name](field(np.asarray))


def gathered(labelled):
    whole = (
        labelled.to_dataset(name="it") if isinstance(labelled, xr.DataArray) else labelled.copy()
    )
    for name, variable in list(whole.variables.items()):
        if isinstance(variable.data, ms.ShardedArray):
            whole[name] = variable.copy(data=variable.data.gather())
    return whole


def compare(name):
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, ms.rank_count(), *name.encode()])
        found = CASES[name](field(lambda a: scattered(rng, a)))
        if isinstance(found, xr.DataArray) and found.dtype != object:
            assert isinstance(found.data, ms.ShardedArray)
        found = gathered(found)
        if ms.rank() < ms.rank_count() - 1:  # Comparing takes as long as the call.
            continue
        expected = gathered(wanted(name))
        xr.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-14)
        for key, variable in expected.variables.items():
            assert (found[key].dtype, found[key].attrs) == (variable.dtype, variable.attrs)


@pytest.fixture(autouse=True)
def own_filters():
    """xarray changes the filters for a while, which ranks that are threads undo for each other."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.mark.spmd(algorithms=[""], real=False)
@pytest.mark.parametrize("name", ON_ANY_RANKS)
def test_the_commonest_calls_match(name):
    compare(name)


@pytest.mark.spmd(*([3] if ROUNDS == 1 else []), algorithms=[""], real=False)
@pytest.mark.parametrize("name", ON_SOME_RANKS)
def test_their_kin_match(name):
    compare(name)


@pytest.mark.spmd(2, algorithms=[""])
def test_results_stay_split():
    t = field(ms.shard)
    others = CASES["no index"], CASES["sortby itself"], lambda t: t.interp(time=DAYS)
    for case in (*ON_ANY_RANKS.values(), *others):
        assert any(case(t).data.sharding.axes)
    assert any(dataset(t).resample(time="MS").mean().a.data.sharding.axes)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_nothing_large_is_replicated(monkeypatch):
    monkeypatch.setattr(partition, "REPLICATION_LIMIT", 7 * 8)
    t = field(ms.shard)
    with pytest.raises(TypeError, match="groupby needs all"):
        t.groupby(t > 0.5)
    with pytest.raises(TypeError, match="interp or apply_ufunc needs all"):
        bare(t).interp(n=[0.5, 138.5], assume_sorted=True)


@pytest.mark.spmd(2, algorithms=[""])
def test_no_element_moves_along_a_whole_dimension():
    a = np.random.default_rng(0).random((400, 5, 4))
    t = xr.DataArray(ms.shard(a), {"lat": np.arange(5.0)}, ("time", "lat", "lon"))
    for action in (
        lambda: t.interp(lat=[0.5, 3.5]),
        lambda: t.idxmax("lat"),
        lambda: t.dropna("lat"),
        lambda: t.ffill("lat"),
        lambda: t.groupby_bins("lat", 2).first(),
    ):
        assert received(action) < 400


@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize("method", ["ffill", "bfill"])
def test_filling_matches_pandas(method, limit):
    """xarray needs bottleneck to fill a plain array."""
    rng = np.random.default_rng(1)
    a = np.where(rng.random((9, 4)) < 0.6, np.nan, rng.random((9, 4)))
    for axis, dim in enumerate("ab"):
        found = getattr(xr.DataArray(scattered(rng, a), dims=("a", "b")), method)(dim, limit)
        expected = getattr(pd.DataFrame(a), method)(axis=axis, limit=limit)
        np.testing.assert_array_equal(found.data.gather(), expected)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_errors_are_xarrays():
    t = field(ms.shard)
    with pytest.raises(ValueError, match="invalid how"):
        t.dropna("time", how="some")
    with pytest.raises(ValueError, match="not found"):
        t.dropna("depth")
    with pytest.raises(ValueError, match="not 1-D"):
        t.sortby(t)
    with pytest.raises(IndexError, match="Boolean array size"):
        bare(t).isel(n=ms.ones(3, bool))
    with pytest.raises(KeyError):
        t.sel(lat=series(t).fillna(0))


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_quantiles_need_no_whole_lines(monkeypatch):
    monkeypatch.setattr(applying, "on_blocks", None)
    field(ms.shard).quantile(0.5, "time")


def test_every_hook_is_where_xarray_had_it():
    assert set(internals.HOOKS) == internals.INSTALLED
    assert not hasattr(ms.ShardedArray, "__array_namespace__")


def test_xarray_may_be_imported_later():
    """The other tests of this file import it first."""
    program = (
        "import sys, mpishard; mpishard.shard; assert 'xarray' not in sys.modules;"
        "import xarray; assert sys.modules['mpishard.arrays.xarray.internals'].INSTALLED"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
