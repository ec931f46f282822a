"""A list of files is joined by what it means."""

import numpy as np
import pytest
import xarray as xr
from support.files import once, tiles
from support.oracle import assert_holds

import mpishard as ms

pytestmark = [
    pytest.mark.spmd(1, 3, algorithms=[""], real=False),
    pytest.mark.filterwarnings("ignore:Consolidated"),
]
A = np.arange(6 * 4 * 4.0).reshape(6, 4, 4)
DIMS = ("time", "y", "x")


def halves(folder, change=lambda second: second, suffix=".nc"):
    def write():
        times = np.arange("2001-01-01", "2001-01-07", dtype="M8[D]").astype("M8[ns]")
        whole = xr.Dataset({"u": (DIMS, A, {"units": "K"})}, {"time": times, "y": np.arange(4.0)})
        whole.isel(time=slice(3)).to_netcdf(paths[0])
        second = change(whole.isel(time=slice(3, None)))
        second.to_netcdf(paths[1]) if suffix == ".nc" else second.to_zarr(paths[1])

    paths = [folder / "a.nc", folder / f"b{suffix}"]
    once(write)
    return paths


def test_times_get_the_first_files_epoch(folder):
    paths = halves(folder)
    assert_holds(ms.load(paths, name="time"), np.arange(6))
    assert_holds(ms.load(paths, name="time", decode=False), np.arange(6) % 3)


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        ("hours since 2001-01-01", "days since 2001-1-2 06:00:00", [0, 1, 30, 54]),
        ("days since 2001-01-01", "Hours since 2001-01-03T00:00:00Z", [0, 1, 2, 2 + 1 / 24]),
        (
            "nanoseconds since 2001-01-01",
            "ms since 2001-01-01 00:00:01.000000007",
            [0, 1, 10**9 + 7, 10**9 + 10**6 + 7],
        ),
        ("seconds", "minutes", [0, 1, 0, 60]),
    ],
)
def test_units_of_time_are_converted(folder, first, second, wanted):
    paths = [folder / "a.h5", folder / "b.zarr"]
    for path, units in zip(paths, (first, second)):
        ms.save(path, np.arange(2, dtype="i4"), attrs={"units": units})
    found = ms.load(paths).gather()
    assert found.dtype == np.array(wanted).dtype
    np.testing.assert_allclose(found, wanted, rtol=1e-15)


def test_calendars_count(folder):
    for name, year, calendar in (
        ("a", 2000, "noleap"),
        ("b", 2001, "365_day"),
        ("c", 2001, "standard"),
    ):
        attrs = {"units": f"days since {year}-01-01", "calendar": calendar, "bounds": "ends"}
        ms.save(folder / f"{name}.nc", [0], name="t", dims="t", attrs=attrs)
        ms.save(folder / f"{name}.nc", [[0, 1]], name="ends", dims=("t", "two"))
    assert_holds(
        ms.load([folder / "a.nc", folder / "b.nc"], name="ends"), np.array([[0, 1], [365, 366]])
    )
    with pytest.raises(ValueError, match=r"a\.nc.*noleap.*c\.nc.*standard"):
        ms.load([folder / "a.nc", folder / "c.nc"], name="t")


def test_each_file_is_decoded_and_its_dims_are_matched_by_name(folder):
    def change(second):
        second = second.transpose("x", "time", "y")
        second["u"].encoding = {
            "dtype": "i2",
            "scale_factor": 0.25,
            "_FillValue": -1,
            "chunks": (3, 2, 1),
        }
        return second

    paths = halves(folder, change, ".zarr")
    assert_holds(ms.load(paths, tiles()), A)
    assert_holds(ms.load(paths, index=np.s_[::-2, 1:, 2]), A[::-2, 1:, 2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda second: second.assign(u=second["u"].assign_attrs(units="degC")), "'K'.*'degC'"),
        (lambda second: second.isel(y=slice(None, None, -1)), "y"),
        (lambda second: second.rename(x="z").transpose("time", "z", "y"), "di"),
    ],
)
def test_what_cannot_be_reconciled_names_both_files(folder, change, message):
    paths = halves(folder, change)
    for load in (ms.load, ms.load_dataset):
        with pytest.raises(ValueError, match=r"a\.nc.*b\.nc") as caught:
            load(paths)
        assert caught.match(message)
