"""Jobs that save to one file take turns, and a killed one leaves nothing for good."""

import errno
import fcntl
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest
from support import jobs

import mpishard as ms
from mpishard.executor.context import current
from mpishard.executor.protocols import lock_file, locks, remains
from mpishard.executor.protocols.atomic import replacing

A = np.arange(6.0)


def alone(function):
    return ms.simulate(function, 1)[0]


def locked(path):
    return locks.locked(str(path), current().world)


def together(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [each.result(120) for each in [pool.submit(function) for function in functions]]


def refuse_flock(monkeypatch, number):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    if number:
        monkeypatch.setattr(fcntl, "flock", flock)


def no_flock(number):
    """The same, as a line of a job."""
    refusal = f"import fcntl\ndef flock(*_): raise OSError({number}, 'no')\nfcntl.flock = flock"
    return f"exec({refusal!r})" if number else ""


@pytest.mark.parametrize("number", [0, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_simulated_jobs_take_turns_through_any_link(tmp_path, monkeypatch, number):
    refuse_flock(monkeypatch, number)
    path, link = tmp_path / "count", tmp_path / "link"
    path.write_text("0")
    link.symlink_to(path)

    def count(name):
        for _ in range(10):
            with locked(name), locked(name), locked(path):
                if ms.rank() == 1:
                    before = int(path.read_text())
                    time.sleep(0.001)
                    path.write_text(str(before + 1))

    together(*(lambda n=n: ms.simulate(lambda: count(n), 2) for n in (path, link, path)))
    assert path.read_text() == "30"
    assert sorted(tmp_path.iterdir()) == [path, link]


@pytest.mark.parametrize(
    ("options", "suffix"),
    [("rw,localflock", ".lease"), ("local_lock=all", ".lease"), ("rw,local_lock=none", ".lock")],
)
def test_a_flock_that_other_hosts_do_not_see_is_not_used(tmp_path, monkeypatch, options, suffix):
    (folder := tmp_path / "my runs").mkdir()
    mounts = tmp_path / "mounts"
    mounts.write_text(f"a / nfs nolock 0 0\nb {tmp_path}/my\\040runs lustre {options} 0 0\n")
    monkeypatch.setattr(lock_file, "_MOUNTS", mounts)
    lock = lock_file.LockFile(str(folder / "x"))
    assert lock.attempt()
    assert [path.suffix for path in folder.iterdir()] == [suffix]
    assert lock.release()


@pytest.mark.spmd(2, algorithms=[""])
def test_errors_reach_all_ranks_and_leave_no_lock(folder):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        ms.save(folder / "no" / "a.npy", A)
    with pytest.raises(KeyError), locked(folder / "a.npy"):
        raise KeyError
    ms.barrier()
    assert os.listdir(folder) == []
    ms.barrier()
    ms.save(folder / "a.npy", A)
    assert os.listdir(folder) == ["a.npy"]


def test_a_long_wait_is_told_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0)
    path = tmp_path / "a.npy"
    other = remains.lock_of(path)
    assert other.attempt()
    threading.Timer(0.3, other.release).start()
    ms.simulate(lambda: ms.save(path, A), 3)
    (line,) = capsys.readouterr().err.splitlines()
    assert f"waiting for another job or thread to finish saving to '{path}'" in line


def test_a_reader_waits_for_a_commit_between_its_renames(tmp_path, monkeypatch):
    path, between, rename = tmp_path / "a.zarr", threading.Event(), os.rename
    alone(lambda: ms.save(path, A))

    def slowly(source, target):
        rename(source, target)
        if Path(source) == path:
            between.set()
            time.sleep(0.3)

    monkeypatch.setattr(os, "rename", slowly)
    _, found = together(
        lambda: alone(lambda: ms.save(path, -A)),
        lambda: between.wait(30) and alone(lambda: ms.load(path).gather()),
    )
    np.testing.assert_array_equal(found, -A)
    assert list(tmp_path.iterdir()) == [path]


def test_a_draft_in_use_stays(tmp_path):
    def write():
        with replacing(str(tmp_path / "a.npy"), current().world) as draft:
            remains._next_sweeps.clear()
            alone(lambda: ms.save(tmp_path / "b.npy", A))
            assert os.path.exists(draft)

    alone(write)


def test_another_hosts_draft_stays_for_a_day_or_until_its_file_is_saved(tmp_path):
    """Its flock may be one that this host cannot see."""
    for name in "a.npy", "b.npy", "c.npy":
        remains.draft_name(tmp_path / name).touch()
        remains.hidden(tmp_path / name, "lock").write_text("far away")
    os.utime(remains.hidden(tmp_path / "b.npy", "lock"), (0, 0))
    alone(lambda: ms.save(tmp_path / "c.npy", A))
    assert sorted(name[:6] for name in os.listdir(tmp_path)) == [".a.npy", ".a.npy", "c.npy"]


@pytest.mark.parametrize("owner", ["", "another host"])
def test_a_lease_that_nobody_touches_runs_out(tmp_path, monkeypatch, owner):
    refuse_flock(monkeypatch, errno.ENOLCK)
    monkeypatch.setattr(lock_file, "LEASE_SECONDS", 0.2)
    lease = remains.hidden(tmp_path / "a.npy", "lease")
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: owner)
        with filelock.SoftFileLease(lease, lease_duration=0.2):
            text = lease.read_text()
    lease.write_text(owner and text)
    alone(lambda: ms.save(tmp_path / "a.npy", A))
    assert os.listdir(tmp_path) == ["a.npy"]


def test_a_large_folder_is_not_listed_at_each_save(tmp_path, monkeypatch):
    listed, names = [], [f"u_{n}.npy" for n in range(200_000)]
    listdir = os.listdir

    def large(path):
        return listed.append(path) or names if path == tmp_path else listdir(path)

    monkeypatch.setattr(os, "listdir", large)
    alone(lambda: [ms.save(tmp_path / name, A) for name in names[:10]])
    assert len(listed) == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 524])
def test_two_real_jobs_lose_nothing(tmp_path, number):
    text = f"""
        import os, sys, time
        {no_flock(number)}
        me = int(sys.argv[1])
        open(f"ready-{{me}}", "w").close()
        while not os.path.exists(f"ready-{{1 - me}}"):
            time.sleep(0.01)
        for n in range(me, 30, 2):
            ms.save("out/a.zarr", ms.full((1, 4), n), append=True)
            ms.save("out/a.h5", ms.full(4, n), name=f"u{{n}}")
    """
    script, out = jobs.script(tmp_path, text), tmp_path / "out"
    out.mkdir()
    runs = (lambda n=n: jobs.mpiexec(2 - n, script, n, cwd=tmp_path, timeout=100) for n in (0, 1))
    for job in together(*runs):
        jobs.output(job)
    assert sorted(alone(lambda: ms.load(out / "a.zarr").gather())[:, 0]) == list(range(30))
    assert set(alone(lambda: ms.file_info(out / "a.h5"))) == {f"u{n}" for n in range(30)}
    assert sorted(os.listdir(out)) == ["a.h5", "a.zarr"]


@pytest.mark.slow
def test_a_wait_is_no_deadlock_and_no_timeout(tmp_path):
    text = """
        ms.zeros(1).sum()
        open("ready", "w").close()
        ms.save("a.npy", ms.arange(6.0))
    """
    other = remains.lock_of(tmp_path / "a.npy")
    assert other.attempt()

    def hold():
        deadline = time.monotonic() + 40
        while not (tmp_path / "ready").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(7)
        other.release()

    script = jobs.script(tmp_path, text)
    job, _ = together(lambda: jobs.mpiexec(2, script, cwd=tmp_path, MPISHARD_TIMEOUT="4"), hold)
    jobs.output(job)
    assert job.stderr.count("is waiting for another job") == 1


@pytest.mark.slow
@pytest.mark.one_mpi
@pytest.mark.parametrize(
    ("suffix", "step", "append", "ending", "number"),
    [
        (".npy", "fsync", False, signal.SIGTERM, 0),
        (".npy", "fsync", False, signal.SIGKILL, errno.ENOLCK),
        (".h5", "fsync", False, signal.SIGKILL, 0),
        (".nc", "fsync", False, signal.SIGTERM, 0),
        (".zarr", "fsync", False, signal.SIGKILL, 0),
        (".zarr", "rename", False, signal.SIGKILL, 0),
        (".zarr", "fsync", True, signal.SIGKILL, 0),
    ],
)
def test_a_save_of_another_name_clears_up_after_a_kill(
    tmp_path, monkeypatch, suffix, step, append, ending, number
):
    out = tmp_path / "out"
    out.mkdir()
    text = f"""
        import os, time
        {no_flock(number)}
        ms.save("u_1{suffix}", ms.arange(6.0))
        done = os.{step}
        os.{step} = lambda *given: (done(*given), os.kill(os.getpid(), {ending}), time.sleep(9))
        ms.save("u_1{suffix}", ms.zeros(6), append={append})
    """
    assert jobs.run(sys.executable, jobs.script(tmp_path, text), cwd=out).returncode == -ending
    assert list(out.rglob("*.part"))
    refuse_flock(monkeypatch, number)
    alone(lambda: ms.save(out / "u_2.npy", A))
    assert sorted(os.listdir(out)) == [f"u_1{suffix}", "u_2.npy"]
    assert not list(out.rglob("*.part"))
    np.testing.assert_array_equal(alone(lambda: ms.load(out / f"u_1{suffix}").gather()), A)
