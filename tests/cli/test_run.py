import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
from support import jobs

from mpishard.launch.launcher import core_count, usable_cores

MPISHARD = jobs.BIN / "mpishard"
SUM = "ms.print(ms.rank_count(), ms.shard(np.arange(10)).gather().sum())"
OPEN_MPI_PERMISSIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
IS_OPEN_MPI = (jobs.BIN / "ompi_info").exists()


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """`run` must need no help from the caller's environment."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "PRTE_")) or name.endswith("_NUM_THREADS"):
            monkeypatch.delenv(name)


@pytest.mark.slow
def test_three_ways_to_start_a_script(tmp_path):
    path = jobs.script(tmp_path, SUM)
    assert jobs.output(jobs.run(sys.executable, path)) == "1 45\n"
    assert jobs.output(jobs.mpiexec(4, path, **OPEN_MPI_PERMISSIONS)) == "4 45\n"
    assert jobs.output(jobs.run(MPISHARD, "run", "-n", 4, path)) == "4 45\n"


def test_run_ignores_another_mpiexec_on_the_path(tmp_path):
    (tmp_path / "mpiexec").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "mpiexec").chmod(0o755)
    process = jobs.run(MPISHARD, "run", "-n", 2, jobs.script(tmp_path, SUM), PATH=str(tmp_path))
    assert jobs.output(process) == "2 45\n"


def test_run_passes_arguments_and_shares_the_cores(tmp_path):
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
@pytest.mark.slow
def test_an_exception_on_one_rank_ends_the_job(tmp_path, before):
    text = f"""
        import os, threading, time
        {before}
        if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
            raise KeyError("only here")
        ms.zeros(9).gather()
    """
    process = jobs.mpiexec(3, jobs.script(tmp_path, text), timeout=30, **OPEN_MPI_PERMISSIONS)
    assert process.returncode != 0
    assert "Traceback" in process.stderr
    assert "KeyError: 'only here'" in process.stderr


@pytest.mark.slow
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
    path = jobs.script(tmp_path, SUM)
    other = "PMI_SIZE" if IS_OPEN_MPI else "OMPI_COMM_WORLD_SIZE"
    process = jobs.run(sys.executable, path, "a b", **{other: "4"})
    assert "LaunchError" in process.stderr
    assert (
        f"{(jobs.BIN / 'mpiexec').resolve()} -n 4 {sys.executable} {path} 'a b'" in process.stderr
    )
    assert "mpishard run -n 4" in process.stderr


def test_run_refuses_to_run_under_a_launcher(tmp_path):
    process = jobs.run(MPISHARD, "run", jobs.script(tmp_path, SUM), PMI_SIZE="4")
    assert process.returncode == 1
    assert "4 copies" in process.stderr


def test_run_takes_no_inherited_step_for_a_launcher(tmp_path):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "4", "PMI_SIZE": "4"}
    command = MPISHARD, "run", "--dry-run", jobs.script(tmp_path, "")
    assert "mpiexec" in jobs.output(jobs.run(*command, **step, SLURM_GTIDS="0"))
    assert "4 copies" in jobs.run(*command, **step, SLURM_GTIDS="0,1,2,3").stderr


def test_a_rank_may_use_as_many_cores_as_it_has_threads(tmp_path):
    text = "import os; print(os.environ['OMP_NUM_THREADS'], len(os.sched_getaffinity(0)))"
    printed = jobs.output(jobs.run(MPISHARD, "run", "-n", 1, jobs.script(tmp_path, text)))
    threads, cores = map(int, printed.split())
    assert threads == len(usable_cores()) <= cores


def test_a_dry_run_prints_a_line_that_a_shell_can_run(tmp_path):
    path = jobs.script(tmp_path, "import sys; ms.print(ms.rank_count(), sys.argv[1:])")
    arguments = ["a b", "it's", "$HOME", ""]
    line = jobs.output(jobs.run(MPISHARD, "run", "-n", 3, "--dry-run", path, *arguments))
    assert line.startswith("OMP_NUM_THREADS=")
    assert jobs.output(jobs.run("sh", "-c", line)) == f"3 {arguments}\n"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGUSR1"])
def test_signals_reach_every_rank(tmp_path, name):
    text = """
        import pathlib, signal, time
        caught = []
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            signal.signal(each, lambda number, frame: caught.append(signal.Signals(number).name))
        pathlib.Path(f"ready{ms.rank()}").touch()
        deadline = time.monotonic() + 30
        while not caught and time.monotonic() < deadline:
            time.sleep(0.01)
        pathlib.Path(f"caught{ms.rank()}").write_text(caught[0])
        ms.barrier()
    """
    command = [MPISHARD, "run", "-n", "2", jobs.script(tmp_path, text)]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 30
            while len(list(tmp_path.glob("ready*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.02)
            process.send_signal(signal.Signals[name])
            process.wait(30)
        finally:
            process.terminate()
    arrives = "SIGTERM" if IS_OPEN_MPI and name == "SIGINT" else name
    assert [path.read_text() for path in tmp_path.glob("caught*")] == [arrives] * 2


@pytest.mark.parametrize(
    ("slurm", "flags", "wanted"),
    [
        ({}, [], "-n 6 --cpus-per-task=4"),
        ({}, ["-n", "12"], "-n 12 --cpus-per-task=2"),
        ({}, ["-n", "2"], "-n 2 --cpus-per-task=4 --nodes=2"),
        ({}, ["-n", "25"], "-n 25 --cpus-per-task=1 --overcommit"),
        ({"SLURM_STEP_ID": "0", "SLURM_MPI_TYPE": "none"}, [], "-n 6 --cpus-per-task=4 --overlap"),
    ],
)
def test_srun_is_fitted_to_an_allocation_of_several_nodes(tmp_path, slurm, flags, wanted):
    (tmp_path / "srun").touch(0o755)
    line = jobs.output(
        jobs.run(
            *[MPISHARD, "run", "--dry-run", *flags, jobs.script(tmp_path, "")],
            PATH=str(tmp_path),
            SLURM_JOB_ID="1",
            SLURM_TASKS_PER_NODE="1(x2),4",
            SLURM_JOB_CPUS_PER_NODE="4(x2),16",
            SLURM_CPUS_PER_TASK="4",
            **slurm,
        )
    )
    plugin = "pmix" if IS_OPEN_MPI else "pmi2"
    srun = shlex.quote(str(tmp_path / "srun"))
    assert f"{srun} -K --mpi={plugin} --disable-status {wanted} /" in line
