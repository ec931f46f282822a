"""Kills, full disks and missing libraries."""

import os
import shutil
import sys

import numpy as np
import pytest
from support import jobs

import mpishard as ms

A = np.arange(12.0).reshape(4, 3)


def contents(path):
    return {name: ms.load(path, name=name).gather().tolist() for name in ms.file_info(path)}


@pytest.mark.parametrize(
    ("suffix", "name", "options"),
    [
        (".zarr", None, {}),
        (".zarr", None, {"dims": ("y", "x")}),
        (".zarr", "u", {"name": "u"}),
        (".zarr", "u", {"name": "new/v"}),
        (".zarr", "u", {"name": "u", "append": True}),
        (".h5", "u", {"name": "v"}),
        (".nc", "u", {"name": "u"}),
    ],
)
def test_at_every_moment_of_a_save_the_file_is_the_old_or_the_new(
    tmp_path, monkeypatch, suffix, name, options
):
    live, moments = tmp_path / "live", []
    live.mkdir()
    path = live / f"a{suffix}"

    def after_a_copy(change):
        def changing(*arguments, **keywords):
            moments.append(shutil.copytree(live, tmp_path / str(len(moments))) / path.name)
            return change(*arguments, **keywords)

        return changing

    def program():
        ms.save(path, A, name=name)
        old = contents(path)
        with monkeypatch.context() as patch:
            for change in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(os, change, after_a_copy(getattr(os, change)))
            ms.save(path, -A, **options)
        new = contents(path)
        assert moments
        assert new != old
        for moment in moments:
            assert contents(moment) in (old, new)
            if "append" in options and contents(moment) == old:
                ms.save(moment, -A, **options)
                assert contents(moment) == new
                assert not list(moment.rglob("*.part"))

    ms.simulate(program, ranks=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "victim", "step"),
    [
        (".zarr", 0, "os.rename"),
        (".zarr", 1, "os.fsync"),
        *((suffix, 0, "os.fsync") for suffix in (".npy", ".h5", ".nc")),
    ],
)
def test_a_killed_save_leaves_the_earlier_file_and_the_next_clears_up(
    tmp_path, suffix, victim, step
):
    path = tmp_path / "out" / f"a{suffix}"
    path.parent.mkdir()
    script = jobs.script(
        tmp_path,
        f"""
        import os, signal
        ms.save("{path}", ms.arange(9.0))
        done = {step}
        if ms.rank() == {victim}:
            {step} = lambda *arguments: (done(*arguments), os.kill(os.getpid(), signal.SIGKILL))
        ms.save("{path}", ms.zeros(9))
        """,
    )
    assert jobs.mpiexec(2, script).returncode != 0
    assert path.exists() == (step != "os.rename")  # Which falls between a folder's two renames.
    assert any(each.suffix == ".part" for each in path.parent.iterdir())

    def go_on():
        assert np.array_equal(ms.load(path).gather(), np.arange(9.0))
        ms.save(path, A)

    ms.simulate(go_on, ranks=3)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize("order", ["h5py, netCDF4", "netCDF4, h5py"])
def test_a_full_disk_raises_on_all_ranks_which_go_on(tmp_path, order):
    script = jobs.script(
        tmp_path,
        f"""
        import os, resource, {order}
        big = ms.random.default_rng(0).random((2, 100_000))
        small = np.ones((1, 100_000), "f8")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        cases = [(suffix, {{}}) for suffix in (".npy", ".zarr", ".h5", ".nc", ".nc3")]
        for suffix, options in [*cases, (".zarr", {{"append": True}})]:
            ms.save("a" + suffix, small)
            for room in (0, 100, 3000, 100_000):
                if ms.rank() == (suffix == ".zarr"):
                    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
                try:
                    ms.save("a" + suffix, big, **options)
                except OSError as error:
                    assert f"cannot save 'a{{suffix}}'" in str(error), error
                else:
                    raise SystemExit(f"{{suffix}} was saved in {{room}} bytes")
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
                assert np.array_equal(ms.load("a" + suffix).gather(), small)
            ms.save("a" + suffix, big)
            assert np.array_equal(ms.load("a" + suffix), big)
        ms.print(*sorted(os.listdir()))
        """,
    )
    job = jobs.mpiexec(2, script, cwd=tmp_path)
    assert jobs.output(job).split() == ["a.h5", "a.nc", "a.nc3", "a.npy", "a.zarr", "job.py"]


@pytest.mark.slow
@pytest.mark.one_mpi
def test_no_rank_holds_much_more_than_its_block(tmp_path):
    script = jobs.script(
        tmp_path,
        """
        import resource
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        columns = ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x")
        for path in ("a.zarr", "a.h5", "a.nc"):
            ms.save(path, ms.ones((9, 9)))
        start = peak()
        x = ms.ones((8192, 4096), sharding=columns)
        for path in ("a.zarr", "a.h5", "a.nc"):
            ms.save(path, x)
            del x
            x = ms.load(path, columns)
            assert peak() - start < 128 + 64, (path, peak() - start)
        assert x.sum() == x.size
        """,
    )
    jobs.output(jobs.mpiexec(2, script, cwd=tmp_path))


@pytest.mark.parametrize(
    ("suffix", "library", "extra"),
    [(".zarr", "zarr", "zarr"), (".h5", "h5py", "hdf5"), (".nc", "netCDF4", "netcdf")],
)
def test_a_missing_library_gives_its_install_command(tmp_path, monkeypatch, suffix, library, extra):
    path = tmp_path / f"a{suffix}"
    ms.simulate(lambda: ms.save(path, A), ranks=1)
    for name in list(sys.modules):
        if name.startswith(f"mpishard.storage.formats.{extra}."):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    for call in (lambda: ms.load(path), lambda: ms.save(path, A)):
        with pytest.raises(ImportError, match=rf"pip install 'mpishard\[{extra}\]'"):
            ms.simulate(call, ranks=2)
