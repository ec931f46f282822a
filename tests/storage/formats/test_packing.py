"""Packing and fill values mean the same in every format: what xarray makes of them."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from support import draw
from support.files import once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms
from mpishard.executor.context import current
from mpishard.storage.convert.converting import convert
from mpishard.storage.formats.packing import Packing

pytestmark = [
    pytest.mark.spmd(3, algorithms=[""], real=False),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning", "ignore:Consolidated"),
]
A = np.arange(-7, 8).reshape(5, 3)
f4, f8 = np.float32, np.float64


def drawn(rng):
    dtype = np.dtype(draw.pick(rng, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"]))
    stored, attrs = A.astype(dtype), {}
    own = [dtype.type(0), dtype.type(3), stored[0, 0]]
    foreign = [f8(np.nan), f8(1e20), f4(np.nan), f8(2), f8(2.5)]
    if dtype.kind != "f" and rng.random() < 0.3:
        attrs["_Unsigned"], foreign = draw.pick(rng, ["true", "false"]), []
    if dtype.kind != "f" and dtype.itemsize > 2:  # xarray would round these before it compares.
        own.pop()
    if rng.random() < 0.6:
        attrs["_FillValue"] = draw.pick(rng, own + foreign)
    if rng.random() < 0.3:
        attrs["missing_value"] = draw.pick(rng, [*own[:2], *foreign, np.array([1, 2], dtype)])
    for key, value in (("scale_factor", 0.1), ("add_offset", 273.1)):
        if rng.random() < 0.5:
            attrs[key] = draw.pick(rng, [f4, f8])(value)
    return stored, attrs


def by_xarray(stored, attrs):
    return xr.decode_cf(xr.Dataset({"u": (("y", "x"), stored, attrs)}))["u"]


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_drawn_attributes_decode_as_in_xarray_and_encode_back():
    rng = np.random.default_rng(0)
    for _ in range(600):
        stored, attrs = drawn(rng)
        packing, wanted = Packing(stored.dtype, attrs), by_xarray(stored, attrs).values
        found = packing.decoded(stored.copy())
        assert found.dtype == wanted.dtype, (stored.dtype, attrs)
        np.testing.assert_array_equal(found, wanted, str((stored.dtype, attrs)))
        if stored.itemsize <= 2:
            np.testing.assert_array_equal(packing.decoded(packing.encoded(found)), found)


def write_classic(path, cases):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_DATA") as file:
        dims = file.createDimension("y", 5), file.createDimension("x", 3)
        for name, (stored, attrs) in cases.items():
            variable = file.createVariable(name, stored.dtype, dims)
            variable[:] = stored
            variable.setncatts({key.replace("_Fill", "xFill"): x for key, x in attrs.items()})
    # The library would cast a fill value, and its way to rename one is not safe beside threads.
    path.write_bytes(path.read_bytes().replace(b"xFillValue", b"_FillValue"))


def write_hdf5(path, cases):
    with h5py.File(path, "w") as file:
        for name, (stored, attrs) in cases.items():
            file.create_dataset(name, data=stored).attrs.update(attrs)


def write_zarr(path, cases, version):
    stored = xr.Dataset({name: (("y", "x"), *case) for name, case in cases.items()})
    for variable in stored.values():
        fill = variable.attrs.get("_FillValue", 0)
        if variable.dtype.kind != "f" and not abs(fill) < 1e19:  # zarr refuses these.
            del variable.attrs["_FillValue"]
        elif fill == 2.5:
            variable.attrs["_FillValue"] = 2
    stored.to_zarr(path, zarr_format=version)


@pytest.mark.parametrize(
    ("name", "write", "engine"),
    [
        ("a.nc", write_classic, "netcdf4"),
        ("no suffix", write_hdf5, "netcdf4"),
        ("a.zarr", lambda *arguments: write_zarr(*arguments, 2), "zarr"),
        ("store", lambda *arguments: write_zarr(*arguments, 3), "zarr"),
    ],
)
def test_every_format_decodes_as_in_xarray_also_after_conversion(folder, name, write, engine):
    rng = np.random.default_rng(list(name.encode()))
    cases = {f"v{n}": drawn(rng) for n in range(8)}
    once(write, path := folder / name, cases)
    wanted, info = once(xr.load_dataset, path, engine=engine), ms.file_info(path)
    for key, (stored, _) in cases.items():
        assert (info[key].dtype, info[key].attrs) == (wanted[key].dtype, {})
        assert_holds(ms.load(path, tiles(), name=key), wanted[key].values)
        assert_holds(ms.load(path, name=key, decode=False), stored)
    for other in ("b.nc", "b.zarr"):
        convert(str(path), str(folder / other), (), current().place(), lambda share: None)
        found = once(xr.load_dataset, folder / other)
        for key in cases:
            assert_same(found[key].values, wanted[key].values)


@pytest.mark.parametrize("fill", [np.nan, 1e20])
@pytest.mark.parametrize("write", [write_classic, write_hdf5])
def test_a_fill_value_that_no_element_can_have_marks_none_and_is_kept(folder, fill, write):
    attrs = {"_FillValue": f8(fill), "scale_factor": f8(0.5)}
    once(write, path := folder / "a.nc", {"u": (A.astype("i2"), attrs), "v": (A.astype("i2"), {})})
    for name in ("v", "w"):
        ms.save(path, A / 3, name=name)
        assert_holds(ms.load(path, name="u"), A / 2)
        np.testing.assert_equal(ms.file_info(path, decode=False)["u"].attrs, attrs)


def test_a_scale_that_is_no_number_is_named(folder):
    once(
        lambda: (
            zarr.create_array(folder / "a.zarr", data=A, attributes={"scale_factor": "1/2"}).shape
        )
    )
    with pytest.raises(ValueError, match=r"scale_factor is '1/2'.*\n.*decode=False"):
        ms.load(folder / "a.zarr")
    assert_holds(ms.load(folder / "a.zarr", decode=False), A)
    assert ms.file_info(folder / "a.zarr")[""].shape == A.shape
