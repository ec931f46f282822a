import sys

import pytest
from support import jobs

from mpishard.executor.launcher import core_count

MPISHARD = jobs.BIN / "mpishard"
SUM = "ms.print(ms.rank_count(), ms.shard(np.arange(10)).gather().sum())"


def test_three_ways_to_start_a_script(tmp_path):
    path = jobs.script(tmp_path, SUM)
    assert jobs.output(jobs.run(sys.executable, path)) == "1 45\n"
    assert jobs.output(jobs.mpiexec(4, path)) == "4 45\n"
    assert jobs.output(jobs.run(MPISHARD, "run", "-n", 4, path)) == "4 45\n"


def test_run_ignores_another_mpiexec_on_the_path(tmp_path):
    (tmp_path / "mpiexec").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "mpiexec").chmod(0o755)
    process = jobs.run(MPISHARD, "run", "-n", 2, jobs.script(tmp_path, SUM), PATH=str(tmp_path))
    assert jobs.output(process) == "2 45\n"


def test_run_passes_arguments_and_shares_the_cores(tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "beside.py").write_text("")
    text = "import os, sys, beside; ms.print(sys.argv[1:], os.environ['OPENBLAS_NUM_THREADS'])"
    command = MPISHARD, "run", "-n", 2, jobs.script(tmp_path, text), "-n", "a b", "--help"
    threads = max(1, core_count() // 2)
    assert jobs.output(jobs.run(*command)) == f"['-n', 'a b', '--help'] {threads}\n"
    assert jobs.output(jobs.run(*command, OMP_NUM_THREADS="7")).endswith(" 7\n")


@pytest.mark.parametrize(
    "before",
    [
        "x = ms.zeros(9); threading.Thread(target=time.sleep, args=(99,)).start()",
        "from mpi4py import MPI",
        "",
    ],
    ids=["with a thread", "before any call", "before MPI starts"],
)
def test_an_exception_on_one_rank_ends_the_job(tmp_path, before):
    text = f"""
        import os, threading, time
        {before}
        if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
            raise KeyError("only here")
        ms.zeros(9).gather()
    """
    process = jobs.mpiexec(3, jobs.script(tmp_path, text), timeout=30)
    assert process.returncode != 0
    assert "Traceback" in process.stderr
    assert "KeyError: 'only here'" in process.stderr


def test_run_ends_the_job_when_a_rank_exits(tmp_path):
    text = """
        x = ms.zeros(9)
        if ms.rank() == 1:
            raise SystemExit(7)
        x.gather()
    """
    assert jobs.run(MPISHARD, "run", "-n", 2, jobs.script(tmp_path, text)).returncode == 7


def test_without_mpi_the_message_says_how_to_get_one(tmp_path):
    path = jobs.script(tmp_path, SUM)
    for command in [(sys.executable, path), (MPISHARD, "run", path)]:
        process = jobs.run(*command, MPI4PY_LIBMPI=str(tmp_path / "libmpi.so"))
        assert process.returncode == 1
        assert "pip install mpich" in process.stderr


def test_a_launcher_of_another_mpi_is_noticed(tmp_path):
    process = jobs.run(sys.executable, jobs.script(tmp_path, SUM), SLURM_STEP_NUM_TASKS="4")
    assert "LaunchError" in process.stderr
    assert "mpishard run -n 4" in process.stderr
