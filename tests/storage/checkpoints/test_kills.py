"""A kill at any moment leaves the last finished save whole, and real jobs take the signal."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import jobs

import mpishard as ms

EXAMPLE = jobs.ROOT / "examples" / "resumable.py"
KILLS = 6 if (jobs.BIN / "ompi_info").exists() else 50  # Open MPI takes seconds to end a job.
# Every step is saved twice, and with keep=1 every save removes the only other one.
SAVING = """
    import itertools, os, sys
    columns = ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x")
    elements = ms.shard(np.arange(60000).reshape(200, 300), columns)
    checkpoints = ms.Checkpoints(sys.argv[1], keep=1)
    _, state = checkpoints.restore({"u": columns}) or (0, {"count": -1})
    first = state["count"] + 1
    pids = [ms.bcast(os.getpid(), root) for root in range(ms.rank_count())]
    for count in itertools.count(first):
        checkpoints.save(count // 2, {"u": elements + count, "k": np.full(600, count), "count": count})
        ms.print(count, *pids)
"""


def restored_count(folder):
    """Warnings are errors here, so no finished save may look damaged either."""

    def restore():
        step, state = ms.Checkpoints(folder).restore()
        count = state["count"]
        assert step == count // 2
        np.testing.assert_array_equal(
            state["u"].gather().ravel(), np.arange(state["u"].size) + count
        )
        np.testing.assert_array_equal(state["k"], count)
        return count

    return ms.simulate(restore, 1)[0]


@contextmanager
def running(ranks, *arguments):
    command = jobs.BIN / "mpiexec", "-n", ranks, sys.executable, *arguments
    with subprocess.Popen(
        list(map(str, ("timeout", "-k", 5, 60, *command))),
        env=os.environ | jobs.OPEN_MPI_SETTINGS | jobs.SHARED_CORES,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            yield job
        finally:
            job.terminate()


@pytest.mark.slow
def test_random_kills(tmp_path):
    script, folder, draw = jobs.script(tmp_path, SAVING), tmp_path / "run", random.Random()
    count, interrupted = -1, 0
    for ranks in [2] * (KILLS - 2) + [3, 4]:
        with running(ranks, script, folder) as job:
            first, *pids = map(int, job.stdout.readline().split())
            assert first == count + 1
            time.sleep(draw.uniform(0, 0.05))
            os.kill(draw.choice(pids), signal.SIGKILL)
            printed = job.stdout.read()
            assert job.wait() not in (0, 124)
        reported = max(map(int, re.findall(rf"(?m)^(\d+) {pids[0]} ", printed)), default=first)
        count = restored_count(folder)
        assert count >= reported
        saves = [path for path in folder.iterdir() if path.suffix != ".lock"]
        assert len(saves) <= 2  # The remains of earlier kills are gone.
        interrupted += len(saves) == 2
    assert interrupted >= KILLS // 10


def test_the_folder_as_it_is_before_each_change(tmp_path, monkeypatch):
    """Random kills rarely fall between two renames. This looks at every such moment."""
    folder, moments, finished = tmp_path / "run", [], [-1]

    def save(*counts, path=folder):
        for count in counts:
            state = {"u": ms.arange(9) + count, "k": np.full(600, count), "count": count}
            ms.Checkpoints(path, keep=1).save(count // 2, state)
            finished.append(count)

    def photographed(change):
        def changing(*arguments, **options):
            copy = shutil.copytree(folder, tmp_path / str(len(moments)))
            moments.append((copy, finished[-1]))
            return change(*arguments, **options)

        return changing

    ms.simulate(lambda: save(0), 1)
    with monkeypatch.context() as patch:
        for name in "rename", "replace", "unlink", "rmdir", "fsync":
            patch.setattr(os, name, photographed(getattr(os, name)))
        ms.simulate(lambda: save(1, 2), 1)
    assert {restored_count(copy) - count for copy, count in moments} == {0, 1}
    for copy, _ in moments:
        ms.simulate(lambda: save(4, path=copy), 1)
        assert len(list(copy.iterdir())) == 1


def test_a_signal_to_one_rank_stops_all_at_one_step(tmp_path):
    text = """
        import itertools, signal
        own = []
        signal.signal(signal.SIGUSR1, lambda *_: own.append(True))
        checkpoints = ms.Checkpoints("run")
        for step in itertools.count():
            if (step, ms.rank()) == (7, 1):
                signal.raise_signal(signal.SIGUSR1)
            if checkpoints.requested():
                checkpoints.save(step, {})
                break
        assert checkpoints.requested() and len(own) == ms.rank()
        ms.print(checkpoints.restore())
    """
    assert jobs.output(jobs.mpiexec(2, jobs.script(tmp_path, text), cwd=tmp_path)) == "(7, {})\n"


@pytest.mark.slow
def test_the_example_stops_on_the_signal_and_resumes_on_other_ranks(tmp_path):
    with running(2, EXAMPLE, tmp_path / "stopped", "--steps", 10**9) as job:
        assert "from step 0 on 2 ranks" in job.stdout.readline()
        (launcher,) = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(launcher), signal.SIGUSR1)
        step = int(re.search(r"stopped at step (\d+)", job.stdout.read())[1])
        assert job.wait() == 0
    resumed, straight = (
        jobs.output(jobs.run(sys.executable, EXAMPLE, tmp_path / name, "--steps", step + 5))
        for name in ("stopped", "straight")
    )
    assert f"from step {step} on 1 ranks" in resumed
    assert resumed.splitlines()[-1] == straight.splitlines()[-1]
