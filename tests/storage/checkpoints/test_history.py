"""Two runs in one folder lose nothing, and neither is given the other's state."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import jobs
from support.service import eventually, serving

import mpishard as ms
from mpishard.storage.checkpoints import manifest


def run_to(folder, *steps):
    checkpoints = ms.Checkpoints(folder)
    for step in steps:
        checkpoints.save(step, "old")


@pytest.mark.spmd(2, algorithms=[""])
def test_a_fresh_run_is_refused_beside_an_old_one(folder):
    run_to(folder, 5, 100)
    fresh = ms.Checkpoints(folder, keep=1)
    for _ in range(2):
        with pytest.raises(FileExistsError, match=r"save step 10 .* has got to step 100"):
            fresh.save(10, "new")
        assert len(os.listdir(folder)) == 2
        ms.barrier()
    assert fresh.restore(step=5) == (5, "old")
    fresh.save(10, "new")
    assert ms.Checkpoints(folder).restore() == (10, "new")


def test_a_run_that_went_back_is_given_its_own_steps(tmp_path):
    def run():
        run_to(tmp_path, 10, 20, 30)
        checkpoints = ms.Checkpoints(tmp_path)
        checkpoints.restore(step=10)
        assert checkpoints.restore() == (30, "old")
        checkpoints.save(15, "new")
        checkpoints.save(25, "new")
        assert ms.Checkpoints(tmp_path).restore() == (25, "new")
        assert checkpoints.restore(step=30) == (30, "old")

    ms.simulate(run, 2)
    next(tmp_path.glob("step-00000025.*/manifest.json")).unlink()
    with pytest.warns(UserWarning, match="step 25 is damaged"):
        assert ms.simulate(lambda: ms.Checkpoints(tmp_path).restore(), 1) == [(15, "new")]


def test_the_second_job_waits_and_is_then_refused(tmp_path, monkeypatch):
    restored, writing, seal = threading.Event(), threading.Event(), manifest.seal

    def slowly(*arguments):
        writing.set()
        threading.Event().wait(0.3)
        seal(*arguments)

    def first():
        restored.wait(30)
        ms.Checkpoints(tmp_path).save(1, {"job": 1, "u": ms.ones(4)})

    def second():
        checkpoints = ms.Checkpoints(tmp_path)
        assert checkpoints.restore() is None
        restored.set()
        writing.wait(30)
        with pytest.raises(FileExistsError, match=r"another job.* has saved step 1"):
            checkpoints.save(1, {"job": 2})
        assert checkpoints.restore()[1]["job"] == 1

    monkeypatch.setattr(manifest, "seal", slowly)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda job: ms.simulate(job, 2), (first, second)))
    assert os.listdir(tmp_path) == ["step-00000001.save-1"]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_run_goes_on_after_an_error_that_followed_its_commit(tmp_path, monkeypatch, error):
    def fail(*arguments):
        raise error

    def run():
        checkpoints = ms.Checkpoints(tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr("mpishard.storage.checkpoints.folder.prune", fail)
            with pytest.raises(error):
                checkpoints.save(1, 0)
        assert os.listdir(tmp_path) == ["step-00000001.save-1"]
        checkpoints.save(2, 0)

    ms.simulate(run, 1)


@pytest.mark.slow
def test_two_real_jobs_keep_every_step_that_they_saved(tmp_path):
    text = """
        import os, sys, time
        me, checkpoints = int(sys.argv[1]), ms.Checkpoints("run")
        checkpoints.restore()
        open(f"ready-{me}", "w").close()
        while not os.path.exists(f"ready-{1 - me}"):
            time.sleep(0.01)
        for step in range(me, 40, 2):
            while True:
                try:
                    checkpoints.save(step, ms.full(9, step))
                    break
                except FileExistsError:
                    checkpoints.restore()
    """
    script, folder = jobs.script(tmp_path, text), tmp_path / "run"
    with ThreadPoolExecutor(2) as pool:
        for job in pool.map(lambda n: jobs.mpiexec(2 - n, script, n, cwd=tmp_path), (0, 1)):
            jobs.output(job)

    def sums():
        return [int(ms.Checkpoints(folder).restore(step=step)[1].sum()) for step in range(40)]

    assert ms.simulate(sums, 1) == [list(range(0, 360, 9))]
    assert len(os.listdir(folder)) == 40


@pytest.mark.slow
@pytest.mark.one_mpi
def test_a_client_that_dies_in_a_save_leaves_no_lock_with_the_service(tmp_path):
    text = """
        import os
        from mpishard.storage.checkpoints import checkpoints
        ms.connect("service.json")
        checkpoints.save = lambda *_: os._exit(9)
        ms.Checkpoints("run").save(1, ms.ones(4))
    """
    with serving(tmp_path / "service.json", 1):
        assert jobs.run(sys.executable, jobs.script(tmp_path, text), cwd=tmp_path).returncode == 9
        assert list(tmp_path.glob("run/*.part"))
        eventually(lambda: not list(tmp_path.glob("run/.*.lock")))
