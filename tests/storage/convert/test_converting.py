import os
from itertools import product

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from support.oracle import assert_same

import mpishard as ms
from mpishard.executor.context import current
from mpishard.storage.convert import converting, rechunking
from mpishard.storage.formats import slabs

SUFFIXES = ("npy", "zarr", "h5", "nc")
FIELD = np.arange(7 * 11 * 5.0).reshape(7, 11, 5)


def convert(source, target, *names, report=lambda share: None):
    return converting.convert(str(source), str(target), names, current().place(), report)


def once(action):
    return current().place().communicator.on_first_rank(action)


def ocean():
    salt = (("t", "y", "x"), FIELD, {"units": "psu"})
    coords = {"t": np.arange("2020-01-01", "2020-01-08", dtype="M8[D]"), "x": np.arange(5.0)}
    return xr.Dataset({"salt": salt, "wet": (("y", "x"), FIELD[0] > 9), "g": 9.81}, coords)


@pytest.fixture
def tiny_slabs(monkeypatch):
    for module in (slabs, rechunking):
        monkeypatch.setattr(module, "SLAB_BYTES", 640)


@pytest.mark.spmd(2, algorithms=[""])
@pytest.mark.usefixtures("tiny_slabs")
def test_between_all_formats(folder):
    labels = {"dims": ("t", "y", "x"), "attrs": {"units": "m"}}
    for suffix in SUFFIXES:
        ms.save(folder / f"in.{suffix}", FIELD, **({} if suffix == "npy" else labels))
    for source, target in product(SUFFIXES, repeat=2):
        out, shares = folder / f"{source}.{target}", []
        (result,) = convert(folder / f"in.{source}", out, report=shares.append).copies
        assert_same(ms.load(out).gather(), FIELD)
        assert ms.rank() or (shares == sorted(shares) and shares[-1] == 1)
        assert bool(result.left_out) == (target == "npy" != source)
        if "npy" not in (source, target):
            (info,) = ms.file_info(out).values()
            assert {"dims": info.dims, "attrs": info.attrs} == labels
    assert len(os.listdir(folder)) == 20


@pytest.mark.spmd(1, 6, algorithms=[""])
@pytest.mark.usefixtures("tiny_slabs")
def test_odd_arrays(folder):
    records = np.array([(1, 2.5), (3, 4.5)], [("a", "i2"), ("b", ">f8")])
    for a in (np.array(2.5), np.zeros((0, 3)), records, np.asfortranarray(FIELD.astype(">i4"))):
        once(lambda a=a: np.save(folder / "a.npy", a))
        convert(folder / "a.npy", folder / "a.h5", "deep/u")
        convert(folder / "a.h5", folder / "b.npy", "/deep/u")
        assert_same(np.load(folder / "b.npy"), a)


@pytest.mark.spmd(1, 3, algorithms=[""])
@pytest.mark.usefixtures("tiny_slabs")
@pytest.mark.parametrize("suffix", ["npy", "zarr"])
def test_chunks_across_the_slabs_are_decoded_once(folder, suffix):
    def write():
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("u", data=FIELD, chunks=(7, 2, 2), compression="gzip")

    once(write)
    (result,) = convert(folder / "a.h5", folder / f"b.{suffix}").copies
    assert rechunking.cuts_across_chunks(result.entry)
    assert_same(ms.load(folder / f"b.{suffix}").gather(), FIELD)
    assert sorted(os.listdir(folder)) == ["a.h5", f"b.{suffix}"]


@pytest.mark.spmd(2, algorithms=[""])
def test_a_whole_dataset_goes_round(folder):
    once(lambda: ocean().to_netcdf(folder / "a.nc"))
    for source, target in (("a.nc", "b.zarr"), ("b.zarr", "c.h5"), ("c.h5", "d.nc")):
        assert len(convert(folder / source, folder / target).copies) == 5
    convert(folder / "d.nc", folder / "b.zarr")  # Nothing that is there is lost.
    for name in ("b.zarr", "d.nc"):
        assert once(lambda name=name: xr.load_dataset(folder / name).identical(ocean()))
    assert sorted(os.listdir(folder)) == ["a.nc", "b.zarr", "c.h5", "d.nc"]


@pytest.mark.spmd(2, algorithms=[""])
def test_labels_that_do_not_fit_are_left_out(folder):
    attrs = {"units": "m", "nested": {"a": 1}, "none": None}
    options = {"data": FIELD[0], "attributes": attrs, "dimension_names": ("y", "a/b")}
    once(lambda: zarr.create_array(folder / "a.zarr", **options).shape)
    for suffix in ("h5", "nc"):
        (result,) = convert(folder / "a.zarr", folder / f"b.{suffix}").copies
        assert result.left_out == ["the dims", "the attribute 'nested'", "the attribute 'none'"]
        assert ms.file_info(folder / f"b.{suffix}")["data"].attrs == {"units": "m"}


@pytest.mark.spmd(2, algorithms=[""])
def test_refusals_change_nothing(folder):
    for name, a in {"u": FIELD, "when": np.zeros(2000, "M8[s]"), "x": FIELD}.items():
        ms.save(folder / "a.zarr", a, name=name)
    ms.save(folder / "kept.h5", FIELD, name="precious")
    once(lambda: np.save(folder / "objects.npy", np.zeros(2, object)))
    once(lambda: (folder / "link.h5").symlink_to("kept.h5"))
    once(lambda: (folder / "text.nc").write_text("1,2,3"))
    before = sorted(folder.rglob("*"))
    for source, target, names, message in [
        ("a.zarr", "b.npy", [], "several arrays.*\n.*'u', 'when'"),
        ("a.zarr", "b.h5", ["v"], "no array named 'v'.*\n.*'u', 'when'"),
        ("a.zarr", "b.npy", ["u", "when"], "room for one"),
        ("a.zarr", "b.h5", ["u", "when"], f"cannot save '{folder}/b.h5': HDF5 has no type"),
        ("a.zarr", "kept.h5", [], "would lose 'precious'"),
        ("a.zarr", "text.nc", [], "cannot be read, so it is not replaced"),
        ("a.zarr", "a.zarr/", [], "same file"),
        ("kept.h5", "link.h5", [], "same file"),
        ("a.zarr", "a.zarr/u/b.npy", ["u"], "inside"),
        ("a.zarr/u", "a.zarr", [], "inside"),
        ("objects.npy", "b.h5", [], "holds objects"),
        ("text.nc", "b.h5", [], "damaged"),
        ("none.npy", "b.h5", [], "no such file"),
        ("kept.h5", "b.txt", [], "End the name in"),
        ("kept.h5", "none/b.zarr", [], "no folder"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            convert(folder / source, f"{folder}/{target}", *names)
    ms.barrier()
    assert sorted(folder.rglob("*")) == before
    convert(folder / "a.zarr", folder / "kept.h5", "u")
    assert list(ms.file_info(folder / "kept.h5")) == ["precious", "u"]


@pytest.mark.spmd(2, algorithms=[""])
@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_a_stop_after_some_arrays_leaves_the_earlier_file(folder, suffix):
    def stop(share):
        if share > 0.5:
            raise InterruptedError("stopped")

    once(lambda: ocean().to_netcdf(folder / "a.nc"))
    out = folder / f"b.{suffix}"
    ms.save(out, np.ones(3), name="x")
    with pytest.raises(OSError, match="stopped"):
        convert(folder / "a.nc", out, report=stop)
    ms.barrier()
    assert_same(ms.load(out).gather(), np.ones(3))
    assert sorted(os.listdir(folder)) == ["a.nc", out.name]
