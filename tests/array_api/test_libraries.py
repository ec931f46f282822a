"""Each test has a process of its own, since SciPy reads its switch when it is imported."""

import sys
from pathlib import Path

import pytest
from support import jobs
from support.controller import unchanged
from support.versions import needs_numpy

ESTIMATORS = Path(__file__).with_name("estimators.py")
SETTINGS = {"SCIPY_ARRAY_API": "1", **jobs.SHARED_CORES}

pytestmark = [pytest.mark.one_mpi, pytest.mark.slow, needs_numpy("2.1.0")]


def test_on_every_rank():
    assert jobs.output(jobs.mpiexec(2, ESTIMATORS, "spmd", **SETTINGS)) == "all agree\n"


@pytest.mark.parametrize("words", [("simulate", 3), ("connect",)], ids=lambda words: words[0])
def test_in_one_process(words):
    process = jobs.run(sys.executable, ESTIMATORS, *words, **SETTINGS, **jobs.OPEN_MPI_SETTINGS)
    assert jobs.output(process) == "all agree\n"


def test_in_an_unchanged_script():
    process = unchanged(2, ESTIMATORS, "script", least=50_000, **SETTINGS)
    assert jobs.output(process) == "all agree\n"
