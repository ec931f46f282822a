import h5py
import numpy as np
import pytest
from support.files import once, tiles
from support.oracle import assert_holds, assert_same

import mpishard as ms

pytestmark = pytest.mark.spmd(3, algorithms=[""], real=False)
A = np.arange(10 * 12.0).reshape(10, 12)
RECORDS = np.array([(1, 2.5)] * 5, [("n", "i2"), ("é", ">f8")])


def write(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.attrs["title"] = "run"
        file.create_dataset("a/big", data=A.astype(">i4"), chunks=(3, 5), compression="lzf")
        file.create_dataset("a/sparse", A.shape, "f8", chunks=(4, 4), fillvalue=7)[:5] = A[:5]
        file.create_dataset("vectors", (10,), np.dtype(("f8", 12)))[...] = A
        file["records"], file["text"], file["nothing"] = RECORDS, ["a", "bc"], h5py.Empty("f4")
        file["link"], file["dangling"] = h5py.SoftLink("/a/big"), h5py.SoftLink("/none")
        file["records"].attrs.update(unit=np.bytes_("m"), of=file["a"].ref, tags=["x", "y"])
        exotic = {"compression": 300, "allow_unknown_filter": True}
        file.create_dataset("exotic", (4,), "u1", **exotic).id.write_direct_chunk((0,), b"abcd")


def test_files_as_others_write_them(folder):
    once(write, path := folder / "a.hdf5")
    assert_holds(ms.load(path, tiles(), name="link"), A.astype(">i4"))
    assert_holds(ms.load(path, tiles(), name="a/sparse"), np.where(A < 60, A, 7))
    assert_holds(ms.load(path, name="vectors", index=np.s_[::3, 2:]), A[::3, 2:])
    assert_holds(ms.load(path, name="records"), RECORDS)
    info = ms.file_info(path)
    assert list(info) == ["a/big", "a/sparse", "exotic", "link", "records", "text", "vectors"]
    assert info["records"].attrs == {"unit": "m", "tags": ["x", "y"]}
    with pytest.raises(ValueError, match=r"a\.hdf5.*dtype object"):
        ms.load(path, name="text")
    with pytest.raises(ValueError, match="filter 300"):
        ms.load(path, name="exotic")


def test_a_save_keeps_the_rest_and_the_file_does_not_keep_growing(folder):
    once(write, path := folder / "a.h5")
    sizes = []
    for step in range(4):
        ms.save(path, np.full((300, 100), step), name="a/sparse", dims=("y", "x"))
        sizes.append(once(lambda: path.stat().st_size))
    assert max(sizes) < 1.2 * sizes[0]
    with h5py.File(path) as file:  # Having it open does not stand in the way.
        assert file.attrs["title"] == "run"
        assert_same(file["records"][...], RECORDS)
        assert_holds(ms.load(path, name="a/sparse"), np.full((300, 100), 3))
