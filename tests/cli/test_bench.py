import json
import re
import sys
from math import sqrt

import pytest
from click.testing import CliRunner
from support import jobs

import mpishard as ms
from mpishard.bench.sizes import WORKLOADS
from mpishard.cli import main
from mpishard.launch.launcher import core_count

MPISHARD = jobs.BIN / "mpishard"


def in_each_rank(folder, code):
    """The environment in which every rank of a benchmark job first runs `code`, given its `task`."""
    (folder / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "task = ' '.join(sys.orig_argv)\n"
        f"if 'bench.worker' in task:\n    {code}\n"
    )
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """What a weak sweep prints and writes, on a site whose jobs chatter on stdout."""
    folder = tmp_path_factory.mktemp("sweep")
    noise = in_each_rank(folder, """print('{"seconds": 1}\\nWelcome', end='', flush=True)""")
    flags = "--ranks", "3,1", "--scaling", "weak", "--size", 40, "--out", folder / "new" / "out"
    printed = jobs.output(jobs.run(MPISHARD, "bench", *flags, timeout=200, **noise))
    assert (flags[-1] / "scaling.png").read_bytes().startswith(b"\x89PNG")
    return printed, json.loads((flags[-1] / "results.json").read_text())


@pytest.mark.slow
def test_a_sweep_records_every_run(sweep):
    printed, results = sweep
    assert (results["version"], results["failures"]) == (1, [])
    assert results["versions"]["mpishard"] == ms.__version__
    assert results["hardware"][0]["cores"] >= core_count()
    runs = {(run["work"], run["ranks"]): run for run in results["measurements"]}
    assert len(runs) == 8
    for work, side in zip(WORKLOADS, (69, 39, 39, 69)):
        one, three = runs[work, 1], runs[work, 3]
        assert (one["shape"], three["shape"]) == ([40, 40], [side, side])
        assert (one["oversubscribed"], three["oversubscribed"]) == (False, core_count() < 3)
        assert re.search(rf"{work} +3{'[*]' * (core_count() < 3)} +1 +{side} ", printed)
        for who in ("mpishard", "plain"):
            level = one["seconds"][who] / three["seconds"][who]
            assert three["efficiency"][who] == pytest.approx(level, rel=0.06)


@pytest.mark.slow
def test_the_estimate_uses_the_measured_network(sweep):
    printed, results = sweep
    links = results["network"]["links"]
    run = next(r for r in results["measurements"] if (r["work"], r["ranks"]) == ("transpose", 3))
    two_messages = 2 * (links["node_latency"] + 23 * 23 * 8 / links["node_bandwidth"])
    assert run["estimated_seconds"] == pytest.approx(two_messages)

    flags = re.search(r"mpishard (plan --latency (\S+) --bandwidth (\S+))", printed)
    assert float(flags[2]) == pytest.approx(links["latency"] * 1e6, rel=1e-3)
    assert float(flags[3]) == pytest.approx(links["bandwidth"] / 1e9, rel=1e-3)
    question = f"{flags[1]} --mesh 4 --shape 8,8 --from x --to -,x"
    assert CliRunner().invoke(main, question.split()).exit_code == 0


@pytest.mark.slow
@pytest.mark.one_mpi
def test_a_failed_job_is_reported_and_the_rest_is_kept(tmp_path):
    code = "'time_case' in task and 'stencil' not in task and sys.exit('no memory left')"
    command = MPISHARD, "bench", "--ranks", 1, "--size", 8, "--out", tmp_path
    process = jobs.run(*command, timeout=120, **in_each_rank(tmp_path, code))
    assert process.returncode == 1
    assert "all-reduce with --ranks 1: the job ended with status 1" in process.stderr
    assert "no memory left" in process.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert [run["work"] for run in results["measurements"]] == ["halo stencil"]
    assert len(results["failures"]) == 3
    assert results["network"]["links"]["bandwidth"] > 0  # Two ranks were started for it.
    assert (tmp_path / "scaling.png").exists()


def test_a_job_that_hangs_is_stopped(tmp_path):
    code = "from mpishard.bench.jobs import run_job; run_job(2, 'survey', 0.5, device='cpu')"
    process = jobs.run(sys.executable, "-c", code, **in_each_rank(tmp_path, "time.sleep(99)"))
    assert "JobFailed: the job was stopped after 0.5 s" in process.stderr


@pytest.mark.one_mpi
def test_a_missing_gpu_is_reported_first(tmp_path):
    command = MPISHARD, "bench", "--ranks", 1, "--device", "cuda", "--out", tmp_path
    process = jobs.run(*command, CUDA_VISIBLE_DEVICES="")
    assert process.returncode == 1
    assert "device='cuda' needs" in process.stderr
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags",
    ["--ranks 0", "--ranks 1,,2", "--ranks two", "--size 0", "--scaling no", "--out file/below"],
)
def test_a_bad_flag_is_named(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["bench", "--out", "out", *flags.split()])
    assert result.exit_code == 2
    assert re.search(f"Invalid value for '?{flags.split()[0]}", result.output)


def test_without_matplotlib_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    result = CliRunner().invoke(main, ["bench", "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert "mpishard[plot]" in result.output


def test_help_starts_neither_mpi_nor_matplotlib():
    code = (
        "import sys; from mpishard.cli import main; main(['--help'], standalone_mode=False); "
        "assert not {'mpi4py', 'matplotlib'} & sys.modules.keys()"
    )
    assert "bench" in jobs.output(jobs.run(sys.executable, "-c", code))


@pytest.mark.parametrize("ranks", [1, 3, 6, 7, 64])
def test_sizes_divide_evenly_and_stay_near_what_was_asked(ranks):
    transpose, gather = WORKLOADS["transpose"], WORKLOADS["all-gather"]
    for workload, scaling, ideal in [
        (transpose, "strong", 1000),
        (transpose, "weak", 1000 * sqrt(ranks)),
        (gather, "weak", 1000),
    ]:
        side = workload.side(1000, ranks, scaling)
        assert side % ranks == 0
        assert abs(side - ideal) <= ranks / 2
    assert transpose.side(1, ranks, "strong") == ranks
    assert (
        transpose.share(840, ranks, "strong") == gather.share(840, ranks, "strong") == 840 / ranks
    )
