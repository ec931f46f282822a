"""Ends the whole job when one rank fails. Otherwise the others would wait for it for ever."""

import signal
import sys
import time
import traceback
from types import TracebackType
from typing import Any


def abort_on_uncaught_exceptions() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, tb: TracebackType | None) -> None:
        from mpishard.executor.library import (
            launched_size,
        )  # Here, to keep `import mpishard` quick.

        world = _running_world()
        interactive = hasattr(sys, "ps1")
        if interactive or (world.size if world else launched_size()) == 1:
            previous(kind, error, tb)
            return
        label = f"[rank {world.rank}] " if world else ""
        end_job(label + "".join(traceback.format_exception(kind, error, tb)))

    sys.excepthook = hook


def end_job(last_words: str) -> None:
    try:
        sys.stderr.write(last_words)
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(0.2)  # The launcher needs a moment to relay the text.
    finally:
        if world := _running_world():
            world.Abort(1)
        # The others are waiting in MPI_Init. MPICH's launcher ignores a plain exit, but not this.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _running_world() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None
