"""A save or an append leaves everything else meaning what it did."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from support.files import once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms

pytestmark = [
    pytest.mark.spmd(3, algorithms=[""], real=False),
    pytest.mark.filterwarnings("ignore:Consolidated"),
]
A = np.arange(4 * 6.0).reshape(4, 6)
PACKED = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10.0, "_FillValue": -999}


def written(path, encoding, **options):
    def write():
        dataset = xr.Dataset({"u": (("t", "x"), A, {"units": "K"}), "v": (("t", "x"), -A)})
        dataset["u"].encoding = dict(encoding)
        dataset.coords["t"] = "t", np.arange(4), {"units": "days since 2001-01-01"}
        dataset.to_zarr(path, **options) if path.suffix == ".zarr" else dataset.to_netcdf(
            path, **options
        )

    once(write)
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_records_are_packed_as_the_stored_ones(folder, version):
    path, new = (
        written(folder / "a.zarr", PACKED, zarr_format=version),
        np.where(A == 3, np.nan, A - 0.5),
    )
    ms.save(path, ms.shard(new, tiles()), name="u", append=True, attrs={"units": "K"})
    ms.save(path, np.arange(6), name="u", append=True)
    stored = {key: PACKED[key] for key in ("scale_factor", "add_offset")}
    ms.save(path, np.zeros(6, "i2"), name="u", append=True, attrs=stored)
    wanted = np.vstack([A, new, np.arange(6), np.full(6, 10)])
    assert_holds(ms.load(path, name="u"), wanted)
    for x, attrs, message in [
        (A + 1e5, None, "100000.0 does not fit into int16 with"),
        (A * 0 - 489.5, None, "does not fit"),  # It would be stored as the fill value.
        (A, {"units": "degC"}, "'degC'.*'K'"),
        (A.astype("i2"), {"scale_factor": 2.0}, "packed as int16 with scale_factor 2"),
        (A, stored, "give the decoded values"),
    ]:
        with pytest.raises(ValueError, match=message):
            ms.save(path, x, name="u", append=True, attrs=attrs)
    assert_holds(ms.load(path, name="u"), wanted)


def test_appended_times_are_converted_or_refused(folder):
    path = written(folder / "a.zarr", {})
    ms.save(path, [24, 48], name="t", append=True, attrs={"units": "hours since 2001-01-04"})
    for attrs in ({"units": "hours since 2001-01-04"}, {"calendar": "noleap"}, {"units": "K"}):
        with pytest.raises(ValueError, match="cannot save"):
            ms.save(path, [1], name="t", append=True, attrs=attrs)
    assert_holds(ms.load(path, name="t"), np.arange(6))
    assert ms.file_info(path)["t"].attrs == {"units": "days since 2001-01-01"}


def test_a_new_fill_value_does_not_mark_earlier_records(folder):
    ms.save(path := folder / "a.zarr", A, name="u")
    ms.save(path, A[0], name="u", append=True, attrs={"_FillValue": 2.0})
    assert_holds(ms.load(path), np.vstack([A, np.where(A[0] == 2, np.nan, A[0])]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.zarr", {}),
        ("a.nc", {}),
        ("a.h5", {"engine": "netcdf4"}),
        ("a.nc", {"format": "NETCDF3_64BIT"}),
        ("a.nc", {"format": "NETCDF4_CLASSIC", "unlimited_dims": "t"}),
    ],
)
@pytest.mark.parametrize("encoding", [PACKED, {"_FillValue": 1e20}])
def test_a_name_that_is_saved_again_keeps_its_labels(folder, name, options, encoding):
    path, new = written(folder / name, encoding, **options), np.where(A == 3, np.nan, 1e6 + A / 7)
    wanted = once(xr.load_dataset, path)
    ms.save(path, new, name="u")
    ms.save(path, np.arange(4, dtype="i4"), name="t")
    found = once(xr.load_dataset, path)
    xr.testing.assert_identical(found, wanted.assign(u=wanted["u"].copy(data=new)))
    assert found.encoding.get("unlimited_dims") == wanted.encoding.get("unlimited_dims")
    ms.save(path, new, name="u", attrs={})
    assert (ms.file_info(path)["u"].dims, ms.file_info(path)["u"].attrs) == (("t", "x"), {})


def test_bounds_keep_the_units_of_their_times(folder):
    path, attrs = folder / "a.nc", {"units": "days since 2001-01-01", "bounds": "ends"}
    ms.save(path, [0], name="t", dims="t", attrs=attrs)
    ms.save(path, [[0, 1]], name="ends", dims=("t", "two"))
    with pytest.raises(ValueError, match="'ends' takes its units from 't'"):
        ms.save(path, [0], name="t", attrs=attrs | {"units": "hours since 2001-01-01"})


def bytes_written():
    return int(Path("/proc/self/io").read_text().split()[3])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="only Linux counts the bytes")
@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize("suffix", [".h5", ".nc"])
def test_each_byte_of_many_arrays_is_written_once(folder, suffix):
    a = np.arange(1 << 16, dtype="f8").reshape(256, -1)
    dataset = xr.Dataset({f"u{n}": (("y", "x"), ms.shard(a + n)) for n in range(12)})
    start = bytes_written()
    for name, each in dataset.items():
        ms.save(folder / f"a{suffix}", each.data, name=name, dims=each.dims)
    ms.save(folder / f"b{suffix}", dataset)
    assert bytes_written() - start < 1.1 * 2 * dataset.nbytes
    for name in "ab":
        assert_same(
            xr.load_dataset(folder / f"{name}{suffix}", engine="netcdf4")["u7"].values, a + 7
        )


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize("suffix", [".h5", ".nc"])
def test_an_addition_in_place_is_all_or_nothing(folder, suffix, monkeypatch):
    def contents(path):
        with h5py.File(path) as file:
            return {name: file[name][...].sum() for name in "uvw" if name in file}

    def copying_first(*arguments):
        moments.append(shutil.copytree(path.parent, folder / str(len(moments))) / path.name)
        return pwrite(*arguments)

    (path := folder / "live" / f"a{suffix}").parent.mkdir()
    a, moments, pwrite = np.ones((200, 200)), [], os.pwrite
    ms.save(path, a, name="u", dims=("y", "x"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", copying_first)
        ms.save(path, 2 * a, name="v", dims=("y", "x"))
    seen = set()
    for moment in moments:
        seen.add(tuple(ms.file_info(moment)))
        ms.save(moment, 3 * a, name="w", dims=("y", "x"))
        assert contents(moment).items() <= {"u": 4e4, "v": 8e4, "w": 12e4}.items()
        assert list(moment.parent.iterdir()) == [moment]
    assert seen == {("u",), ("u", "v")}
    with h5py.File(path) as reading:  # It goes on seeing the file that it has opened.
        ms.save(path, 3 * a, name="w")
        assert_holds(ms.load(path, name="w"), 3 * a)
        assert_same(reading["v"][...], 2 * a)
