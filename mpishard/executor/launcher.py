"""Finds the launcher that belongs to the MPI that mpi4py loads, and sets a job up for it."""

import ctypes
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mpishard.errors import LaunchError
from mpishard.executor.library import load_mpi

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_OPEN_MPI_PERMISSIONS = {  # What MPICH allows anyway: root, and more ranks than cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


class Library(NamedTuple):
    vendor: str
    version: str
    path: Path


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    """The variables to add to the caller's own."""


def launch(ranks: int, arguments: Sequence[str]) -> Launch:
    """How to run `python *arguments` on so many ranks."""
    if ":" in arguments:
        raise LaunchError(
            "mpiexec would take the argument ':' for the start of a second program.\n"
            "Join it to its option, as in --separator=:"
        )
    library = loaded_library()
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, core_count() // ranks))
    wanted = dict.fromkeys(_THREAD_VARIABLES, threads)
    if library.vendor == "Open MPI":
        wanted |= _OPEN_MPI_PERMISSIONS
    # Under `-m mpi4py`, a non-zero sys.exit on one rank ends the others too.
    command = [find_launcher(library), "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    return Launch(command, {name: v for name, v in wanted.items() if name not in os.environ})


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def loaded_library() -> Library:
    """Loads MPI without starting it, since a started MPI would confuse the job's own."""
    import mpi4py

    mpi4py.rc.initialize = False
    mpi = load_mpi()
    vendor, version = mpi.get_vendor()
    # dladdr fills four pointers, of which the first is the name of the symbol's file.
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.CDLL(mpi.__file__).MPI_Init, found)
    return Library(
        vendor, ".".join(map(str, version)), Path(os.fsdecode(found[0] or b"")).resolve()
    )


def find_launcher(library: Library) -> str:
    for candidate in _candidates(library):
        path = shutil.which(candidate)
        if path and _is_open_mpi(path) == (library.vendor == "Open MPI"):
            return path
    raise LaunchError(
        f"found no mpiexec of {library.vendor} near its library {library.path}, or on PATH.\n"
        "Put that MPI's bin folder on PATH, or start the job with your site's own launcher."
    )


def _candidates(library: Library) -> Iterator[str]:
    # Debian installs several MPIs side by side, and tells their launchers apart by a suffix.
    names = (f"mpiexec.{library.vendor.lower().replace(' ', '')}", "mpiexec")
    for folder in library.path.parents[:4]:
        yield from (str(folder / "bin" / name) for name in names)
    yield from names


def _is_open_mpi(launcher: str) -> bool:
    answer = subprocess.run([launcher, "--version"], capture_output=True, timeout=30, check=False)
    return b"Open MPI" in answer.stdout or b"OpenRTE" in answer.stdout
