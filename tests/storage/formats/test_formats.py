"""What holds for every format."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from support import draw
from support.files import flip_bytes, once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms
from mpishard.storage.formats import slabs

pytestmark = pytest.mark.spmd(3, algorithms=[""], real=False)
NAMED = (".zarr", ".h5", ".nc")
named = pytest.mark.parametrize("suffix", NAMED)
every = pytest.mark.parametrize("suffix", [".npy", *NAMED])
A = np.arange(7 * 9.0).reshape(7, 9)


def by_its_library(path, name=None):
    match path.suffix.lower():
        case ".npy":
            return np.load(path)
        case ".zarr":
            return np.asarray(zarr.open_array(path, path=name or "", mode="r")[...])
        case ".h5":
            with h5py.File(path) as file:
                return file[name or "data"][...]
    with netCDF4.Dataset(path, auto_complex=True) as file:
        file.set_auto_mask(False)
        return np.asarray(file[name or "data"][...])


def by_xarray(path):
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4")


@pytest.fixture
def tiny_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 400)


def random_index(rng, shape):
    entries = []
    for n in shape:
        ends = (draw.pick(rng, [None, None, int(rng.integers(-n - 1, n + 2))]) for _ in "ab")
        piece = slice(*ends, draw.pick(rng, [None, 1, 2, 3, -1, -2]))
        entries.append(int(rng.integers(-n, n)) if n and rng.random() < 0.2 else piece)
    entries.insert(rng.integers(len(shape) + 1), draw.pick(rng, [None, ...]))
    return tuple(entries)


@pytest.mark.spmd(algorithms=[""], real=False)
@pytest.mark.usefixtures("tiny_slabs")
@every
@pytest.mark.parametrize("draws", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_random_arrays_layouts_and_slices(ranks, folder, suffix, draws):
    rng = np.random.default_rng([ranks, draws, *suffix.encode()])
    for n in range(draws):
        shape = draw.shape(rng)[:3]
        a = (rng.random(shape) * 99 * np.ones(shape)).astype(draw.pick(rng, ["f8", "i2", "c8"]))
        a, path, mesh = np.asarray(a), folder / f"höhe {n}{suffix.upper()}", draw.mesh(rng, ranks)
        ms.save(path, ms.shard(a, draw.sharding(rng, mesh, shape, halo=rng.random() < 0.3)))
        assert_same(once(by_its_library, path), a)
        assert_holds(ms.load(path, draw.sharding(rng, mesh, shape, halo=rng.random() < 0.3)), a)
        index = random_index(rng, shape)
        wanted = np.asarray(np.concatenate([a, a])[index] if shape else a[index])
        sharding = draw.sharding(rng, mesh, wanted.shape)
        assert_holds(ms.load([path] * (2 if shape else 1), sharding, index=index), wanted)


@pytest.mark.spmd(4)
@pytest.mark.parametrize("suffix", [".zarr", ".nc"])  # All ranks write, and one does.
def test_tiles_under_each_algorithm(folder, suffix):
    ms.save(folder / f"a{suffix}", ms.shard(A, tiles()))
    assert_holds(ms.load(folder / f"a{suffix}", tiles()), A)


@named
def test_scalars_empty_arrays_and_other_dtypes(folder, suffix):
    path = folder / f"a{suffix}"
    for a in (np.array(2.5), np.zeros((0, 3)), np.zeros((3, 0), "u1"), A > 9, A.astype(">f4")):
        ms.save(path, a)
        x = ms.load(path)
        assert_same(x.gather().astype(a.dtype), a)
        assert x.dtype.newbyteorder("=") == a.dtype.newbyteorder("=")
    assert list(folder.iterdir()) == [path]


def test_files_of_mixed_formats_join(folder):
    parts = {"a.npy": A[:2].astype(">i4"), "b.h5": A[2:2], "c.nc": A[2:3], "d.zarr": A[3:]}
    for name, part in parts.items():
        ms.save(folder / name, part)
    paths = [folder / name for name in parts]
    assert_holds(ms.load(paths, tiles()), A)
    assert_holds(ms.load(iter(paths), index=np.s_[::-2, 4]), A[::-2, 4])
    ms.save(folder / "e.npy", A.T)
    with pytest.raises(ValueError, match=r"e\.npy' holds float64\[9,7\]"):
        ms.load([*paths, folder / "e.npy"])
    with pytest.raises(ValueError, match="at least one path"):
        ms.load([])


@pytest.mark.usefixtures("tiny_slabs")
def test_slices_of_a_fortran_order_file(folder):
    rng, a = np.random.default_rng(0), np.asfortranarray(np.arange(990).reshape(9, 10, 11))
    once(np.save, folder / "a.npy", a)
    for index in [random_index(rng, a.shape) for _ in range(10)]:
        assert_holds(ms.load(folder / "a.npy", index=index), np.asarray(a[index]))
    for index in (9, [1, 2], True, (0, 0, 0, 0)):
        with pytest.raises(IndexError):
            ms.load(folder / "a.npy", index=index)


@named
def test_names_dims_and_attrs_come_back_in_xarray(folder, suffix):
    path, attrs = folder / f"a{suffix}", {"units": "°C", "step": np.int64(3), "range": [0.5, 2.0]}
    attrs["final"] = True
    ms.save(path, A, name="u", dims=("y", "x"))
    ms.save(path, np.arange(9.0), name="x", dims=["x"])
    assert_holds(ms.load(path), A)  # Coordinates do not count.
    ms.save(path, A[:3], name="v", dims=("z", "x"))
    ms.save(path, A[:2], name="v", dims=("z", "x"), attrs=attrs)
    ms.save(path, -np.arange(9.0), name="x", dims="x")
    ms.save(path, A.T, name="deep/er/w")
    wanted = xr.Dataset(
        {"u": (("y", "x"), A), "v": (("z", "x"), A[:2], attrs)}, {"x": -np.arange(9.0)}
    )
    xr.testing.assert_identical(once(by_xarray, path), wanted)
    assert_same(once(by_its_library, path, "deep/er/w"), A.T)
    info = ms.file_info(path)
    assert list(info) == ["deep/er/w", "u", "v", "x"]
    assert (info["v"].shape, info["v"].dtype, info["v"]["dims"]) == ((2, 9), "f8", ("z", "x"))
    np.testing.assert_equal(info["v"].attrs, attrs)
    assert_holds(ms.load(path, name="/deep/er/w"), A.T)
    for name in (None, "q", "deep"):
        with pytest.raises(ValueError, match="'deep/er/w', 'u', 'v', 'x'"):
            ms.load(path, name=name)
    with pytest.raises(ValueError, match="'x' has length 9"):
        ms.save(path, A, name="q", dims=("x", "y"))
    with pytest.raises(ValueError, match="is a group"):
        ms.save(path, A, name="deep")
    with pytest.raises(ValueError, match="not a group"):
        ms.save(path, A, name="u/inner")


@named
def test_dims_need_no_name(folder, suffix):
    ms.save(folder / f"a{suffix}", A, dims=("y", "x"))
    assert once(by_xarray, folder / f"a{suffix}")["data"].dims == ("y", "x")


def test_what_cannot_be_stored_is_refused_and_nothing_is_lost(folder):
    for suffix in (".npy", *NAMED):
        ms.save(
            folder / f"a{suffix}",
            A,
        )
    for suffix, a, options, message in [
        *((suffix, A, {"append": True}, "only zarr") for suffix in (".npy", ".h5", ".nc")),
        (".npy", A, {"name": "u"}, "holds one array"),
        (".zarr", A, {"name": "u"}, "an array and not a group"),
        (".zarr", A, {"name": "../u"}, "cannot be an array's name"),
        (".zarr", A, {"dims": ["x"]}, "an array that has 2"),
        (".zarr", A, {"attrs": {"f": len}}, "attribute 'f'"),
        (".h5", A, {"attrs": {"f": None}}, "attribute 'f'"),
        (".nc", A, {"attrs": {"f": {}}}, "attribute 'f'"),
        (".nc3", A[:, :0], {}, "only the first dimension can be empty"),
        (".h5", A.astype("U4"), {}, "no type for <U4"),
        (".nc", A.astype("f2"), {}, "no type for float16"),
    ]:
        with pytest.raises(ValueError, match=message):
            ms.save(folder / f"a{suffix}", a, **options)
    assert_holds(ms.load(sorted(folder.iterdir())), np.tile(A, (4, 1)))


@named
def test_a_foreign_file_is_neither_loaded_nor_replaced(folder, suffix):
    path = folder / f"a{suffix}"
    with pytest.raises(FileNotFoundError, match="no such file"):
        ms.file_info(path)
    once(path.write_text, "1,2,3\n" * 200)
    with pytest.raises(ValueError, match=f"cannot load .*a{suffix}"):
        ms.load(path)
    with pytest.raises(ValueError, match="Remove it"):
        ms.save(path, A, name="u")
    assert path.read_text() == "1,2,3\n" * 200


@pytest.mark.parametrize("suffix", [".h5", ".nc", ".nc3"])
def test_a_truncated_file_is_refused(folder, suffix):
    path = folder / f"a{suffix}"
    ms.save(path, A)
    whole = once(path.read_bytes)
    for size in (len(whole) - 1, len(whole) // 2, 30, 0):
        once(path.write_bytes, whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            ms.load(path)


@pytest.mark.parametrize("suffix", [".h5", ".nc"])
def test_a_damaged_heap_on_which_hdf5_would_loop_is_refused(folder, suffix):
    ms.save(path := folder / f"a{suffix}", A, name="u", dims=("y", "x"))
    whole = once(path.read_bytes)
    size = whole.index(b"GCOL") + 24  # That of the heap's first object.
    for byte in (b"\0", b"\xff"):
        once(path.write_bytes, whole[:size] + 8 * byte + whole[size + 8 :])
        with pytest.raises(ValueError, match=r"damaged.*heap"):
            ms.load(path)
    with pytest.raises(ValueError, match=r"cannot be read.*heap"):
        ms.save(path, A, name="u")


@pytest.mark.spmd(3, algorithms=[""])
def test_a_damaged_chunk_that_one_rank_meets_raises_on_all(folder):
    a = np.random.default_rng(0).random((60, 50))

    def write():
        with h5py.File(folder / "a.h5", "w") as file:
            data = file.create_dataset("a", data=a, chunks=(20, 50), compression="gzip")
            offset = data.id.get_chunk_info(2).byte_offset
        flip_bytes(folder / "a.h5", offset + 50)
        zarr.create_array(folder / "a.zarr", data=a, chunks=(20, 50))
        (folder / "a.zarr/c/2/0").write_bytes((folder / "a.zarr/c/2/0").read_bytes()[:-9])

    once(write)
    for name in ("a.h5", "a.zarr"):
        with pytest.raises(ValueError, match="damaged") as caught:
            ms.load(folder / name)
        assert (caught.type, str(caught.value)) == ms.bcast((caught.type, str(caught.value)), 2)
        assert_holds(ms.load(folder / name, index=np.s_[:40]), a[:40])


def test_a_header_that_claims_more_than_memory_is_refused(folder):
    def write():
        zarr.create_array(folder / "a.zarr", shape=(10**9, 10**9), chunks=(99, 99), dtype="f8")
        zarr.create_array(folder / "b.zarr", shape=(9, 9), chunks=(10**8, 10**8), dtype="f8")
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("a", (10**8, 10**8), "f8", chunks=(99, 99))

    once(write)
    for name in ("a.zarr", "a.h5", "b.zarr"):
        with pytest.raises(MemoryError, match="the memory holds"):
            ms.load(folder / name)
    for name in ("a.zarr", "a.h5"):
        assert_holds(ms.load(folder / name, index=np.s_[-3:, :: 10**9]), np.zeros((3, 1)))


def test_under_jit(folder):
    path = folder / "a.h5"

    @ms.jit
    def double(step):
        u = ms.load(path, name="u", index=np.s_[::-1])
        ms.save(path, 2 * u, name="u", dims=("y", "x"), attrs={"step": step})

    ms.save(path, A, name="u")
    double(1)
    double(2)
    assert_holds(ms.load(path), 4 * A)
    assert ms.file_info(path)["u"].attrs == {"step": 2}
    ms.save(path, A.T, name="u")
    double(2)  # The file has another shape now.
    assert_holds(ms.load(path), 2 * A.T[::-1])
