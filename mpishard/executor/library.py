"""Loads and starts the MPI library."""

import os
import sys
from types import ModuleType

from mpishard.errors import LaunchError

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def load_mpi() -> ModuleType:
    """mpi4py's MPI module. MPI starts on its first import, unless `mpi4py.rc` says otherwise."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise LaunchError(
            f"mpishard needs an MPI library, but mpi4py found none ({str(error).splitlines()[0]})."
            f"\nOn a workstation, install the embedded one: {sys.executable} -m pip install mpich"
            "\n(the extra mpishard[mpich]). On a cluster, load its own, as in `module load openmpi`."
        ) from None
    return MPI


def start_mpi() -> None:
    import mpi4py

    # mpi4py's default is THREAD_MULTIPLE, for which Open MPI may give up its InfiniBand path.
    if "thread_level" not in vars(mpi4py.rc):
        mpi4py.rc.thread_level = "serialized"
    mpi = load_mpi()
    if not mpi.Is_initialized():
        raise LaunchError(
            "MPI has not been started, since mpi4py.rc.initialize is False.\n"
            "Call MPI.Init() before the first call to mpishard."
        )
    if mpi.COMM_WORLD.size == 1 and launched_size() > 1:
        raise LaunchError(
            f"the launcher started {launched_size()} processes, but each is alone in a world of "
            f"one rank: it belongs to another MPI than the loaded {mpi.get_vendor()[0]}.\n"
            f"Start the job with: mpishard run -n {launched_size()} {sys.argv[0]}"
        )


def launched_size() -> int:
    """The number of processes that a launcher says it started."""
    return max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)
