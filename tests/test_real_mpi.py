"""Runs the `spmd` and `mpi` tests again, under mpiexec."""

import pytest
from support import jobs


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
def test_under_mpiexec(count, tmp_path):
    process = jobs.mpiexec(
        count, *jobs.MPI_TESTS, cwd=jobs.ROOT, timeout=200, PYTEST_DEBUG_TEMPROOT=str(tmp_path)
    )
    jobs.assert_passed_on_each(count, process)
