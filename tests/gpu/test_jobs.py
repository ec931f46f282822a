"""Real jobs on the device."""

import os
import sys

import pytest
from support import jobs

from mpishard.launch.launcher import launch

SCRIPT = """
import numpy as np
u = np.fromfunction(lambda i, j: (i * 7 + j) % 5.0, (40, 50))
names = u.astype("U3")  # No GPU holds these.
for _ in range(3):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    u[0] = np.linspace(0, 1, 50)
    u[3, 4] += 1
noise = np.random.default_rng(0).random(u.shape)
print(u[3, 4], u[-2, 5:8], names[2, 3], np.sort(u, None)[999], round((u * noise).sum(), 9))
print(np.subtract.reduce(u)[7].round(9), np.asarray(u > 2).sum(), np.spacing(u)[5, 5])
"""


@pytest.fixture
def with_cupy(real_gpu):
    """The environment in which a job imports the CuPy that is being tested."""
    paths = [jobs.ROOT, jobs.ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    paths += [] if real_gpu else [jobs.ROOT / "tests" / "support" / "as_cupy"]
    return {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def python(*words, **options):
    return jobs.output(jobs.run(sys.executable, *words, timeout=200, **options))


@pytest.mark.slow
@pytest.mark.one_mpi
@pytest.mark.parametrize(
    "command",
    [
        ("mpishard", "run", "-n", 2, "--numpy"),
        ("mpishard.numpy",),
    ],
    ids=["run", "module"],
)
def test_an_unchanged_script(tmp_path, with_cupy, command):
    script = tmp_path / "job.py"
    script.write_text(SCRIPT + "print(hasattr(u, 'mesh') and u.mesh.device)")
    found = python(
        "-m", *command, "--device", "cuda", script, MPISHARD_MIN_ELEMENTS="1000", **with_cupy
    )
    assert found == python(script).replace("False", "cuda")


@pytest.mark.slow
@pytest.mark.one_mpi
@pytest.mark.parametrize("count", [1, 2])
def test_the_demo(tmp_path, with_cupy, count):
    pytest.importorskip("matplotlib")
    source = (jobs.ROOT / "examples" / "erosion.py").read_text()
    script = tmp_path / "erosion.py"
    script.write_text(source.replace("= 400, 8.0, 2_000_000", "= 9, 8.0, 500_000"))
    command = "-m", "mpishard", "run", "-n", count, "--numpy", "--device", "cuda"
    runs = python(*command, script, cwd=tmp_path, **with_cupy), python(script, cwd=tmp_path)
    assert len({each.splitlines()[0] for each in runs}) == 1


@pytest.mark.parametrize(
    "path",
    [
        *(f"gpu/test_{name}.py" for name in ("device", "waits")),
        *(f"arrays/core/test_{name}.py" for name in ("reshard", "halo", "partial")),
        "test_programs.py",
    ],
)
def test_on_two_real_ranks(request, real_gpu, with_cupy, path):
    if not request.config.getoption("--on-device"):
        pytest.skip("run.py asks for it")
    words = [*jobs.MPI_TESTS, f"tests/{path}", "--on-device", *["--real-gpu"] * real_gpu]
    job = launch(2, words)
    jobs.output(jobs.run(*job.command, timeout=220, cwd=jobs.ROOT, **job.environment, **with_cupy))
