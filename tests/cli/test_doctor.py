import mmap
import os
import re
import sys

import pytest
from click.testing import CliRunner
from support import jobs

from mpishard.cli import findings, main
from mpishard.executor.diagnostics.probes import shared_memory
from mpishard.launch.launcher import Launch
from mpishard.launch.library import Library

MPISHARD = jobs.BIN / "mpishard"
MIB = 1 << 20


def verdicts(report):
    return {topic: v for v, topic in re.findall(r"^(ok|warn|FAIL) +(.+?)  ", report, re.MULTILINE)}


def test_a_sound_installation_passes_with_warnings(tmp_path):
    other = "HYDRA" if (jobs.BIN / "ompi_info").exists() else "Open MPI"
    (tmp_path / "mpiexec").write_text(f"#!/bin/sh\necho {other}\n")
    (tmp_path / "mpiexec").chmod(0o755)
    process = jobs.run(
        *[MPISHARD, "doctor", "-n", 3],
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        NUMBA_NUM_THREADS="999",
        MPISHARD_SINGLE_COPY="0",
        MPISHARD_CUDA_AWARE="0",
    )
    report = jobs.output(process)
    found = verdicts(report)
    topics = "MPI,launcher,nodes,binding,threads,single copy,GPUs,CUDA-aware,/dev/shm,reshard"
    assert list(found) == topics.split(",")
    assert (found["launcher"], found["threads"], found["reshard"]) == ("warn", "warn", "ok")
    for text in (
        "with 3 ranks",
        "MPISHARD_SINGLE_COPY=0",
        "MPISHARD_CUDA_AWARE=0",
        "Jobs will run.",
    ):
        assert text in report


def test_without_mpi_it_says_how_to_get_one(tmp_path):
    process = jobs.run(MPISHARD, "doctor", MPI4PY_LIBMPI=str(tmp_path / "libmpi.so"))
    assert process.returncode == 1
    assert verdicts(process.stdout)["MPI"] == "FAIL"
    assert "pip install mpich" in process.stdout


@pytest.mark.parametrize(
    ("program", "wanted"),
    [
        ("import time; print('stuck', flush=True); time.sleep(60)", "did not end within"),
        ("raise SystemExit('no route to node7')", "| no route to node7"),
        ("", "ended unfinished, with status 0"),
    ],
)
def test_a_job_that_does_not_finish_is_a_fault(monkeypatch, tmp_path, program, wanted):
    doctor = sys.modules["mpishard.cli.doctor"]
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(doctor, "_PATIENCE", 0.3 if "sleep" in program else 30)
    monkeypatch.setattr(doctor, "loaded_library", lambda: Library("MPICH", "5", tmp_path, "pmi2"))
    monkeypatch.setattr(doctor, "launch", lambda *_: Launch([sys.executable, "-c", program], {}))
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 1
    assert verdicts(result.output)["reshard"] == "FAIL"
    assert wanted in result.output


def test_only_files_that_no_job_uses_are_stale(tmp_path):
    for name in ("mpich_shm_left_0", "mpich_shm_live_0", "other"):
        (tmp_path / name).write_bytes(b"x" * 4096)
    with open(tmp_path / "mpich_shm_live_0", "r+b") as live, mmap.mmap(live.fileno(), 0):
        assert shared_memory(tmp_path)["stale_files"] == 1


@pytest.mark.parametrize(
    ("total", "free", "stale", "verdict", "remedy"),
    [
        (1024, 1000, 0, "ok", ""),
        (64, 60, 0, "warn", "--shm-size"),
        (1024, 1000, 3, "warn", "mpich_shm_*"),
        (1024, 3, 0, "FAIL", "Make room"),
    ],
)
def test_shared_memory_is_judged(total, free, stale, verdict, remedy):
    memory = {"total": total * MIB, "free": free * MIB, "stale_files": stale, "stale_bytes": MIB}
    finding = findings.of_shared_memory(memory, ranks=4)
    assert finding.verdict == verdict
    assert remedy in finding.remedy


def test_a_node_that_differs_is_named():
    def node(host, names):
        gpus = {"names": names, "absence": "CuPy finds no GPU", "has_hardware": True}
        rank = {"cores": [0, 1, 2, 8], "threads": 2, "single_copy": False, "cuda_aware": True}
        return {"host": host, "shared_memory": None, "ranks": [rank | {"gpus": gpus}] * 2}

    found = list(findings.of_nodes([node("a", ["H100"] * 2), node("b", [])]))
    assert [(each.verdict, each.text) for each in found if each.topic in ("binding", "GPUs")] == [
        ("ok", "2 ranks on cores 0-2,8"),
        ("ok", "each rank sees 2 x H100 (on a)"),
        ("warn", "present, but not usable (CuPy finds no GPU) (on b)"),
    ]
