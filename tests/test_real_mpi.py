"""Runs the `spmd` and `mpi` tests again, under mpiexec."""

import re

import pytest
from support import jobs


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
def test_under_mpiexec(count, tmp_path):
    process = jobs.mpiexec(
        count,
        *("-m", "pytest", "--with-mpi", "-m", "mpi", "-q", "-x", "-p", "no:cacheprovider"),
        cwd=jobs.ROOT,
        timeout=200,
        PYTEST_DEBUG_TEMPROOT=str(tmp_path),
    )
    passed = re.findall(r"(\d+) passed", jobs.output(process))
    assert len(passed) == count
    assert min(map(int, passed)) > 50
