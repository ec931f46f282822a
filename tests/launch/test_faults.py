"""Faults, injected into real jobs under plain mpiexec. Each must end the job and say why."""

import mmap
import os
import re
import sys
import textwrap
from pathlib import Path
from uuid import uuid4

import pytest
from support import jobs
from support.service import eventually

from mpishard.launch.segments import unlink_segments

slow = pytest.mark.slow
THREAD = "threading.Thread(target=time.sleep, args=(99,)).start()"
LAUNCHERS_RANK = 'os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK"))'
HURRY = "from mpishard.launch import abort; abort._GRACE_SECONDS = 0.75"
CHECKED = {"MPISHARD_CHECK": "1"}


@pytest.fixture
def job(tmp_path):
    def run(text, ranks=2, **settings):
        path = tmp_path / "job.py"
        run.text = (
            "import os, sys, threading, time\n"
            f"import numpy as np\nimport mpishard as ms\n{textwrap.dedent(text)}"
        )
        path.write_text(run.text)
        return jobs.mpiexec(ranks, path, cwd=tmp_path, **settings)

    def site(words):
        (number,) = [n for n, line in enumerate(run.text.splitlines(), 1) if words in line]
        return f"{tmp_path / 'job.py'}:{number}"

    run.site = site
    return run


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("sys.exit(3)", 3),
        ("raise SystemExit(-1)", 255),
        ("exit(5)", 5),
        ("imported_first(6)", 6),
        ("sys.exit('no such input')", 1),
        ("sys.exit()", 0),
        ("def f():\n try: sys.exit(2)\n finally: sys.exit(7)\nf()", 7),
        ("try: sys.exit(3)\nexcept SystemExit as caught: assert caught.code == 3", None),
        ("threading.Thread(target=sys.exit, args=(3,)).start()", None),
        ("import atexit; atexit.register(lambda: sys.exit(3))", None),
    ],
)
def test_the_exit_status_is_known_before_python_exits(text, status):
    start = "import sys, threading\nfrom sys import exit as imported_first\n"
    watch = "from mpishard.launch.exit_status import on_uncaught_exit\non_uncaught_exit(print)\n"
    process = jobs.run(sys.executable, "-c", start + watch + text)
    assert process.stdout == ("" if status is None else f"{status}\n")
    assert process.returncode == (status or 0)


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("sys.stdout.close(); sys.exit(3)", 3),
        ("1 / 0", 1),
    ],
    ids=["exit", "exception"],
)
def test_a_failure_on_one_rank_closes_its_files_and_ends_the_job(job, tmp_path, fault, status):
    process = job(f"""
        {HURRY}
        ms.barrier()
        if ms.rank() == 1:
            log = open("log", "w")
            log.write("last words")
            {fault}
        time.sleep(99)
    """)
    assert process.returncode == status
    assert f"[rank 1] exited with status {status}" in process.stderr
    assert ("[rank 1] Traceback" in process.stderr) == (status == 1)
    assert (tmp_path / "log").read_text() == "last words"


@slow
@pytest.mark.parametrize(
    ("before", "fault", "status"),
    [
        (f"sys.excepthook = print; ms.barrier(); {THREAD}", "1 / 0", 1),
        (THREAD, "sys.exit(3)", 3),
        ("sys.excepthook = print", "1 / 0", 1),
    ],
    ids=["a hook and a thread", "a thread, before MPI", "a hook, before MPI"],
)
def test_nothing_puts_that_end_off(job, before, fault, status):
    text = f"{HURRY}\n{before}\nif {LAUNCHERS_RANK} == '1': {fault}\ntime.sleep(ms.rank() + 99)"
    process = job(text)
    assert process.returncode == status
    assert ("ZeroDivisionError" in process.stdout) == (status == 1)


@pytest.mark.parametrize(
    ("before", "fault", "status"),
    [("", "sys.exit(2)", 2), pytest.param("ms.barrier()", "1 / 0", 1, marks=slow)],
)
def test_ranks_that_all_fail_leave_in_order(job, before, fault, status):
    process = job(f"""
        import atexit, subprocess
        atexit.register(print, "tidied")
        {before}
        if {LAUNCHERS_RANK} == "0":
            child = subprocess.run([sys.executable, "-c", "import mpishard; exit(7)"])
            print("a child is no rank:", child.returncode)
        {fault}
    """)
    assert process.returncode == status
    assert "a child is no rank: 7" in process.stdout
    assert process.stdout.count("tidied") == 2
    assert "ends the job" not in process.stderr


NOTE_SEGMENTS = """
import subprocess
# From outside, since a rank that waits in MPI_Init runs no Python.
find = "grep -o '/dev/shm/mpich_[a-z0-9_]*' /proc/$PPID/maps >>segments"
noting = subprocess.Popen(f"while [ -e /proc/$PPID ] && ! {find}; do sleep 0.02; done", shell=True)
"""
OWN_START = "from mpi4py import MPI; noting.wait()"
KILL = "os.kill(os.getpid(), 9)"


@pytest.mark.one_mpi
@pytest.mark.parametrize(
    ("before", "fault", "after"),
    [
        ("ms.barrier(); noting.wait()", "1 / 0", "time.sleep(99)"),
        pytest.param("ms.barrier(); noting.wait()", KILL, "time.sleep(99)", marks=slow),
        pytest.param("ms.barrier(); noting.wait()", "time.sleep(99)", "ms.barrier()", marks=slow),
        pytest.param(OWN_START, "1 / 0", "time.sleep(99)", marks=slow),
        pytest.param("", "1 / 0", "time.sleep(99)", marks=slow),
        pytest.param("", "time.sleep(99)", "ms.barrier()", marks=slow),
    ],
    ids=[
        "exception",
        "kill",
        "timeout",
        "own MPI_Init",
        "alone in MPI_Init",
        "timeout in MPI_Init",
    ],
)
def test_a_job_that_fails_leaves_no_shared_memory(job, tmp_path, before, fault, after):
    hurry = f"{HURRY}; abort._START_SECONDS = 2"
    text = f"{hurry}{NOTE_SEGMENTS}{before}\nif {LAUNCHERS_RANK} == '1': {fault}\n{after}"
    assert job(text, MPISHARD_TIMEOUT="1").returncode != 0
    segments = (tmp_path / "segments").read_text().split()
    assert segments
    eventually(lambda: not any(map(os.path.exists, segments)))


@pytest.mark.one_mpi
def test_another_jobs_shared_memory_stays():
    own, others = (Path(f"/dev/shm/mpich_shm_{uuid4().hex}_0") for _ in range(2))
    try:
        own.write_bytes(b"0"), others.write_bytes(b"0")
        with own.open("r+b") as file, mmap.mmap(file.fileno(), 0):
            unlink_segments()
        assert (own.exists(), others.exists()) == (False, True)
    finally:
        own.unlink(missing_ok=True), others.unlink(missing_ok=True)


def test_the_watchdog_explains_the_commonest_hang_and_the_timeout_ends_it(job):
    process = job(
        """
        from mpi4py import MPI
        ms.ones, MPI.COMM_WORLD.Barrier()  # All is loaded before the first wait.
        u = ms.ones(9)
        ms.barrier()
        u.gather(), u.gather()
        try:
            {1: "only here"}[ms.rank()]
        except KeyError:
            print(u.max())
        time.sleep(99)
        """,
        MPISHARD_WATCHDOG="0.5",
        MPISHARD_TIMEOUT="1",
    )
    assert process.returncode != 0
    place = rf"in all_reduce \(8 B\) at {re.escape(job.site('u.max'))}\n"
    assert len(re.findall(rf"\[rank 0\] mpishard has waited 0.5 s {place}", process.stderr)) == 1
    assert re.search(r"last steps.* barrier, all_gather \(32 B\) 2 times\.", process.stderr)
    assert "Another rank is slow" in process.stderr
    assert re.search(r"still handling this:\n(.*\n)+ *KeyError: 0", process.stderr)
    assert re.search(rf"waited 1 s {place}(.*\n)*.*MPISHARD_TIMEOUT", process.stderr)


@slow
def test_the_timeout_covers_a_rank_that_never_starts_mpi(job):
    # Long enough to reach MPI_Init, before which MPICH's launcher overlooks a rank's end.
    hurry = "from mpishard.executor.transport import watchdog; watchdog._START_SECONDS = 3"
    text = f"{hurry}\nif {LAUNCHERS_RANK} == '0':\n    ms.barrier()\ntime.sleep(99)"
    process = job(text, MPISHARD_TIMEOUT="0.1")
    assert process.returncode != 0
    assert "Timeout" in process.stderr


WAITS = [
    "ms.barrier()",
    "ms.bcast(1, root=1)",
    "ms.shard(np.ones(3))",
    "c.all_reduce(np.ones(8), mesh, 'x')",
    "c.all_gather(np.ones(8), mesh, 'x', 0)",
    "c.recv(np.ones(8), mesh, 'x', 1) if ms.rank() == 0 else c.send(np.ones(8), mesh, 'x')",
    "u.reshard(ms.Sharding(mesh, None, 'x'))",
    "u.start_halo().wait()",
    "u[u > 0]",
    "total(u)",
    "ms.make_mesh(2, 'x', comm=others.pop())",
    "c.all_gather(np.ones(8), ms.Mesh(2, 'x', ranks=[1, 0]), 'x', 0)",
]


def test_the_watchdog_sees_every_kind_of_wait(job):
    """Each call runs twice, so that the second takes the short way that the first has prepared."""
    setup = """
        from mpi4py import MPI
        c, mesh, others = ms.collectives, ms.make_mesh(2, "x"), [MPI.COMM_WORLD.Dup() for _ in "ab"]
        u = ms.ones((4, 4), sharding=ms.Sharding(mesh, "x", halo=1))
        @ms.jit
        def total(u): return u.sum()
    """
    calls = "".join(
        f"{call}\ntime.sleep(0.2 * ms.rank())\n{call}  # {n}.\n" for n, call in enumerate(WAITS)
    )
    process = job(textwrap.dedent(setup) + calls, MPISHARD_WATCHDOG="0.04")
    jobs.output(process)
    sites = re.findall(r"\[rank 0\] mpishard has waited .* at (.*)", process.stderr)
    lines = {call: job.site(f"# {n}.") for n, call in enumerate(WAITS)}
    lines["total(u)"] = job.site("def total")
    assert [call for call, line in lines.items() if line not in sites] == []


def test_a_sound_program_is_left_alone(job):
    process = job(
        """
        from mpi4py import MPI
        from mpishard.executor.context import current
        ms.ones, MPI.COMM_WORLD.Barrier()  # On a busy machine, one rank may load much later.
        u = ms.ones(9)
        peak, whole = ms.asarray(u.max()), u.gather(root=0)
        try:
            u[99]
        except IndexError:
            sys.excepthook(*sys.exc_info())
        try:
            sys.exit(3)
        except SystemExit as caught:
            assert caught.code == 3
        alone = MPI.COMM_WORLD.Split(ms.rank())
        ms.zeros(ms.rank(), sharding=ms.Sharding(ms.make_mesh(1, "x", comm=alone), "x")).sum()
        both = MPI.COMM_WORLD.Dup()
        ms.make_mesh(2, "x", comm=both)
        both.Free()
        with current().world.wait_log.idle():
            time.sleep(1.5 * ms.rank())
            ms.barrier()
        if ms.rank() == 0:
            print(u, u.local.sum(), f"{peak:.1f}", float(peak), peak)
            time.sleep(1.5)
            print("drawn")
        sys.exit(0)
        """,
        MPISHARD_WATCHDOG="1",
        MPISHARD_TIMEOUT="1",
        **CHECKED,
    )
    assert jobs.output(process).endswith("5.0 1.0 1.0 1.0\ndrawn\n")
    assert "IndexError" in process.stderr
    assert "has waited" not in process.stderr


@pytest.mark.parametrize(
    ("before", "wait"),
    [
        ("u = ms.ones(9)", "print(u.max())"),
        pytest.param("", "ms.barrier()", marks=slow),
        pytest.param(
            "m = ms.make_mesh(2, 'x', comm=MPI.COMM_WORLD.Dup())",
            "ms.collectives.recv([0], m, 'x', 1)",
            marks=slow,
        ),
    ],
    ids=["a step, and MPI.Finalize", "before MPI", "recv on another communicator"],
)
def test_checking_finds_a_rank_that_finishes_while_others_wait(job, before, wait):
    text = f"""
        {"from mpi4py import MPI" if before else ""}
        {before}
        if {LAUNCHERS_RANK} == "0":
            try:
                {wait}
            except ms.MismatchError as error:
                print(error)
        {"MPI.Finalize()" if "ones" in before else ""}
    """
    process = job(text, **CHECKED)
    assert f"rank 0: {job.site(wait)}: " in jobs.output(process)
    assert "rank 1: finished" in process.stdout
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("name", ["MPISHARD_TIMEOUT", "MPISHARD_WATCHDOG"])
@pytest.mark.parametrize("value", ["10min", "-1", "nan"])
def test_a_bad_time_is_refused(monkeypatch, name, value):
    from mpishard.launch.settings import Patience

    monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match=f"{name}='{value}'.*\n.*number of seconds"):
        Patience.from_environment()


def test_one_process_is_left_as_it_is():
    text = "import sys; own = sys.exit, sys.excepthook; import mpishard as ms; ms.barrier()\n"
    jobs.output(jobs.run(sys.executable, "-c", f"{text}assert own == (sys.exit, sys.excepthook)"))


@pytest.mark.parametrize("path", sorted(jobs.ROOT.glob("launch/*.sh")), ids=lambda path: path.name)
def test_the_job_scripts_set_a_timeout(path):
    assert re.search(r"(?m)^export MPISHARD_TIMEOUT=\$\{MPISHARD_TIMEOUT:-\d+\}", path.read_text())
