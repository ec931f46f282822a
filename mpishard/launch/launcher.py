"""Finds the launcher that belongs to the MPI that mpi4py loads, and sets a job up for it."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mpishard.errors import LaunchError
from mpishard.launch.library import Library, launched_size, loaded_library
from mpishard.launch.slurm import current_allocation

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
# Open MPI 5 reads the PRTE_ settings, and Open MPI 4 the OMPI_MCA_ ones.
_OPEN_MPI_PERMISSIONS = {  # What MPICH allows anyway: root, and more ranks than cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
_OPEN_MPI_UNBOUND = {  # Else it may bind a rank, with all of its threads, to one core.
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    """The variables to add to the caller's own."""

    def start(self, **options: Any) -> "subprocess.Popen[str]":
        """`options` are those of `Popen`. Pipes carry text, whatever bytes the job prints."""
        environment = os.environ | self.environment
        return subprocess.Popen(self.command, env=environment, errors="replace", **options)

    def shell_line(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(self.command)])


def launch(ranks: int, arguments: Sequence[str], module: str = "mpi4py") -> Launch:
    """How to run `python -m module *arguments` on so many ranks."""
    if ":" in arguments:
        raise LaunchError(
            "the launcher would take the argument ':' for the start of a second program.\n"
            "Join it to its option, as in --separator=:"
        )
    if launched_size() > 1:
        raise LaunchError(
            f"this command starts its own ranks, but a launcher has started {launched_size()} "
            "copies of it.\nRun it by itself, with no mpiexec or srun before it."
        )
    library = loaded_library()
    if allocation := current_allocation():
        wanted = _thread_settings(allocation.cpus_for_each(ranks))
        start = allocation.command(ranks, _chosen_slurm_plugin() or library.slurm_plugin)
    else:
        wanted = _thread_settings(max(1, core_count() // ranks))
        start = [find_launcher(library), "-n", str(ranks)]
        if library.vendor == "Open MPI":
            threaded = set(wanted.values()) != {"1"}
            wanted |= _OPEN_MPI_PERMISSIONS | (_OPEN_MPI_UNBOUND if threaded else {})
            # It passes only the variables that it is told of on to other hosts.
            ours = sorted(name for name in os.environ if name.startswith("MPISHARD_"))
            start += [
                word
                for name in (*THREAD_VARIABLES, "PYTHONHASHSEED", *ours)
                for word in ("-x", name)
            ]
    wanted["PYTHONHASHSEED"] = "0"  # Else each rank has its own order of a set of strings.
    # Under `-m mpi4py`, a rank that fails before it has imported mpishard ends the others too.
    command = [*start, sys.executable, "-m", module, *arguments]
    return Launch(command, {name: v for name, v in wanted.items() if not os.environ.get(name)})


def end(launcher: "subprocess.Popen[str]", grace_seconds: float) -> None:
    launcher.terminate()  # It takes its ranks along, which a kill would orphan.
    with suppress(subprocess.TimeoutExpired):
        launcher.wait(grace_seconds)
    launcher.kill()


def core_count() -> int:
    """The cores that a job started from here may use: in a Slurm allocation, on all its nodes."""
    allocation = current_allocation()
    return sum(allocation.cpus_by_node) if allocation else len(usable_cores())


def default_ranks() -> int:
    allocation = current_allocation()
    return allocation.tasks if allocation else core_count()


def usable_cores() -> list[int]:
    """The cores that this process may run on."""
    return sorted(
        os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    )


def right_commands(library: Library, ranks: int) -> list[str]:
    """The shell commands that would start the running program properly."""
    python = [sys.executable, *sys.orig_argv[1:]]
    commands = []
    if os.environ.get("SLURM_JOB_ID"):
        commands.append(["srun", "-K", f"--mpi={library.slurm_plugin}", "-n", str(ranks), *python])
    else:
        with suppress(LaunchError):
            commands.append([find_launcher(library), "-n", str(ranks), *python])
    if os.path.isfile(sys.argv[0]) or not commands:
        commands.append(["mpishard", "run", "-n", str(ranks), *sys.argv])
    return [shlex.join(command) for command in commands]


def find_launcher(library: Library) -> str:
    for candidate in _candidates(library):
        path = shutil.which(candidate)
        if path and fits(path, library):
            return path
    raise LaunchError(
        f"found no working mpiexec of {library.vendor} near its library {library.path}, or on PATH."
        "\nPut that MPI's bin folder on PATH, or start the job with your site's own launcher."
    )


def fits(launcher: str, library: Library) -> bool:
    """Whether this mpiexec answers, and is of the library's family."""
    try:
        answer = subprocess.run(
            [launcher, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return (b"Open MPI" in answer or b"OpenRTE" in answer) == (library.vendor == "Open MPI")


def _candidates(library: Library) -> Iterator[str]:
    # Debian installs several MPIs side by side, and tells their launchers apart by a suffix.
    names = (f"mpiexec.{library.vendor.lower().replace(' ', '')}", "mpiexec")
    for folder in library.path.parents[:4]:
        yield from (str(folder / "bin" / name) for name in names)
    yield from names


def _thread_settings(share: int) -> dict[str, str]:
    threads = os.environ.get("OMP_NUM_THREADS") or str(share)
    return {name: os.environ.get(name) or threads for name in THREAD_VARIABLES}


def _chosen_slurm_plugin() -> str | None:
    chosen = os.environ.get("SLURM_MPI_TYPE")
    return None if chosen == "none" else chosen  # salloc sets "none" for its own shell.
