import numpy as np
import pytest
import xarray as xr
from support.differential import assert_matches, received

import mpishard as ms

CASES = [
    lambda t: (t - t.mean("time")) / t.std("time"),
    lambda t: np.sqrt(abs(t)) * t.lat + 1,
    lambda t: t.isel(time=slice(1, None, 2), lon=-1),
    lambda t: t.isel(lon=[0, 2]).sel(lat=slice(-30, 60)),
    lambda t: t.sum("lon") + t.max("lon") - t.min("lon") + t.var("lon", ddof=1),
    lambda t: t.where(t > 0.3).count("lat") + t.fillna(0).prod("lat"),
    lambda t: t.weighted(np.cos(np.deg2rad(t.lat))).mean(["lat", "lon"]),
    lambda t: t.transpose("lon", ...).cumsum("time").astype("f4").clip(0, 2),
    lambda t: (t.shift(time=1) + t.roll(time=2)).diff("time"),
    lambda t: t.coarsen(time=3).mean(),
    lambda t: t.rolling(time=3, center=True).mean(),
    lambda t: xr.concat([t, t.copy()], "time").median("lon"),
    lambda t: t.quantile(0.3, "lon") + t.argmax("lon"),
    lambda t: xr.dot(t, t, dim="lon") + t.integrate("lat").isel(lon=0),
    lambda t: t.groupby("season").mean().isel(season=0) * t,
]


def field(elements):
    coords = {"lat": np.linspace(-60, 60, 5), "season": ("time", np.arange(12) % 4)}
    return xr.DataArray(elements, coords, ("time", "lat", "lon"))


@pytest.mark.spmd(1, 4, 6, algorithms=[""], real=False)
@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_results_stay_sharded(case):
    a = np.random.default_rng(0).random((12, 5, 4))
    a[3, 2, 1] = np.nan
    found, wanted = case(field(ms.shard(a))), case(field(a))
    assert any(found.data.sharding.axes)
    assert found.dims == wanted.dims
    assert_matches(found.data, wanted.data, rtol=1e-12)


@pytest.mark.spmd(algorithms=[""])
def test_a_data_array_wraps_without_moving():
    x = ms.ones((12, 5, 4))
    t = field(x)
    assert t.data is x
    assert received(lambda: (t * t + x).isel(lat=2).mean("lon")) == 0
    assert "ShardedArray" in repr(t)
    assert float(t.sum()) == 240
    with pytest.raises(TypeError, match="gather"):
        t.to_numpy()
