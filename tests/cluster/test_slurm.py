"""Jobs on a real Slurm of one node. Needs root and Slurm, and fails without them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import jobs
from support.service import eventually

MPISHARD = jobs.BIN / "mpishard"
CPU_SCRIPT = jobs.ROOT / "launch" / "slurm-cpu.sh"
REQUEUE_SCRIPT = CPU_SCRIPT.with_name("slurm-requeue.sh")
RIGHT, WRONG = ("pmix", "pmi2") if (jobs.BIN / "ompi_info").exists() else ("pmi2", "pmix")
MPIEXEC = "mpiexec -n 3" + (" -launcher fork" if RIGHT == "pmi2" else "")
TOOLS = ("unshare", "nsenter", "ip", "script", "munged", "slurmctld", "slurmd", "sbatch")
REPORT = """
    import os, sys
    total = ms.shard(np.arange(10)).gather().sum()
    ms.print(ms.rank_count(), "ranks", os.environ.get("OMP_NUM_THREADS"), total, sys.argv[1:])
"""


@pytest.fixture(scope="module")
def cluster():
    """The words that go before a command to run it on the cluster."""
    missing = [tool for tool in TOOLS if not shutil.which(tool)]
    assert not missing, f"{missing} not found: install munge slurm-wlm libpmix-dev iproute2"
    assert os.geteuid() == 0, "a network namespace and slurmd need root"
    # Not tmp_path, which can be too long for the path of a socket.
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        # Job numbers repeat between test clusters, and so would MPICH's files in a common /dev/shm.
        own_shm = "sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"
        daemons = Path(__file__).with_name("one_node_slurm.sh")
        command = ["unshare", "--net", "--mount", *own_shm, daemons, folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            if server.stdout.readline() != b"ready\n":
                logs = [log.read_text() for log in Path(folder).glob("*.log")]
                pytest.fail("Slurm did not start:\n" + "\n".join(logs))
            yield [
                *["nsenter", "--net", "--target", server.pid],
                *["env", "--unset=OMP_NUM_THREADS", f"SLURM_CONF={folder}/slurm.conf"],
                f"PATH={jobs.BIN}:{os.environ['PATH']}",
            ]


@pytest.fixture
def slurm(cluster, tmp_path):
    return lambda *command: jobs.run(*cluster, *command, cwd=tmp_path)


def text_once_it_has(path, wanted):
    deadline = time.monotonic() + 30
    while wanted not in (text := path.read_text() if path.exists() else ""):
        assert time.monotonic() < deadline, f"no {wanted!r} in:\n{text}"
        time.sleep(0.05)
    return text


def test_the_cpu_script(slurm, tmp_path):
    path = jobs.script(tmp_path, REPORT).rename(tmp_path / "my job.py")
    jobs.output(slurm("sbatch", "-o", "out", "-c", 2, CPU_SCRIPT, path.name, "a b", "-n"))
    assert "4 ranks 2 45 ['a b', '-n']" in text_once_it_has(tmp_path / "out", "]")


@pytest.mark.parametrize("name", ["USR1", "INT"])
def test_a_signal_to_the_batch_script_reaches_every_rank(slurm, tmp_path, name):
    text = f"""
        import signal, time
        caught = []
        signal.signal(signal.SIG{name}, lambda *_: caught.append(True))
        ms.barrier()
        ms.print("waiting", flush=True)
        while not caught:
            time.sleep(0.01)
        ms.barrier()
        ms.print("all caught it")
    """
    options = "--parsable", "-o", "out", "--ntasks-per-node=2"
    job = jobs.output(slurm("sbatch", *options, CPU_SCRIPT, jobs.script(tmp_path, text))).strip()
    text_once_it_has(tmp_path / "out", "waiting")
    jobs.output(slurm("scancel", "--batch", f"--signal={name}", job))
    text_once_it_has(tmp_path / "out", "all caught it")


def test_run_with_more_ranks_than_the_allocation_has_cpus(slurm, tmp_path):
    command = MPISHARD, "run", "-n", 3, jobs.script(tmp_path, REPORT)
    printed = jobs.output(slurm("salloc", "-N1", "--ntasks-per-node=1", "-c2", *command))
    assert "3 ranks 1 45" in printed


def test_a_rank_that_dies_ends_the_job(slurm, tmp_path):
    text = """
        import os
        ms.barrier()
        if ms.rank() == 1:
            os._exit(7)
        ms.barrier()
    """
    assert slurm("salloc", "-n2", MPISHARD, "run", jobs.script(tmp_path, text)).returncode != 0


def test_doctor_in_an_allocation(slurm):
    report = jobs.output(slurm("salloc", "-n3", MPISHARD, "doctor"))
    assert f"srun -K --mpi={RIGHT}" in report
    assert "on 3 ranks is right" in report


def test_doctor_with_the_wrong_plugin(slurm):
    process = slurm("salloc", "-n2", "env", f"SLURM_MPI_TYPE={WRONG}", MPISHARD, "doctor")
    assert process.returncode == 1
    assert f"srun -K --mpi={RIGHT}" in process.stdout


@pytest.mark.parametrize("plugin", ["none", WRONG])
def test_the_wrong_launcher_names_the_right_command(slurm, tmp_path, plugin):
    python = [sys.executable, str(jobs.script(tmp_path, REPORT)), "a b"]
    process = slurm("srun", f"--mpi={plugin}", "-n2", *python)
    right = ["srun", "-K", f"--mpi={RIGHT}", "-n", "2", *python]
    assert process.returncode != 0
    assert "LaunchError" in process.stderr
    assert shlex.join(right) in process.stderr
    if plugin == WRONG:
        assert "2 ranks" in jobs.output(slurm(*right))


@pytest.mark.parametrize("plugin", ["none", RIGHT])
def test_plain_python_in_a_batch_job_is_one_rank(slurm, tmp_path, plugin):
    """Even in one that was submitted from a step, and so inherits that step's variables."""
    python = shlex.join([sys.executable, str(jobs.script(tmp_path, REPORT))])
    submit = shlex.join(["sbatch", "-n2", "-o", "out", "--wrap", f"{python}; echo status $?"])
    step = "srun", f"--mpi={plugin}", "-n2"
    jobs.output(slurm(*step, "sh", "-c", f"[ $SLURM_PROCID = 1 ] || {submit}"))
    assert "1 ranks None 45 []\nstatus 0" in text_once_it_has(tmp_path / "out", "status")


def at_a_terminal(slurm, command, typed=""):
    """What the terminal shows. It stays open until the command ends."""
    session = (
        'mkfifo keys; exec 3<>keys; echo "$2" >&3; script --quiet --command "$1" /dev/null <&3'
    )
    return slurm("sh", "-c", session, "sh", command, typed).stdout


@pytest.mark.parametrize("plugin", ["none", RIGHT, WRONG])
def test_what_is_typed_in_an_interactive_shell_runs_once(slurm, tmp_path, plugin):
    jobs.script(tmp_path, REPORT)
    ranks_by_command = {
        "python job.py": 1,
        "setsid --wait python job.py": 1,  # Without the terminal, as a notebook's kernel is.
        "env --unset=SLURM_MPI_TYPE mpishard run job.py": 2,  # As where the plugin is the default.
    }
    if plugin != WRONG:
        settings = " ".join(map("=".join, jobs.OPEN_MPI_SETTINGS.items()))
        ranks_by_command[f"env {settings} {MPIEXEC} python job.py"] = 3
    typed = "".join(f"{command} >>out </dev/null; " for command in ranks_by_command) + "exit"
    terminal = at_a_terminal(slurm, f"srun --mpi={plugin} -n2 --pty bash --norc", typed)
    found = re.findall(r"(\d) ranks \w+ 45", (tmp_path / "out").read_text())
    assert list(map(int, found)) == list(ranks_by_command.values()), terminal


def test_a_job_with_a_terminal_on_its_first_task_is_still_one_job(slurm, tmp_path):
    jobs.script(tmp_path, REPORT)
    command = f"srun --mpi={RIGHT} -n2 --pty sh -c 'python job.py; true'"
    assert "2 ranks None 45" in at_a_terminal(slurm, command)


RESUMABLE = """
    import os, sys, time
    checkpoints = ms.Checkpoints("state", keep=2)
    step, u = checkpoints.restore() or (0, ms.arange(10))
    assert (u == np.arange(10) + step).all()
    ms.print(f"from step {step} on {ms.rank_count()} ranks", sys.argv[1:])
    while not os.path.exists("enough") or not step:
        time.sleep(0.05)
        step, u = step + 1, u + 1
        if checkpoints.requested():
            checkpoints.save(step, u)
            ms.print(f"stopped at step {step}")
            sys.exit(int(os.environ.get("STATUS", 0)))
"""


def wait_for_state(slurm, job, *wanted):
    deadline = time.monotonic() + 90
    while not all(
        each in (shown := slurm("scontrol", "show", "job", job).stdout) for each in wanted
    ):
        assert time.monotonic() < deadline, shown
        time.sleep(0.2)


@pytest.fixture(scope="module")
def job_near_its_limit(cluster, tmp_path_factory):
    """With a limit of 2 minutes, the script's signal is due at Slurm's next look at the clock."""
    folder = tmp_path_factory.mktemp("requeue")
    options = "--parsable", "-o", "out", "--ntasks-per-node=2", "--time=2"
    command = "sbatch", *options, REQUEUE_SCRIPT, jobs.script(folder, RESUMABLE), "a b"
    job = jobs.output(jobs.run(*cluster, *command, cwd=folder)).strip()
    text_once_it_has(folder / "out", "from step 0")
    jobs.output(jobs.run(*cluster, "scontrol", "hold", job))  # Takes effect once it is requeued.
    return job, folder


@pytest.fixture(scope="module", autouse=True)
def _head_start(request):
    """Slurm looks at the clock every 30 s, so the other tests run meanwhile."""
    if any("job_near_its_limit" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("job_near_its_limit")


def test_a_job_that_fails_after_the_signal_is_not_requeued(slurm, tmp_path):
    options = "--parsable", "-o", "out", "--ntasks-per-node=2", "--export=ALL,STATUS=3"
    script = jobs.script(tmp_path, RESUMABLE)
    job = jobs.output(slurm("sbatch", *options, REQUEUE_SCRIPT, script)).strip()
    text_once_it_has(tmp_path / "out", "from step 0")
    jobs.output(slurm("scancel", "--batch", "--signal=USR1", job))
    wait_for_state(slurm, job, "JobState=FAILED", "Restarts=0")
    assert "stopped at step" in (tmp_path / "out").read_text()


def test_the_service_as_a_batch_job(slurm, tmp_path):
    script, path = jobs.ROOT / "launch" / "slurm-serve.sh", tmp_path / "ranks.json"
    job = jobs.output(slurm("sbatch", "--parsable", "--ntasks-per-node=3", script, path)).strip()
    try:
        text_once_it_has(path, "key")
        text = "ms.connect('ranks.json'); print(ms.rank_count(), ms.arange(10).sum())"
        assert jobs.output(slurm(sys.executable, jobs.script(tmp_path, text))) == "3 45\n"
    finally:
        slurm("scancel", job)
    eventually(lambda: not path.exists())


@pytest.mark.one_mpi
def test_a_job_requeues_before_its_time_limit_and_resumes_on_other_ranks(slurm, job_near_its_limit):
    job, folder = job_near_its_limit
    wait_for_state(slurm, job, "JobState=PENDING", "Restarts=1")
    (folder / "enough").touch()
    shape = "NumTasks=3", "TasksPerNode=3", "NumCPUs=3"
    jobs.output(slurm("scontrol", "update", f"JobId={job}", *shape, "TimeLimit=30"))
    jobs.output(slurm("scontrol", "release", job))
    wait_for_state(slurm, job, "JobState=COMPLETED", "Restarts=1")
    text = (folder / "out").read_text()
    (stop,) = re.findall(r"stopped at step (\d+)", text)
    starts = re.findall(r"from step (\d+) on (\d) ranks \['a b'\]", text)
    assert starts == [("0", "2"), (stop, "3")]
    assert not list(folder.glob(".mpishard*"))
