"""Whole datasets, by difference with xarray."""

from functools import partial

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.files import once

import mpishard as ms
from mpishard.executor.context import current
from mpishard.storage.convert.converting import convert
from mpishard.storage.datasets import encoding, loading, primitives
from mpishard.storage.formats.hdf5 import dimensions

pytestmark = [
    pytest.mark.spmd(3, algorithms=[""], real=False),
    pytest.mark.filterwarnings("ignore:Consolidated", "ignore:The data type"),
]
DIMS = ("time", "lat", "lon")


def climate(start="2001-01-01", calendar="standard"):
    rng = np.random.default_rng(list(start.encode()))
    times = xr.date_range(
        start, periods=5, freq="D", calendar=calendar, use_cftime=calendar != "standard"
    )
    field = rng.integers(0, 99, (4, 5, 7)) / 4
    dataset = xr.Dataset(
        {
            "t": (
                DIMS,
                np.where(field == 3, np.nan, field + 270),
                {"units": "K", "range": [0.5, 2.0]},
            ),
            "wind": (DIMS[::-1], field.T.astype("f4"), {"long_name": "Böe"}),
            "count": ("time", np.arange(4)),
            "land": (DIMS[1:], np.eye(5, 7, dtype=bool)),
            "g": 9.81,
            "ends": (("time", "two"), np.stack([times[:-1], times[1:]], 1)),
            "age": ("time", pd.to_timedelta(np.arange(4), "h")),
            "station": ("lon", list("abcdefé")),
            "code": ("lat", np.array([b"ab", b"c", b"", b"de", b"f"])),
        },
        {
            "time": times[:-1],
            "lat": np.linspace(60, 40, 5),
            "area": (DIMS[1:], np.ones((5, 7))),
            "height": 2.0,
        },
        {"title": "run", "version": 3},
    )
    dataset["time"].attrs["bounds"] = "ends"
    dataset["time"].encoding["units"] = f"hours since {start}"
    dataset["t"].encoding = {
        "dtype": "i2",
        "scale_factor": 0.25,
        "add_offset": 280.0,
        "_FillValue": -999,
    }
    return dataset


def write(dataset, path, **options):
    once(
        lambda: (
            (dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf)(path, **options)
            and None
        )
    )
    return path


def read(path):
    return once(xr.load_dataset, path, engine="zarr" if path.suffix == ".zarr" else "netcdf4")


def gathered(dataset):
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if isinstance(variable.data, ms.ShardedArray):
            variable.data = variable.data.gather()
    return dataset


def assert_like(found, wanted):
    for name, each in found.data_vars.items():
        assert isinstance(each.data, ms.ShardedArray) == (each.dtype.kind in "biufc"), name
    xr.testing.assert_identical(found := gathered(found), wanted)
    assert {k: v.dtype for k, v in found.variables.items()} == {
        k: v.dtype for k, v in wanted.variables.items()
    }


@pytest.mark.parametrize(
    ("name", "options", "calendar"),
    [
        ("a.nc", {"unlimited_dims": "time"}, "standard"),
        ("a.nc", {"format": "NETCDF3_64BIT"}, "noleap"),
        ("a.zarr", {"zarr_format": 2}, "360_day"),
        ("a.zarr", {"zarr_format": 3}, "standard"),
    ],
)
def test_a_dataset_opens_saves_and_converts_as_xarray_has_it(folder, name, options, calendar):
    wanted = read(path := write(climate(calendar=calendar), folder / name, **options))
    assert_like(found := ms.load_dataset(path, split="lat"), wanted)
    assert found["t"].data.sharding == ms.Sharding(found["t"].data.mesh, None, "x")
    for suffix in (".nc", ".zarr", ".h5"):
        ms.save(folder / f"b{suffix}", found)
        convert(str(path), str(folder / f"c{suffix}"), (), current().place(), lambda share: None)
        for each in (read(folder / f"b{suffix}"), read(folder / f"c{suffix}")):
            if suffix == ".h5":  # netCDF's library reads HDF5's bytes as strings.
                each["code"] = each["code"].astype("S2")
            xr.testing.assert_identical(each, wanted)
            assert each["t"].encoding["dtype"] == "i2"
            if suffix == ".nc":
                assert each.encoding["unlimited_dims"] == wanted.encoding.get(
                    "unlimited_dims", set()
                )
    assert len(list(folder.iterdir())) == 7


@pytest.mark.spmd(algorithms=[""])
def test_any_number_of_ranks_and_the_engine(folder):
    wanted, mesh = (
        read(path := write(climate(), folder / "a.nc")),
        ms.make_mesh((-1, -1), ("x", "y")),
    )
    found = ms.load_dataset(path, split={"lon": "x", "time": "y"}, mesh=mesh)
    assert found["wind"].data.sharding == ms.Sharding(mesh, "x", None, "y")
    ms.save(path := folder / "b.nc3", found)
    opened = xr.open_dataset(path, engine="mpishard", split="time")
    assert_like(opened, read(path))
    xr.testing.assert_equal(read(path), wanted)
    xr.testing.assert_identical(
        gathered(opened.isel(lat=[0, 2], lon=[1, 3])), read(path).isel(lat=[0, 2], lon=[1, 3])
    )
    assert "title" in repr(opened)
    with pytest.raises(ms.ShardingError, match="its dimensions are"):
        ms.load_dataset(path, split="depth")


def test_files_join_in_the_order_of_their_times(folder):
    parts = [climate(start) for start in ("2001-01-01", "2001-01-05", "2002-03-01")]
    parts[1]["t"].encoding |= {"scale_factor": 0.125}
    parts[2] = parts[2].transpose("lon", "time", ...)
    for name, part in zip(("run9.nc", "run10.nc", "run11.nc"), parts):
        write(part, folder / name)
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    wanted = xr.concat([read(folder / f"run{n}.nc") for n in (9, 10, 11)], "time", **options)
    assert_like(found := ms.load_dataset(folder / "run*.nc"), wanted)
    ms.save(folder / "all.zarr", found)
    xr.testing.assert_identical(read(folder / "all.zarr"), wanted)
    write(climate("2003-01-01").assign_coords(member=1), folder / "run12.nc")
    with pytest.raises(ValueError, match=r"do not both have \['member'\]"):
        ms.load_dataset(folder / "run*.nc")
    with pytest.raises(FileNotFoundError, match="no file matches"):
        ms.load_dataset(folder / "none*.nc")
    write(climate("2003-01-01").assign(land=~parts[0]["land"]), folder / "run12.nc")
    with pytest.raises(ValueError, match=r"run9\.nc.*run12\.nc.*differ in 'land'"):
        ms.load_dataset(folder / "run*.nc")


def test_files_with_other_variables_stand_side_by_side(folder):
    wanted = climate().drop_attrs()[["t", "wind"]]
    paths = [write(wanted[[name]], folder / f"{name}.nc") for name in wanted]
    assert_like(ms.load_dataset(paths), xr.merge(map(read, paths), compat="override"))
    write(wanted[["wind"]].assign_coords(lat=np.arange(5.0)), paths[1])
    with pytest.raises(ValueError, match="differ in 'lat'"):
        ms.load_dataset(paths)


@pytest.fixture
def nothing_is_small(monkeypatch):
    for module in (loading, primitives):
        monkeypatch.setattr(module, "SMALL_BYTES", 100)


@pytest.mark.usefixtures("nothing_is_small")
def test_no_rank_holds_large_coordinates_or_times(folder):
    when = (np.arange(35).reshape(5, 7) * 3600).astype("M8[s]").astype("M8[ns]")
    when[1, 2] = "NaT"
    dataset = climate().assign(when=(DIMS[1:], when), lag=(DIMS[1:], when - when[0, 0]))
    found = ms.load_dataset(path := write(dataset, folder / "a.nc"), split="time")
    assert all(found[name].data.local.size < 35 for name in ("when", "lag", "area"))
    xr.testing.assert_identical(gathered(found), read(path))
    ms.save(folder / "b.nc", found)
    xr.testing.assert_identical(read(folder / "b.nc"), read(path))


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_values_that_have_outgrown_their_packing_are_not_cut_off(folder, suffix):
    found = ms.load_dataset(write(climate(), folder / "a.nc"))
    found["t"].data *= 1000
    ms.save(path := folder / f"a{suffix}", found)
    xr.testing.assert_identical(read(path), gathered(found))


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_data_array_keeps_the_others_and_a_dataset_does_not(folder, suffix):
    found, path = ms.load_dataset(write(climate(), folder / "in.nc")), folder / f"a{suffix}"
    found["time"].attrs.clear()
    ms.save(path, found["t"].isel(lat=[0]))
    for name in ("t", "wind", "t"):
        ms.save(path, found[name])
    wanted = gathered(found[["t", "wind"]]).drop_attrs(deep=False)
    xr.testing.assert_identical(read(path), wanted)
    with pytest.raises(ValueError, match="its 'lat' differs"):
        ms.save(path, found["t"].assign_coords(lat=np.arange(5.0)))
    xr.testing.assert_identical(read(path), wanted)
    ms.save(path, found[["count"]])
    assert list(read(path)) == ["count"]
    ms.save(path := folder / f"b{suffix}", unnamed := found["t"].rename(None))
    xr.testing.assert_identical(
        once(xr.load_dataarray, path), unnamed.copy(data=unnamed.data.gather())
    )


def test_datasets_are_appended_along_their_records(folder):
    path, parts = (
        folder / "a.zarr",
        [climate(start).transpose("time", ...) for start in ("2001-01-01", "2002-01-01")],
    )
    for part in parts:
        ms.save(path, part.assign(t=part["t"].copy(data=ms.shard(part["t"].values))), append=True)
    wanted = xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="override")
    with pytest.raises(ValueError, match="its 'land' differs"):
        ms.save(path, parts[1].assign(land=~parts[1]["land"]), append=True)
    xr.testing.assert_identical(read(path), wanted)


def test_what_cannot_be_saved_is_refused_on_all_ranks(folder):
    ms.save(path := folder / "a.nc", dataset := climate())
    for bad, kind, message in [
        (dataset.assign_coords(lat=np.arange(5.0) + ms.rank()), ms.MismatchError, "'lat'"),
        (dataset.assign_attrs(f=None), ValueError, "attribute 'f'"),
        (dataset.assign(o=("two", np.array([len, 1]))), ValueError, "holds objects"),
        (dataset[["t"]].stack(place=DIMS[1:]), NotImplementedError, "reset_index"),
    ]:
        with pytest.raises(kind, match=message):
            ms.save(path, bad)
    xr.testing.assert_identical(read(path), dataset)


def test_the_engines_variables_are_sharded_from_the_first_call(folder):
    wanted = read(path := write(climate()[["t"]].drop_attrs(), folder / "a.nc")).copy(deep=True)
    opened = partial(xr.open_dataset, path, engine="mpishard", split="lon")
    found = opened().reindex(lat=[60.0, 0.0])
    xr.testing.assert_identical(gathered(found), wanted.reindex(lat=[60.0, 0.0]))
    for each in (found := opened(), wanted):
        each["t"][{"lat": [0, 2], "lon": [1, 3]}] = 1
    assert_like(found, wanted)


@pytest.mark.parametrize("mask_and_scale", [False, {"t": False}])
def test_the_engine_leaves_packed_what_it_is_asked_to(folder, mask_and_scale):
    path, options = write(climate(), folder / "a.nc"), {"mask_and_scale": mask_and_scale}
    found = xr.open_dataset(path, engine="mpishard", **options)
    assert_like(found, once(xr.load_dataset, path, **options))


def test_an_empty_file_keeps_the_order_and_equal_coordinates_are_not_joined(folder):
    late, early = (climate(start)[["t"]].drop_attrs() for start in ("2002-01-01", "2001-01-01"))
    parts = (late, late.isel(time=slice(0)), early)
    paths = [write(part, folder / f"{n}.nc") for n, part in enumerate(parts)]
    assert_like(
        ms.load_dataset(paths),
        xr.concat([read(paths[2]), read(paths[0])], "time", coords="minimal", compat="override"),
    )
    with pytest.raises(ValueError, match="'time' would repeat itself"):
        ms.load_dataset([paths[0], write(late + 1, folder / "member.nc")])


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_records_are_appended_one_by_one_and_stay_in_step(folder, calendar):
    times = xr.date_range(
        "2001", periods=3, freq="7min", calendar=calendar, use_cftime=calendar != "standard"
    )
    lags = np.array([0, 1, 90], "m8[s]")
    notes = np.array(["a", "longer", ""], object)
    wanted = xr.Dataset({"lag": ("time", lags), "note": ("time", notes)}, {"time": times})
    for step in range(3):
        record = wanted.isel(time=[step])
        ms.save(path := folder / "a.zarr", record.assign(note=record.note.astype(str)), append=True)
    for other in (wanted[["lag"]], wanted.assign(more=wanted["lag"]), wanted["lag"]):
        with pytest.raises(ValueError, match="Append the same variables"):
            ms.save(path, other, append=True)
    xr.testing.assert_equal(read(path), wanted)


@pytest.mark.parametrize("suffix", [".nc", ".nc3", ".zarr"])
def test_a_data_array_keeps_the_bounds_and_meets_its_labels_again(folder, suffix):
    dataset = climate()[["t", "ends", "code", "station"]].set_coords(["code", "station"])
    ms.save(path := folder / f"a{suffix}", dataset.assign_coords(depth=[1.0, 2.0]))
    wanted = read(path)
    ms.save(path, ms.load_dataset(path)["t"])
    xr.testing.assert_identical(read(path), wanted)
    with pytest.raises(ValueError, match="its 'code' differs"):
        ms.save(path, dataset["t"].assign_coords(code=dataset["code"].variable[::-1]))


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_data_array_takes_its_coordinates_into_its_group(folder, suffix):
    ms.save(path := folder / f"a{suffix}", (dataset := climate())[["wind"]].drop_attrs())
    ms.save(path, north := dataset["wind"].isel(lat=[0]), name="north/wind")
    xr.testing.assert_equal(once(xr.load_dataset, path, group="north")["wind"], north)


def test_huge_chunks_are_cut(folder, monkeypatch):
    monkeypatch.setattr(encoding, "LARGEST_CHUNK_BYTES", 200)
    dataset = climate()[["wind"]].drop_attrs()
    dataset["wind"].encoding["chunks"] = (10**9, -1, 10**9)
    ms.save(path := folder / "a.zarr", dataset)
    assert np.prod(read(path)["wind"].encoding["chunks"]) * 4 <= 200
    xr.testing.assert_identical(read(path), dataset)


def test_missing_strings_and_types_that_the_output_lacks(folder):
    def make():
        with netCDF4.Dataset(path, "w") as file:
            file.createDimension("time", None)
            file.createVariable("u", "f4", "time")[:] = [1, 2]
            file.createVariable("note", str, "time", fill_value="none")[0] = "first"
            file.createVariable("flag", "S1", "time", fill_value=b" ")[0] = b"1"
            pair = file.createCompoundType(np.dtype([("a", "f4"), ("b", "i4")]), "pair")
            file.createVariable("pairs", pair, "time")[:] = np.ones(2, pair.dtype)

    path = folder / "a.nc"
    once(make)
    wanted = read(path)[["note", "flag"]]
    xr.testing.assert_identical(found := ms.load_dataset(path)[["note", "flag"]], wanted)
    ms.save(folder / "saved.nc", found)
    xr.testing.assert_identical(read(folder / "saved.nc"), wanted)
    for suffix, left_out in ((".nc", ["the array 'pairs'"]), (".zarr", [])):
        target = folder / f"b{suffix}"
        done = convert(str(path), str(target), (), current().place(), lambda share: None)
        assert done.left_out == left_out
        assert read(target)["note"][0] == "first"
    xr.testing.assert_identical(read(folder / "b.nc")[["note", "flag"]], wanted)


@pytest.mark.usefixtures("nothing_is_small")
@pytest.mark.filterwarnings("ignore:Unable to decode time")
@pytest.mark.parametrize(("epoch", "use_cftime"), [("1500", None), ("2000", True)])
def test_large_dates_that_numpy_lacks_stay_plain(folder, epoch, use_cftime):
    days = (DIMS[1:], np.arange(35.0).reshape(5, 7), {"units": f"days since {epoch}-01-01"})
    path = write(xr.Dataset({"when": days}), folder / "a.nc")
    options = {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)} if use_cftime else {}
    found = xr.open_dataset(path, engine="mpishard", **options)
    assert_like(found, once(xr.load_dataset, path, **options))


def test_the_length_of_records_is_not_sought_again_for_each_variable(folder, monkeypatch):
    dataset = xr.Dataset({f"v{n}": ("time", np.arange(3.0)) for n in range(20)})
    dataset.encoding["unlimited_dims"] = {"time"}
    looks, users_of = [], dimensions.users_of
    once(monkeypatch.setattr, dimensions, "users_of", lambda x: looks.append(1) or users_of(x))
    ms.save(path := folder / "a.nc", dataset)
    assert_like(ms.load_dataset(path), dataset)
    assert len(looks) < 10
