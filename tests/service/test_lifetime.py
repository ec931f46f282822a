"""How services begin and end."""

import json
import os
import signal
import socket
import subprocess
import sys

import nbclient
import nbformat
import psutil
import pytest
from support import jobs
from support.service import eventually, have_ended, ranks_under, serving

import mpishard as ms

SERVE = jobs.BIN / "mpishard", "serve", "-n", 1, "--connection-file"


def test_a_private_service_ends_with_its_block():
    before = set(ranks_under(os.getpid()))
    with ms.connect(ranks=2):
        ranks = set(ranks_under(os.getpid())) - before
        assert (len(ranks), ms.arange(5).sum()) == (2, 10)
    assert have_ended(ranks)


@pytest.mark.parametrize("ending", ["exit", "kill"])
@pytest.mark.slow
def test_a_private_service_ends_with_its_client(ending, tmp_path):
    text = """
        import sys
        ms.connect(ranks=2)
        print(ms.ones(3).sum(), flush=True)
        assert "mpi4py.MPI" not in sys.modules
        if input():
            ms.jit(lambda u: ms.while_loop(lambda v: v.min() >= 0, abs, u))(ms.ones(4))
    """
    command, pipe = [sys.executable, jobs.script(tmp_path, text)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:
        assert client.stdout.readline() == "3.0\n"
        started = psutil.Process(client.pid).children(recursive=True)
        print("work" * (ending == "kill"), file=client.stdin, flush=True)
        try:
            assert client.wait(1 if ending == "kill" else 30) == 0
        except subprocess.TimeoutExpired:
            client.kill()
    eventually(lambda: have_ended(started))


@pytest.mark.slow
def test_a_fork_neither_shares_the_service_nor_keeps_it_alive(tmp_path):
    text = """
        import os
        ms.connect(ranks=1)
        x = ms.ones(3)
        if not os.fork():
            try:
                x.sum()
            except ConnectionError as error:
                print(os.getpid(), error, flush=True)
        input()
    """
    command, pipe = [sys.executable, jobs.script(tmp_path, text)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:
        fork, words = client.stdout.readline().split(" ", 1)
        ranks = ranks_under(client.pid)
        client.kill()
        assert "is a fork" in words
        assert ranks
        eventually(lambda: have_ended(ranks))
        os.kill(int(fork), signal.SIGKILL)


@pytest.mark.slow
def test_a_client_killed_during_the_start_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, jobs.script(tmp_path, "ms.connect(ranks=1)")]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as client:
        eventually(lambda: any(scratch.glob("mpishard-*")))
        started = eventually(psutil.Process(client.pid).children)
        client.kill()
    eventually(lambda: have_ended(started))
    assert not any(scratch.glob("mpishard-*"))


@pytest.mark.slow
def test_it_outlives_a_hangup_under_nohup(tmp_path):
    path, usual = tmp_path / "connection.json", signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with serving(path, 1) as process:
            process.send_signal(signal.SIGHUP)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            assert path.exists()
    finally:
        signal.signal(signal.SIGHUP, usual)


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        job = jobs.run(*SERVE, tmp_path / "c.json", "-n", 2, "--port", taken.getsockname()[1])
    assert job.returncode == 1
    assert job.stderr.endswith("Try --port 0.\nError: the ranks did not start.\n")


def test_sigterm_ends_it_cleanly(tmp_path):
    path = tmp_path / "my connection é.json"
    with serving(path, 2) as process, ms.connect(path):
        ranks, x = ranks_under(process.pid), ms.ones(3)
        address = json.loads(path.read_text())["address"]
        assert path.stat().st_mode & 0o777 == 0o600
        assert "belongs to the service" in jobs.run(*SERVE, path).stderr
        process.terminate()
        assert process.wait(30) == 0
        assert have_ended(ranks)
        assert not path.exists()
        assert not os.path.exists(os.path.dirname(address))
        with pytest.raises(ConnectionError, match="was stopped"):
            x.sum()


@pytest.mark.parametrize("victim", [0, -1])
@pytest.mark.slow
def test_the_client_learns_of_a_rank_that_has_died(victim, tmp_path):
    path = tmp_path / "connection.json"
    with serving(path, 2) as process, ms.connect(path):
        x = ms.ones(3)
        ranks_under(process.pid)[victim].kill()
        with pytest.raises(ConnectionError, match="a rank has died"):
            x.sum()
        assert process.wait(30) == 1
        assert not path.exists()


def test_another_file_is_never_replaced(tmp_path):
    (path := tmp_path / "results.json").write_text("[1, 2]")
    assert "is not a connection file" in jobs.run(*SERVE, path).stderr
    assert path.read_text() == "[1, 2]"


def test_a_connection_file_of_version_1_is_read():
    with pytest.raises(ConnectionError, match=r"no service answers at .*socket on node01"):
        ms.connect(jobs.ROOT / "tests" / "samples" / "connection-v1.json")


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="mpishard serve"):
        ms.connect(tmp_path / "missing.json")
    with pytest.raises(ms.LaunchError, match="not a connection file"):
        ms.connect(__file__)
    with pytest.raises(TypeError, match="ranks=4"):
        ms.connect(4)
    with pytest.raises(ms.ShardingError, match="at least 1"):
        ms.connect(ranks=0)


@pytest.mark.slow
@pytest.mark.one_mpi
def test_the_tutorial_on_a_real_kernel(tmp_path):
    notebook = nbformat.read(jobs.ROOT / "examples" / "tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=120)
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
    assert any("image/png" in each.get("data", ()) for each in outputs)
    assert [each.ename for each in outputs if each.output_type == "error"] == ["ValueError"]
