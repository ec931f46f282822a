"""Keeps MPICH from leaving its shared memory in /dev/shm when a job is aborted or killed.

MPICH 5 unlinks its files only in MPI_Finalize, but needs their names only within MPI_Init. A process
learns them from its own memory map, so it never touches another job's.
"""

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SEGMENT = "/dev/shm/mpich_(shm|vci)_[0-9a-f_]+$"
# Learns the names while the rank lives, and unlinks them when the rank's pipe closes.
_GUARD = f"""
until names=$(grep -Eo '{_SEGMENT}' /proc/$1/maps); do
    [ -e /proc/$1 ] && sleep 0.05 || exit
done
read -r _
rm -f $names
"""


def unlink_segments() -> None:
    """Call it after MPI_Init, which returns only when all ranks of the node have opened them."""
    with suppress(OSError):  # Only Linux has /proc.
        mapped = Path("/proc/self/maps").read_text(errors="replace")
        for path in {found[0] for found in re.finditer(_SEGMENT, mapped, re.MULTILINE)}:
            with suppress(FileNotFoundError):  # Another rank came first.
                os.unlink(path)


@contextmanager
def guarded_start() -> Iterator[None]:
    """For a rank that is ended while it waits in MPI_Init, where no Python thread can run."""
    with ExitStack() as stack:
        if "PMI_FD" in os.environ:
            with suppress(OSError):
                guard = subprocess.Popen(
                    ["/bin/sh", "-c", _GUARD, "sh", str(os.getpid())],
                    stdin=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # The launcher kills the rank's whole process group.
                )
                stack.enter_context(guard)
                stack.callback(_dismiss, guard)
        yield


def _dismiss(guard: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):  # It has ended where there is no /proc.
        os.killpg(guard.pid, signal.SIGKILL)
