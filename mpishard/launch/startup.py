"""Starts MPI, and notices a launcher that belongs to another."""

import os
import sys

from mpishard.errors import LaunchError
from mpishard.launch.launcher import right_commands
from mpishard.launch.library import is_mpich_without_pmix, launched_size, load_mpi, loaded_library
from mpishard.launch.segments import guarded_start, unlink_segments


def start_mpi() -> None:
    import mpi4py

    # mpi4py's default is THREAD_MULTIPLE, for which Open MPI may give up its InfiniBand path.
    if "thread_level" not in vars(mpi4py.rc):
        mpi4py.rc.thread_level = "serialized"
    if "mpi4py.MPI" not in sys.modules and _launcher_speaks_only_pmix() and is_mpich_without_pmix():
        # It would abort as it starts, and not say what to do.
        raise _wrong_launcher("it speaks PMIx, which this MPICH does not")
    with guarded_start():
        mpi = load_mpi()
    if not mpi.Is_initialized():
        raise LaunchError(
            "MPI has not been started, since mpi4py.rc.initialize is False.\n"
            "Call MPI.Init() before the first call to mpishard."
        )
    unlink_segments()
    if mpi.COMM_WORLD.size == 1 and launched_size() > 1:
        raise _wrong_launcher(
            f"it started {launched_size()} processes, but each is alone in a world of one rank"
        )


def _wrong_launcher(symptom: str) -> LaunchError:
    library = loaded_library()
    return LaunchError(
        f"the launcher does not fit the loaded {library.vendor} {library.version}: {symptom}.\n"
        "Start the job with: " + "\nor with: ".join(right_commands(library, launched_size()))
    )


def _launcher_speaks_only_pmix() -> bool:
    return "PMIX_RANK" in os.environ and not os.environ.keys() & {"PMI_FD", "PMI_PORT"}
