"""Ends the whole job when one rank fails. Otherwise the others would wait for it for ever.

Every `import mpishard` loads this, so what only a job needs is imported late.
"""

import atexit
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import Any

_LAUNCHERS_VARIABLES = {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}
_RANKS_PROCESS = "MPISHARD_RANK_PID"
"""A rank's children inherit the launcher's variables, and would take themselves for ranks."""
_GRACE_SECONDS = 2.0
"""How long a rank that fails waits for all the others to do the same."""
_START_SECONDS = 5
RELAY_SECONDS = 0.2
"""The launcher needs a moment to relay a rank's last words."""


at_clean_exit: list[Callable[[], None]] = []
"""Called when a rank's program has ended well, with MPI running."""


def watch_if_launched() -> None:
    """For failures that come before the first call."""
    is_child = os.environ.get(_RANKS_PROCESS) not in (None, str(os.getpid()))
    if (os.environ.keys() & _LAUNCHERS_VARIABLES or _running_world()) and not is_child:
        from mpishard.launch.library import launched_size
        from mpishard.launch.slurm import leave_inherited_step

        _unlink_segments()
        leave_inherited_step()
        if (world.size if (world := _running_world()) else launched_size()) > 1:
            watch_the_exit()


def watch_the_exit() -> None:
    """A second call goes around any `sys.excepthook` that the program has set since the first."""
    ending, previous = _ending(), sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, tb: TracebackType | None) -> None:
        try:
            if previous is sys.__excepthook__ and ending.is_rank() and not ending.is_controller:
                say("".join(traceback.format_exception(kind, error, tb)))
            else:
                previous(kind, error, tb)
        finally:
            if _ended_by_exception():  # A program may call the hook for an error that it caught.
                ending.notice(1)

    sys.excepthook = hook


def stand_down() -> None:
    """For a controller, which dismisses the other ranks itself however it ends."""
    _ending().is_controller = True


def end_job(last_words: str, status: int = 1) -> None:
    say(last_words)
    time.sleep(RELAY_SECONDS)
    if world := _running_world():
        world.Abort(status)
    os._exit(status)


def say(text: str) -> None:
    """In one write, so that the ranks' texts do not mix. A closed stream must not stop the caller."""
    world = _running_world()
    label = f"[rank {world.rank}] " if world and text else ""
    for stream, words in (sys.stdout, ""), (sys.stderr, label + text):
        with suppress(AttributeError, OSError, ValueError):
            stream.write(words)
            stream.flush()


class _Ending:
    """If all ranks fail, as after a usage message, they leave in order. If not, the job is aborted."""

    def __init__(self) -> None:
        from mpishard.launch.exit_status import on_uncaught_exit

        self._process, self._status, self.is_controller = os.getpid(), 0, False
        os.environ[_RANKS_PROCESS] = str(self._process)
        on_uncaught_exit(self.notice)
        atexit.register(self._finish)

    def is_rank(self) -> bool:
        world = _running_world()
        is_alone = hasattr(sys, "ps1") or (world and world.size == 1)
        return os.getpid() == self._process and not is_alone

    def notice(self, status: int) -> None:
        """Python is about to exit with this status."""
        if status and not self._status and self.is_rank() and not self.is_controller:
            self._status = status
            _unlink_segments()
            _start_mpi_to_end_it()
            # For a thread that Python waits for, and an exit handler that waits for other ranks.
            deadline = threading.Timer(2 * _GRACE_SECONDS, end_job, (self._last_words(), status))
            deadline.daemon = True
            deadline.start()
            atexit.register(self._leave, deadline.cancel)  # Before the program's own handlers.

    def _leave(self, in_order: Callable[[], None] = lambda: None) -> None:
        say("")  # Flushes, since another rank may abort first.
        world = _running_world()
        if world is None or _all_arrive(world):
            in_order()
        else:
            from mpi4py.run import set_abort_status

            say(self._last_words())
            time.sleep(RELAY_SECONDS)
            set_abort_status(self._status)  # Aborts once Python has closed the program's files.

    def _finish(self) -> None:
        from mpishard.launch.settings import checking

        if not self.is_rank():
            return
        if self._status:
            if "mpi4py.MPI" not in sys.modules:  # The launcher would cut the others' messages off.
                time.sleep(_GRACE_SECONDS)
        elif _ended_by_exception():  # The program has replaced our hook.
            self._status = 1
            _unlink_segments()
            _start_mpi_to_end_it()
            self._leave()
        elif _running_world() or "mpishard.api" in sys.modules or checking():
            _start_mpi()  # The others may be waiting for that.
            if _running_world() and self.is_rank():
                for finish in at_clean_exit:
                    finish()

    def _last_words(self) -> str:
        return f"exited with status {self._status}, which ends the job.\n"


_ending = cache(_Ending)


def _ended_by_exception() -> bool:
    """Test runners and debuggers set `last_traceback` too, but theirs starts below the top."""
    last = getattr(sys, "last_traceback", None)
    return last is not None and last.tb_frame.f_back is None


def _start_mpi_to_end_it() -> None:
    """MPICH's launcher ignores the exit of a rank that has not, while the others wait in MPI_Init."""
    if "PMI_FD" in os.environ:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_START_SECONDS)  # The others may never start it.
        _start_mpi()
        signal.alarm(0)


def _start_mpi() -> None:
    from mpishard.errors import LaunchError
    from mpishard.launch.startup import start_mpi

    if "mpi4py.MPI" not in sys.modules:
        with suppress(LaunchError):  # Then nobody can be waiting.
            start_mpi()


def _unlink_segments() -> None:
    """For an MPI that the program has started itself, before its first call to us."""
    from mpishard.launch.segments import unlink_segments

    if _running_world():
        unlink_segments()


def _all_arrive(world: Any) -> bool:
    arrival, deadline = world.Ibarrier(), time.monotonic() + _GRACE_SECONDS
    while not (arrived := arrival.Test()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(arrived)


def _running_world() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None
