"""Files as other programs write them."""

import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
from support.files import once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms
from mpishard.executor.context import current
from mpishard.storage.convert.converting import convert

pytestmark = [
    pytest.mark.spmd(1, 3, algorithms=[""], real=False),
    pytest.mark.filterwarnings("ignore:Consolidated"),
]
A = np.arange(7 * 9.0).reshape(7, 9)


def converted(source, target):
    return convert(str(source), str(target), (), current().place(), lambda share: None)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz(folder, savez):
    arrays = {"a": A, "f": np.asfortranarray(A, ">i4"), "s": np.array(2.5), "e": A[:0]}
    once(savez, path := folder / "a.npz", objects=np.zeros(2, object), **arrays)
    for name, a in arrays.items():
        assert_holds(ms.load(path, tiles() if a.ndim else None, name=name), a)
    assert_holds(
        ms.load([path, path], name="a", index=np.s_[::-2, 3:]), np.vstack([A, A])[::-2, 3:]
    )
    assert list(ms.file_info(path)) == sorted([*arrays, "objects"])
    with pytest.raises(ValueError, match="dtype object"):
        ms.load(path, name="objects")


@pytest.mark.parametrize(("version", "with_folder"), [(2, True), (3, False)])
def test_zipped_zarr(folder, version, with_folder):
    def write():
        dataset.to_zarr(folder / "a.zarr", zarr_format=version)
        where = (folder, "a.zarr") if with_folder else (folder / "a.zarr",)
        return shutil.make_archive(folder / "a.zarr", "zip", *where)

    dataset = xr.Dataset({"u": (("y", "x"), A)}, {"x": np.arange(9)}, {"title": "run"})
    dataset["u"].encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "chunks": (2, 4)}
    assert_holds(ms.load(path := once(write), tiles()), A)
    assert ms.load_dataset(path).attrs == dataset.attrs


def test_matlab(folder):
    def write():
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("a", data=A).attrs["MATLAB_class"] = np.bytes_("double")
            file["#refs#/b"] = [1.0]
        with open(path, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")
        scipy.io.savemat(folder / "old.mat", {"a": A})

    path = folder / "a.mat"
    once(write)
    assert_holds(ms.load(path, tiles()), A)
    with pytest.raises(ValueError, match=r"before 7\.3.*\n.*loadmat"):
        ms.load(folder / "old.mat")


def test_an_array_that_numpy_cannot_hold_leaves_the_others_readable(folder):
    def write():
        quad = h5py.h5t.IEEE_F64LE.copy()
        quad.set_size(16)
        quad.set_precision(128)
        quad.set_fields(127, 112, 15, 0, 112)
        with h5py.File(path, "w") as file:
            file["a"], file["words"] = A, ["a", "é"]
            h5py.h5d.create(file.id, b"quad", quad, h5py.h5s.create_simple((3,)))

    path = folder / "a.h5"
    once(write)
    assert {name: each.shape for name, each in ms.file_info(path).items()} == {
        "a": (7, 9),
        "quad": (3,),
        "words": (2,),
    }
    with pytest.raises(ValueError, match="'quad' has a type that NumPy lacks"):
        ms.load(path, name="quad")
    assert converted(path, folder / "b.zarr").left_out == ["the array 'quad'"]
    assert once(xr.load_dataset, folder / "b.zarr")["words"].values.tolist() == ["a", "é"]
    ms.save(path, -A, name="a")
    assert "quad" in ms.file_info(path)


def test_a_variable_that_lacks_the_last_records_has_fill_values_there(folder):
    def write():
        with netCDF4.Dataset(path, "w") as file:
            dims = file.createDimension("y", 7), file.createDimension("t", None)
            file.createVariable("long", "f8", dims)[:, :9] = A
            file.createVariable("short", "i2", dims, fill_value=-1)[:, :4] = A[:, :4]
            file.createVariable("none", "f4", dims[::-1])

    path, wanted = folder / "a.nc", np.where(np.arange(9) < 4, A, np.nan).astype("f4")
    once(write)
    for index in (np.s_[:], np.s_[::-2, 1::2], np.s_[:, 5:]):
        assert_holds(ms.load(path, tiles(), name="short", index=index), wanted[index])
    assert_holds(ms.load(path, name="none"), np.full((9, 7), netCDF4.default_fillvals["f4"], "f4"))
    ms.save(path, -A, name="long")
    assert_holds(ms.load(path, name="short"), wanted)


def test_a_virtual_dataset_needs_its_sources(folder):
    def write():
        layout = h5py.VirtualLayout(A.shape, A.dtype)
        for name, rows in (("top.h5", np.s_[:3]), (str(folder / "bottom.h5"), np.s_[3:])):
            with h5py.File(folder / name, "w") as file:
                file["u"] = A[rows]
            layout[rows] = h5py.VirtualSource(name, "u", A[rows].shape)
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_virtual_dataset("u", layout)

    once(write)
    assert_holds(ms.load(folder / "a.h5"), A)
    ms.save(folder / "bottom.h5", A, name="v")
    once((folder / "top.h5").unlink)
    with pytest.raises(ValueError, match=r"source 'u' in 'top\.h5' is missing"):
        ms.load(folder / "a.h5")


@pytest.mark.skipif(not netCDF4.__has_zstandard_support__, reason="this build cannot write it")
def test_netcdf_with_the_compression_that_only_its_library_has(folder):
    def write():
        with netCDF4.Dataset(folder / "a.nc", "w") as file:
            dims = file.createDimension("y", 7), file.createDimension("x", 9)
            file.createVariable("u", "f8", dims, compression="zstd")[:] = A

    once(write)
    assert_holds(ms.load(folder / "a.nc", tiles()), A)


def test_netcdfs_own_library_can_go_on_with_a_saved_file(folder):
    def add():
        with netCDF4.Dataset(path, "a") as file:
            assert (file.data_model, file["u"].units) == ("NETCDF4", "K")
            file.createVariable("v", "f8", ("y", file.createDimension("z", 9)))[:] = -A
            file["u"].units = "°C"

    ms.save(path := folder / "a.nc", A, name="u", dims=("y", "x"), attrs={"units": "K"})
    once(add)
    ms.save(path, A.T, name="w", dims=("new", "y"))
    found = once(xr.load_dataset, path)
    assert {name: each.dims for name, each in found.items()} == {
        "u": ("y", "x"),
        "v": ("y", "z"),
        "w": ("new", "y"),
    }
    assert_same(found["v"].values, -A)
