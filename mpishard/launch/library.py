"""Loads the MPI library, and tells which one it is."""

import ctypes
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from mpishard.errors import LaunchError
from mpishard.launch.slurm import step_size


class Library(NamedTuple):
    vendor: str
    version: str
    path: Path
    slurm_plugin: str
    """The value of srun's --mpi that lets its ranks find each other."""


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


def launched_size() -> int:
    """The number of processes that a launcher says it started."""
    # An mpiexec's word comes first: it may itself use srun, to start one helper on each node.
    # PMI_SIZE may be that of a step in whose shell Open MPI's was typed.
    told = [os.environ.get(name, "") for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")]
    return next((int(size) for size in told if size.isdecimal()), 0) or step_size()


def loaded_library() -> Library:
    """Loads MPI without starting it, since a started MPI would confuse the job's own."""
    import mpi4py

    mpi4py.rc.initialize = False
    mpi = load_mpi()
    vendor, version = mpi.get_vendor()
    # dladdr fills four pointers, of which the first is the name of the symbol's file.
    found = (ctypes.c_char_p * 4)()
    symbols = ctypes.CDLL(mpi.__file__)
    ctypes.CDLL(None).dladdr(symbols.MPI_Init, found)
    path = Path(os.fsdecode(found[0] or b"")).resolve()
    return Library(vendor, ".".join(map(str, version)), path, _slurm_plugin(symbols))


def is_mpich_without_pmix() -> bool:
    """Asks the library itself, since importing mpi4py's module would start it."""
    from importlib.util import find_spec

    try:
        module = find_spec("mpi4py.MPI")
        symbols = ctypes.CDLL(module.origin if module else None)
        return _description(symbols).startswith("MPICH") and _slurm_plugin(symbols) == "pmi2"
    except (OSError, RuntimeError, AttributeError):
        return False  # `load_mpi` explains what is missing.


def _slurm_plugin(symbols: ctypes.CDLL) -> str:
    description = _description(symbols)
    if "CRAY" in description:
        return "cray_shasta"
    # MPICH speaks PMIx only if it was built to, and then it lists the option or links the library.
    pmix = re.search(r"Open MPI|--with-pmix(?!=no)|--with-pmi=pmix", description)
    return "pmix" if pmix or hasattr(symbols, "PMIx_Init") else "pmi2"


def _description(symbols: ctypes.CDLL) -> str:
    text = ctypes.create_string_buffer(1 << 16)  # MPI_MAX_LIBRARY_VERSION_STRING is 8192 in MPICH.
    symbols.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    return text.value.decode(errors="replace")
