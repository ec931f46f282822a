"""Damage, pruning, failures and the signal."""

import errno
import itertools
import json
import os
import shutil
import signal
import tracemalloc
from hashlib import sha256

import numpy as np
import pytest
from support.oracle import assert_holds

import mpishard as ms
from mpishard.storage.checkpoints import manifest

ELEMENTS = np.arange(600.0).reshape(20, 30)


def save(checkpoints, *steps):
    for step in steps:
        checkpoints.save(step, {"u": ms.shard(ELEMENTS + step), "t": step})


def assert_restores(checkpoints, step, /, **options):
    columns = ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x")
    found, state = checkpoints.restore({"u": columns}, **options)
    assert found == state["t"] == step
    assert_holds(state["u"], ELEMENTS + step)


def by_one_rank(action):
    ms.barrier()
    return ms.bcast(None if ms.rank() else action())


def steps_in(folder):
    return by_one_rank(lambda: [int(path.name[5:13]) for path in sorted(folder.iterdir())])


def file_of(folder, step, name):
    (save,) = folder.glob(f"step-{step:08}.*")
    return save / name


def flip(path, where=0.5):
    data = bytearray(path.read_bytes())
    data[int(where * (len(data) - 1))] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "first": lambda path: flip(path, 0),
    "middle": flip,
    "last": lambda path: flip(path, 1),
    "cut": lambda path: os.truncate(path, path.stat().st_size - 1),
    "emptied": lambda path: os.truncate(path, 0),
    "grown": lambda path: os.truncate(path, path.stat().st_size + 1),
    "deleted": os.unlink,
    "stale": lambda path: shutil.copy(file_of(path.parents[1], 1, path.name), path),
}


def on_ranks(count, function, *arguments, **options):
    """For tests that expect a warning, which cannot be caught within one of several threads."""
    return ms.simulate(lambda: function(*arguments, **options), count)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(manifest, "PIECE_BYTES", 512)
    monkeypatch.setattr(manifest, "_READ_BYTES", 128)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("name", ["array-0.npy", "manifest.json", "manifest.sha256"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_step_gives_a_warning_and_the_one_before(tmp_path, name, damage):
    on_ranks(2, lambda: save(ms.Checkpoints(tmp_path), 1, 2))
    DAMAGE[damage](file_of(tmp_path, 2, name))
    with pytest.warns(
        UserWarning, match=f"(?s)back to step 1.*step 2 is damaged.*{name}"
    ) as caught:
        on_ranks(3, lambda: assert_restores(ms.Checkpoints(tmp_path), 1))
    assert [each.filename for each in caught] == [__file__] * 3


@pytest.mark.spmd(algorithms=[""])
def test_damage_never_gives_a_fresh_start(folder):
    checkpoints = ms.Checkpoints(folder)
    save(checkpoints, 1, 2)
    by_one_rank(lambda: flip(file_of(folder, 1, "array-0.npy")))
    assert_restores(checkpoints, 2)
    with pytest.raises(ValueError, match=r"(?s)cannot restore step 1 .*checksum"):
        checkpoints.restore(step=1)
    with pytest.raises(FileNotFoundError, match="are: 2, 1"):
        checkpoints.restore(step=3)
    by_one_rank(lambda: file_of(folder, 2, "").rename(folder / "step-00000005.save-2"))
    with pytest.raises(ValueError, match=r"(?s)any step.*step 5 is damaged.*step 1 is damaged"):
        checkpoints.restore()


@pytest.mark.spmd(2, algorithms=[""])
def test_nor_does_a_path_that_misses_the_steps(folder):
    save(ms.Checkpoints(folder), 7)
    by_one_rank(lambda: (folder / "scratch").symlink_to(folder / "unmounted"))
    for path in folder / "scratch", folder / "scratch" / "run":
        with pytest.raises(FileNotFoundError, match=r"is a link to .*unmounted"):
            ms.Checkpoints(path).restore()
    with pytest.raises(ValueError, match=r"folder of one step.\n.*restore\(step=7\)"):
        ms.Checkpoints(file_of(folder, 7, "")).restore()


@pytest.mark.spmd(2, algorithms=[""])
def test_a_later_version_is_not_taken_for_damage(folder):
    def rewrite():
        text = json.dumps({"version": 2})
        file_of(folder, 2, "manifest.json").write_text(text)
        line = f"{sha256(text.encode()).hexdigest()}  manifest.json\n"
        file_of(folder, 2, "manifest.sha256").write_text(line)

    save(ms.Checkpoints(folder), 1, 2)
    by_one_rank(rewrite)
    with pytest.raises(ValueError, match="its format has version 2"):
        ms.Checkpoints(folder).restore()


@pytest.mark.spmd(2, algorithms=[""])
def test_keep_and_saving_again(folder):
    checkpoints = ms.Checkpoints(folder, keep=2)
    save(checkpoints, 8, 9, 10)
    checkpoints.save(10, "again")
    assert steps_in(folder) == [9, 10]
    assert checkpoints.restore() == (10, "again")
    # A run that went back loses neither its own steps nor the later ones.
    save(checkpoints, 1, 2, 3)
    assert steps_in(folder) == [2, 3, 9, 10]
    assert_restores(checkpoints, 2, step=2)
    save(checkpoints, 11)
    assert steps_in(folder) == [10, 11]
    save(ms.Checkpoints(folder), 12, 13, 13)
    assert steps_in(folder) == [10, 11, 12, 13]


def test_damaged_steps_do_not_count_as_kept(tmp_path):
    def resume():
        checkpoints = ms.Checkpoints(tmp_path, keep=2)
        assert_restores(checkpoints, 10)
        for step, left in (15, [10, 15, 20]), (25, [15, 20, 25]), (35, [25, 35]):
            save(checkpoints, step)
            assert steps_in(tmp_path) == left

    on_ranks(1, lambda: save(ms.Checkpoints(tmp_path), 10, 20))
    flip(file_of(tmp_path, 20, "array-0.npy"))
    with pytest.warns(UserWarning, match="step 20 is damaged"):
        on_ranks(2, resume)


def test_other_peoples_files_are_never_deleted(tmp_path):
    folder = tmp_path / "run"
    on_ranks(1, lambda: save(ms.Checkpoints(folder), 1, 2))
    file_of(folder, 2, "").rename(tmp_path / "archive")
    (folder / "step-00000002.save-2").symlink_to(tmp_path / "archive")
    shutil.copytree(file_of(folder, 1, ""), folder / "step-00000001.save-1.backup")
    for name in "notes.part", "array-0.npy", "step-3", "step-00000001.save-1/array-0.npy.png":
        (folder / name).write_text("mine")
    on_ranks(2, lambda: assert_restores(ms.Checkpoints(folder), 2))
    on_ranks(2, lambda: save(ms.Checkpoints(folder, keep=1), 3, 4))
    assert sum(p.is_file() and p.read_bytes() == b"mine" for p in folder.rglob("*")) == 4
    whole = {path.parent.name for path in tmp_path.rglob("manifest.json")}
    assert whole == {"archive", "step-00000001.save-1.backup", "step-00000004.save-4"}


@pytest.mark.parametrize("step", [1, 2])
def test_a_full_disk_at_each_sync_loses_nothing(tmp_path, monkeypatch, step):
    def attempt():
        try:
            ms.Checkpoints(tmp_path, keep=1).save(step, {"u": ms.shard(-ELEMENTS)})
        except OSError as error:
            return error.errno
        return None

    def fsync(descriptor):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    for failing in itertools.count():  # noqa: B007
        shutil.rmtree(tmp_path)
        on_ranks(2, lambda: save(ms.Checkpoints(tmp_path), 1))
        with monkeypatch.context() as patch:
            calls = itertools.count()
            patch.setattr(os, "fsync", fsync)
            errors = on_ranks(2, attempt)
        if errors == [None] * 2:
            break
        assert errors == [errno.ENOSPC] * 2
        assert not list(tmp_path.glob("*.part"))
        assert (tmp_path / "step-00000001.save-1").exists()
        (u,) = on_ranks(1, lambda: ms.Checkpoints(tmp_path).restore()[1]["u"].gather())
        assert np.array_equal(u, ELEMENTS + 1) or np.array_equal(u, -ELEMENTS)
    assert failing >= 5  # The array, the manifest, its checksum, and both folders.


@pytest.mark.slow
def test_memory_is_bounded(tmp_path):
    def run():
        tiles = ms.Sharding(ms.make_mesh((1, 2), ("x", "y")), "x", "y")
        checkpoints, x = ms.Checkpoints(tmp_path), ms.ones((4096, 4096), sharding=tiles)
        by_one_rank(tracemalloc.start)
        checkpoints.save(0, x)
        saving = by_one_rank(tracemalloc.get_traced_memory)[1]
        assert checkpoints.restore(tiles)[1].local.min() == 1
        return max(saving, by_one_rank(tracemalloc.get_traced_memory)[1] - x.nbytes) / x.nbytes

    try:
        assert max(on_ranks(2, run)) < 0.45
    finally:
        tracemalloc.stop()
        shutil.rmtree(tmp_path)


@pytest.mark.parametrize("to_the_process", [True, False])
def test_the_signal_in_simulate(tmp_path, monkeypatch, to_the_process):
    def run():
        checkpoints = ms.Checkpoints(tmp_path)
        assert not checkpoints.requested()
        assert not marker.exists()
        ms.barrier()
        if ms.rank() == 1 and to_the_process:
            os.kill(os.getpid(), signal.SIGUSR1)
        elif ms.rank() == 1:
            signal.raise_signal(signal.SIGUSR1)
        step = next(step for step in itertools.count() if checkpoints.requested())
        assert checkpoints.requested()
        return step

    monkeypatch.setenv("MPISHARD_REQUEUE_FILE", str(marker := tmp_path / "marker"))
    handler = signal.getsignal(signal.SIGUSR1)
    assert len(set(on_ranks(3, run))) == 1
    assert marker.exists()
    assert signal.getsignal(signal.SIGUSR1) is handler
    assert on_ranks(2, lambda: ms.Checkpoints(tmp_path).requested()) == [False, False]


def test_a_marker_that_cannot_be_written_does_not_stop_the_save(tmp_path, monkeypatch):
    def run():
        checkpoints = ms.Checkpoints(tmp_path)
        signal.raise_signal(signal.SIGUSR1)
        while not checkpoints.requested():
            pass

    monkeypatch.setenv("MPISHARD_REQUEUE_FILE", str(tmp_path / "no" / "marker"))
    with pytest.warns(UserWarning, match="will not be requeued"):
        on_ranks(2, run)
