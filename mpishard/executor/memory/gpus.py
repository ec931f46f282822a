"""Loads CuPy, and gives each rank its GPU."""

import os
from types import ModuleType

from mpishard.errors import LaunchError

_LEAST_CUPY = 14
# The MPIs' own come first: under mpiexec in an allocation, Slurm's describes the launcher's helper.
_LOCAL_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)


def load_cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        raise LaunchError(
            f"device='cuda' needs CuPy, which cannot be imported ({error}).\nInstall the one for "
            "your CUDA toolkit: pip install cupy-cuda12x, or cupy-cuda13x. With only NVIDIA's driver, "
            "add the toolkit's parts too: pip install 'cupy-cuda12x[ctk]'."
        ) from None
    if int(cupy.__version__.split(".")[0]) < _LEAST_CUPY:
        raise LaunchError(
            f"device='cuda' needs CuPy {_LEAST_CUPY} or later, but this is {cupy.__version__}.\n"
            "Upgrade it: pip install --upgrade cupy-cuda12x, or cupy-cuda13x."
        )
    module: ModuleType = cupy
    return module


def use_own_gpu(rank_in_node: int, whole_job: bool) -> None:
    """Make this rank's GPU the current one. With fewer GPUs than ranks, they are shared in turn.

    `rank_in_node` counts one communicator's ranks. Unless that is the `whole_job`, others may be on
    the node too, and the launcher's count goes first.
    """
    cuda = load_cupy().cuda
    try:
        count, cause = cuda.runtime.getDeviceCount(), "it counts none"
    except RuntimeError as error:
        count, cause = 0, str(error)
    if not count:
        raise LaunchError(
            f"device='cuda' needs a GPU, but CuPy finds none ({cause}).\nCheck nvidia-smi and "
            "CUDA_VISIBLE_DEVICES; install NVIDIA's driver, or ask the batch system for GPUs "
            "(--gpus-per-node). Or use device='cpu'."
        )
    told = (int(os.environ[name]) for name in _LOCAL_RANK_VARIABLES if name in os.environ)
    cuda.Device((rank_in_node if whole_job else next(told, rank_in_node)) % count).use()
