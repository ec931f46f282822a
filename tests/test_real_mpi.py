"""Runs the `spmd` and `mpi` tests again, under mpiexec."""

import pytest
from support import jobs


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(1, marks=[pytest.mark.slow, pytest.mark.one_mpi]),
        2,
        pytest.param(3, marks=pytest.mark.slow),
        pytest.param(4, marks=pytest.mark.slow),
        pytest.param(6, marks=[pytest.mark.slow, pytest.mark.one_mpi]),
    ],
)
def test_under_mpiexec(count, tmp_path):
    arguments = *jobs.MPI_TESTS, "--share-cases"
    process = jobs.mpiexec(
        count, *arguments, cwd=jobs.ROOT, timeout=200, PYTEST_DEBUG_TEMPROOT=str(tmp_path)
    )
    jobs.assert_passed_on_each(count, process)
