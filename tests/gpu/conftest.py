"""These tests run on a stand-in for CuPy, or with `--real-gpu` on CuPy itself."""

import importlib

import pytest
from support import fake_cupy

from mpishard.executor.context import current


@pytest.fixture
def real_gpu(request):
    return request.config.getoption("--real-gpu")


@pytest.fixture(params=["staged", "aware"])
def cupy(request, monkeypatch, real_gpu):
    """The stand-in's memory is the host's, so any real MPI can play a CUDA-aware one."""
    aware, on_mpi = request.param == "aware", request.config.getoption("--with-mpi")
    if aware and not on_mpi:
        pytest.skip("simulate always stages")
    if on_mpi:
        from mpishard.executor.transport.mpi import cuda_aware

        if aware and real_gpu and not cuda_aware():
            pytest.skip("this MPI is not CUDA-aware")
        current().world.places.pop("cuda", None)  # So that the setting is read again.
    monkeypatch.setenv("MPISHARD_CUDA_AWARE", str(int(aware)))
    if not real_gpu:
        fake_cupy.install(monkeypatch)
    return importlib.import_module("cupy")
