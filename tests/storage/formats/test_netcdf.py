import netCDF4
import numpy as np
import pytest
import xarray as xr
from support.files import once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms

pytestmark = pytest.mark.spmd(3, algorithms=[""], real=False)
A = np.arange(-7, 8).reshape(5, 3)
MODELS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC"]
f4 = np.float32


def write(path, model):
    with netCDF4.Dataset(path, "w", format=model) as file:
        file.title = "run"
        dims = file.createDimension("t", None), file.createDimension("x", 3)
        file.createVariable("x", "f4", ["x"])[:] = [1, 2, 3]
        packed = file.createVariable("p", "i2", dims, compression="zlib", fill_value=-1)
        packed[:] = A
        packed.scale_factor = 0.5
        file.createVariable("u", "i4", dims)[:] = A
        if model == "NETCDF4":
            file.createVariable("words", str, ["x"])[:] = np.array(["a", "bc", "é"], object)
            file.createVariable("g/big", ">f4", dims, endian="big")[:] = A
            file.createVariable("g/scalar", "f8")[...] = 2


@pytest.mark.parametrize("model", [*MODELS, "NETCDF4"])
def test_a_save_keeps_the_other_variables_and_the_format(folder, model):
    def contents():
        with netCDF4.Dataset(path) as file:
            kept = file.data_model, file["p"].filters(), file.dimensions["t"].isunlimited()
        with xr.open_datatree(path) as tree:
            return kept, tree.load()

    once(write, path := folder / "a.NC4", model)
    kept, wanted = once(contents)
    assert_holds(ms.load(path, tiles(), name="p"), wanted["p"].values)
    for name in ("u", "new"):
        ms.save(path, ms.shard(A / 3, tiles()), name=name, dims=("t", "x"), attrs={"step": 1})
        wanted[name] = xr.DataArray(A / 3, dims=("t", "x"), attrs={"step": 1})
    still, found = once(contents)
    assert still == kept
    xr.testing.assert_identical(found, wanted)
    if model == "NETCDF4":
        assert_same(ms.load(path, name="g/big").gather(), A.astype("f4"))
        with pytest.raises(ValueError, match="dtype object"):
            ms.load(path, name="words")


@pytest.mark.parametrize("model", MODELS[:3])
def test_a_classic_file_that_lacks_records_is_refused(folder, model):
    once(write, path := folder / "a.nc", model)
    whole = once(path.read_bytes)
    for damaged in (whole[:-1], whole[:4] + b"\x7f" + whole[5:]):
        once(path.write_bytes, damaged)
        with pytest.raises(ValueError, match=r"truncated\. Its header describes"):
            ms.load(path, name="u")


def test_a_variable_is_not_replaced_at_the_cost_of_another(folder):
    def add_own_type():
        with netCDF4.Dataset(path, "a") as file:
            file.createVariable(
                "sky", file.createEnumType("u1", "kind", {"clear": 0}), fill_value=0
            )

    def kinds():
        with netCDF4.Dataset(path) as file:
            return file["sky"].datatype.enum_dict

    ms.save(path := folder / "a.nc", A, name="u")
    once(add_own_type)
    ms.save(path, -A, name="u")
    assert_holds(ms.load(path, name="u"), -A)
    assert once(kinds) == {"clear": 0}


def test_netcdf_4_is_known_without_a_suffix(folder):
    once(write, path := folder / "wrfout_d01_2020-01-01_00:00:00", "NETCDF4")
    assert_holds(ms.load(path, name="p"), np.where(A == -1, np.nan, A / 2))
    attrs = ms.file_info(once(path.rename, folder / "a.h5"), decode=False)["p"].attrs
    assert {key: np.shape(attrs[key]) for key in attrs} == {"_FillValue": (), "scale_factor": ()}
