import errno
import io

import numpy as np
import pytest
from support import draw
from support.oracle import assert_holds, assert_same

import mpishard as ms
from mpishard import Sharding
from mpishard.storage.formats import raw

pytestmark = pytest.mark.spmd


def tiles():
    return Sharding(ms.make_mesh((-1, -1), ("x", "y")), "y", "x")


def write(path, content):
    ms.barrier()
    if ms.rank() == 0:
        path.write_bytes(content if isinstance(content, bytes) else npy_bytes(content))
    ms.barrier()
    return path


def npy_bytes(a, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, a, version)
    return file.getvalue()


@pytest.fixture
def tiny_stripes(monkeypatch):
    """So that small files take many rounds, and elements straddle the writers' stretches."""
    monkeypatch.setattr(raw, "_STRIPE_BYTES", 448)
    monkeypatch.setattr(raw, "_SIEVE_BYTES", 100)
    monkeypatch.setattr(raw, "_LEAST_RUN_BYTES", 16)
    monkeypatch.setattr(raw, "_MOST_GAP_BYTES", 24)
    monkeypatch.setattr(raw, "_MOST_RUNS", 3)
    monkeypatch.setattr(raw, "_ALIGNMENTS", (16, 64))


@pytest.mark.usefixtures("tiny_stripes")
@pytest.mark.parametrize("draws", [4, pytest.param(15, marks=pytest.mark.slow)])
def test_random_files_and_layouts(ranks, folder, draws):
    rng = np.random.default_rng([ranks, draws])
    for n in range(draws):
        shape = draw.shape(rng)[:3]
        a = draw.array(rng, shape)
        path = write(folder / "in.npy", a.copy(order=draw.pick(rng, "CF")))
        sharding = draw.sharding(rng, draw.mesh(rng, ranks), shape, halo=rng.random() < 0.3)
        x = ms.load(path, sharding)
        assert_holds(x, a)
        ms.save(folder / f"{n}.npy", x)
        assert_same(np.load(folder / f"{n}.npy"), a)


@pytest.mark.spmd(2, algorithms=[""])
def test_long_rows_go_straight_to_their_places(folder):
    a = np.arange(1031 * 2051.0).reshape(1031, 2051)
    mesh = ms.make_mesh((-1,), ("x",))
    for elements in (a, a.reshape(2051, 1031), a.ravel()[:50_005].reshape(5, -1)):
        path = write(folder / f"{len(elements)}.npy", elements)
        assert_holds(ms.load(path, ms.Sharding(mesh, None, "x")), elements)
        assert_holds(ms.load(path, ms.Sharding(mesh, "x", halo=1)), elements)


def test_the_file_is_the_one_numpy_writes(folder):
    a = np.arange(300 * 500.0).reshape(300, 500)
    path = folder / "höhe 2.NPY"
    ms.save(str(path), ms.shard(a, tiles()))
    assert path.read_bytes() == npy_bytes(a)
    assert_holds(ms.load(path), a)
    assert [each.name for each in folder.iterdir()] == [path.name]


@pytest.mark.spmd(1, 3, algorithms=[""])
def test_every_header_version(folder):
    a = np.array([(1, 2.5)] * 3, [("高さ", "i2"), ("é", "f8")])
    assert_holds(ms.load(write(folder / "3.npy", npy_bytes(a, (3, 0)))), a)
    assert_holds(ms.load(write(folder / "2.npy", npy_bytes(a["é"], (2, 0)))), a["é"])
    ms.save(folder / "out.npy", a)
    assert_same(np.load(folder / "out.npy"), a)


@pytest.mark.spmd(1, 3, algorithms=[""])
def test_bad_files_raise_on_every_rank(folder):
    good, archive = npy_bytes(np.zeros((4, 4))), io.BytesIO()
    np.savez(archive, a=np.zeros(3))
    for content, message in [
        (good[:-1], r"truncated.*float64\[4,4\].*256 bytes.*has 255"),
        (good[:40], "truncated or damaged"),
        (b"", "not a .npy file"),
        (b"1,2,3\n4,5,6\n", "not a .npy file"),
        (good.replace(b"(4, 4), }      ", b"(4, 9999999), }"), "truncated"),
        (good.replace(b"(4, 4), } ", b"(4, -4), }"), "negative"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", "the limit is 65535"),
        (archive.getvalue()[:-9], "truncated"),
        (npy_bytes(np.zeros((2, 2), object)), "dtype object"),
    ]:
        with pytest.raises(ValueError, match=message):
            ms.load(write(folder / "bad.npy", content), tiles())
    with pytest.raises(FileNotFoundError, match=r"missing\.npy"):
        ms.load(folder / "missing.npy")
    with pytest.raises(IsADirectoryError):
        ms.load(folder)
    assert_holds(ms.load(write(folder / "good.npy", good)), np.zeros((4, 4)))


def test_bad_targets_raise_on_every_rank(folder, ranks):
    x = ms.zeros(4)
    with pytest.raises(FileNotFoundError, match="no folder"):
        ms.save(folder / "missing" / "a.npy", x)
    with pytest.raises(ValueError, match=r"End the name in \.npy"):
        ms.save(folder / "a.txt", x)
    if ranks > 1:
        with pytest.raises(ms.MismatchError, match="disagree on the file"):
            ms.save(folder / f"{ms.rank()}.npy", x)
        with pytest.raises(ms.MismatchError, match="int64"):
            ms.save(folder / "a.npy", ms.ones(4, "f8" if ms.rank() else "i8"))
        with pytest.raises(ms.MismatchError):
            ms.load(folder / "a.npy", "x" if ms.rank() else None)
    assert not list(folder.iterdir())


@pytest.fixture
def full_disk_on_last_rank(monkeypatch):
    def sync(file):
        if ms.rank() == ms.rank_count() - 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(raw, "_sync", sync)


@pytest.mark.usefixtures("full_disk_on_last_rank")
def test_a_failed_save_leaves_the_earlier_file(folder):
    path = write(folder / "a.npy", np.arange(3))
    with pytest.raises(OSError, match="No space left"):
        ms.save(path, ms.zeros((5, 5)))
    assert_same(np.load(path), np.arange(3))
    assert list(folder.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(folder):
    path, link = write(folder / "a.npy", np.arange(3)), folder / "link.npy"
    if ms.rank() == 0:
        path.chmod(0o640)
        link.symlink_to(path)
    ms.save(link, ms.ones(2))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert_same(np.load(path), np.ones(2))


@pytest.mark.spmd(3, algorithms=[""])
def test_numpys_own_save_writes_a_sharded_view(folder):
    np.save(folder / "field", ms.arange(24).reshape(6, 4)[::-2].T)
    assert_same(np.load(folder / "field.npy"), np.arange(24).reshape(6, 4)[::-2].T)
