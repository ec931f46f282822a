"""Datasets through `ms.connect`, whose ranks have never heard of them before."""

import numpy as np
import xarray as xr
from support import jobs  # noqa: F401  # With jobs, each MPI runs these.

import mpishard as ms


def test_a_client_opens_and_saves_a_dataset(tmp_path):
    wanted = xr.Dataset(
        {"u": (("time", "x"), np.arange(6.0).reshape(2, 3), {"units": "K"})},
        {"time": xr.date_range("2001", periods=2), "x": ["a", "b", "é"]},
    )
    wanted.to_netcdf(tmp_path / "a.nc")
    with ms.connect(ranks=2):
        found = ms.load_dataset(tmp_path / "a.nc", split="x")
        assert isinstance(found["u"].data, ms.ShardedArray)
        ms.save(tmp_path / "b.nc", found)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "b.nc"), wanted)
