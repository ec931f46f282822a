import errno

import numpy as np
import pytest
import xarray as xr
import zarr
from support.files import once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms
from mpishard.storage.formats.interface import reported
from mpishard.storage.formats.zarr.store import SyncedStore

pytestmark = [
    pytest.mark.spmd(3, algorithms=[""], real=False),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]
A = np.arange(1.0, 10 * 12 + 1).reshape(10, 12)
STORED = [
    {"zarr_format": 2, "chunks": (3, 5), "order": "F", "dtype": ">f4"},
    {"zarr_format": 3, "chunks": (2, 2), "shards": (4, 6), "dtype": "f8"},
]


@pytest.fixture
def written(monkeypatch):
    """The keys that this process has written."""
    keys, original = [], SyncedStore.set

    async def noting(self, key, value):
        keys.append(key)
        await original(self, key, value)

    monkeypatch.setattr(SyncedStore, "set", noting)
    return keys


@pytest.mark.parametrize("options", STORED)
def test_arrays_as_others_write_them_load_and_grow(folder, options):
    def write():
        array = zarr.create_array(path, name="a/b", shape=A.shape, fill_value=7, **options)
        array[:5] = A[:5]

    path, a = folder / "store", np.where(A > 60, 7, A).astype(options["dtype"])
    once(write)
    assert_holds(ms.load(path, tiles()), a)
    assert_holds(ms.load(path / "a/b", index=np.s_[8:0:-3, 1::5]), a[8:0:-3, 1::5])
    path = once(path.rename, folder / "store.zarr")
    ms.save(path, ms.shard(a[:7], tiles()), append=True)
    ms.save(path, a[1], append=True)
    assert_same(zarr.open_array(path / "a/b")[:], np.vstack([a, a[:7], a[1]], dtype=a.dtype))


@pytest.mark.spmd(3, 6, algorithms=[""], real=False)
def test_each_chunk_is_written_once_and_a_record_costs_only_its_own(folder, written):
    path, elements = folder / "a.zarr", ms.shard(A, tiles())
    for step in range(3):
        once(written.clear)
        ms.save(path, elements + step, dims=("t", "y", "x"), attrs={"last": step}, append=True)
        chunks = [key for key in written if key.startswith("c/")]
        assert len(chunks) == len(set(chunks)) >= 3
        assert all(key.startswith(f"c/{step}/") for key in chunks)
    found = once(xr.load_dataarray, path, engine="zarr")
    assert_same(found.values, np.stack([A, A + 1, A + 2]))
    assert (found.dims, found.attrs) == (("t", "y", "x"), {"last": 2})


@pytest.fixture
def room_for_no_third_chunk(monkeypatch):
    original = SyncedStore.set

    async def failing(self, key, value):
        if key.startswith("c/5/"):
            raise OSError(errno.ENOSPC, "No space left on device")
        await original(self, key, value)

    monkeypatch.setattr(SyncedStore, "set", failing)


@pytest.mark.usefixtures("room_for_no_third_chunk")
def test_a_failed_append_gives_its_room_back(folder):
    ms.save(path := folder / "a.zarr", A[:9])
    with pytest.raises(OSError, match="No space left"):
        ms.save(path, A[:9], append=True)
    assert_holds(ms.load(path), A[:9])
    assert sorted(each.parent.name for each in path.glob("c/*/*")) == ["0", "1", "2"]


def test_what_does_not_fit_is_not_appended(folder):
    path, a = folder / "a.zarr", A.astype("f4")
    for _ in range(2):
        ms.save(path, a[None], name="u", dims=("t", "y", "x"), append=True)
    for record, dims, advice in [
        (a.T, None, "shape"),
        (A, None, "astype"),
        (a, ("x", "y"), "dims"),
    ]:
        with pytest.raises(ValueError, match=rf"(?s)appended to float32\[2,10,12\].*{advice}"):
            ms.save(path, record, name="u", dims=dims, append=True)
    with pytest.raises(ValueError, match="'y' has length 10"):
        ms.save(path, a.T, name="v", dims=("t", "y", "x"), append=True)
    ms.save(path, a, name="v", dims=("t", "y", "x"), append=True)  # It may catch up with u.
    assert_holds(ms.load(path, name="u"), np.stack([a, a]))


@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_consolidated_stores_stay_up_to_date(folder, version):
    path, dims = folder / "a.zarr", ("t", "x")
    earlier = xr.Dataset({"u": (dims, A)}, {"x": np.arange(12)}, {"title": "run"})
    once(lambda: earlier.to_zarr(path, zarr_format=version) and None)
    assert_holds(ms.load(path), A)
    ms.save(path, A[:2], name="u", append=True)
    longer = np.vstack([A, A[:2]])
    ms.save(path, longer - 1, name="v", dims=dims, attrs=ms.file_info(path)["u"].attrs)
    wanted = earlier.drop_vars("u").assign(u=(dims, longer), v=(dims, longer - 1))
    found = once(xr.load_dataset, path, engine="zarr", consolidated=True, zarr_format=version)
    xr.testing.assert_identical(found, wanted)


def test_a_folder_that_is_not_zarr_is_not_replaced(folder):
    path = folder / "a.zarr"
    once(lambda: (path / "thesis").mkdir(parents=True))
    with pytest.raises(ValueError, match="not a zarr folder"):
        ms.load(path)
    with pytest.raises(ValueError, match=r"not a zarr folder.*not replaced"):
        ms.save(path, A)
    once((path / "thesis").rmdir)
    ms.save(path, A)
    assert_holds(ms.load(path), A)


@pytest.mark.parametrize("text", ["", "{", "[]", '{"node_type": "array", "zarr_format": 3}'])
def test_damaged_metadata(folder, text):
    ms.save(folder / "a.zarr", A)
    once((folder / "a.zarr/zarr.json").write_text, text)
    with pytest.raises(ValueError, match="damaged"):
        ms.load(folder / "a.zarr")
    with pytest.raises(ValueError, match="Remove it"):
        ms.save(folder / "a.zarr", A)


def test_labels_make_a_bare_array_one_that_xarray_opens(folder):
    path = folder / "a.zarr"
    ms.save(path, A)
    assert_same(zarr.open(path, mode="r")[...], A)
    ms.save(path, -A, attrs={"units": "K"})
    found = once(xr.load_dataarray, path, engine="zarr")
    assert_same(found.values, -A)
    assert found.attrs == {"units": "K"}


def test_an_array_that_starts_empty_has_chunks_of_many_elements(folder):
    ms.save(path := folder / "a.zarr", A[:0])
    ms.save(path, A[0], append=True)
    assert zarr.open_array(path).chunks == (1, 4)
    with pytest.raises(ValueError, match="one record of a larger array"):
        ms.save(path, A, dims=("t", "y", "x"), append=True)
    assert_holds(ms.load(path), A[:1])


@pytest.mark.parametrize("version", [2, 3])
def test_stored_values_are_saved_with_what_decodes_them(folder, version):
    path, packing = folder / "a.zarr", {"scale_factor": 0.5, "_FillValue": -9}
    field = xr.DataArray([1.5, np.nan], dims="t", name="u")
    field.encoding = {"dtype": "i2", **packing}
    once(lambda: field.to_zarr(path, zarr_format=version) and None)
    assert ms.file_info(path, decode=False)["u"].attrs == packing
    ms.save(path, ms.load(path, decode=False), name="v", dims="t", attrs=packing)
    assert_same(once(xr.load_dataset, path, engine="zarr")["v"].values, field.values)


def test_a_fill_value_that_another_program_has_spelt_out(folder):
    path, attrs = folder / "a.zarr", {"_FillValue": "NaN"}
    once(lambda: zarr.create_array(path, data=A, attributes=attrs).shape)
    assert np.isnan(ms.file_info(path, decode=False)[""].attrs["_FillValue"])
    assert_holds(ms.load(path), A)


def test_an_attribute_may_be_nan(folder):
    dataset = xr.Dataset({"u": ("x", ms.arange(4.0), {"least": np.nan})})
    ms.save(folder / "a.zarr", dataset)
    assert np.isnan(ms.load_dataset(folder / "a.zarr").u.least)


def test_what_zarr_refuses_is_not_blamed_on_the_disk():
    with (
        pytest.raises(ValueError, match=r"^cannot save 'a.zarr': not JSON\.$"),
        reported("save", "a.zarr"),
    ):
        raise ValueError("not JSON")
