"""Lets one job at a time save to a path. The first rank holds the lock for all."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.agreement import is_agreed
from mpishard.executor.protocols.lock_file import LEASE_SECONDS, LockFile
from mpishard.executor.protocols.remains import lock_of, sweep
from mpishard.launch.abort import say

_QUIET_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1


class _Holds(threading.local):
    """Each thread has its own, so threads and simulated jobs wait for each other as processes do."""

    def __init__(self) -> None:
        self.open: dict[tuple[str, Communicator], tuple[Path, LockFile] | None] = {}
        """With the file and its lock on the rank that has taken that."""


_holds = _Holds()


@contextmanager
def locked(path: str, communicator: Communicator) -> Iterator[None]:
    """Entered and left by all ranks. It may be entered again for a path that they hold."""
    if (path, communicator) in _holds.open:
        yield
        return
    try:
        take(path, communicator)
        yield
        communicator.agree(lambda: None)  # No rank is still writing.
        give_back(path, communicator)
    except Exception as error:
        if is_agreed(error, communicator.transport):  # Else the others may never come.
            communicator.agree(lambda: drop(path, communicator))
        raise
    finally:
        drop(path, communicator)


def take(path: str, communicator: Communicator, known_as: str | None = None) -> None:
    """Waits for the lock, and clears away what killed saves have left. `drop` must follow."""
    key, lock = (path, communicator), None

    def attempt() -> bool:
        nonlocal lock
        if is_held(final := _resolved(path)):  # Under another name.
            return True
        if lock is None or lock.stem != lock_of(final).stem:  # A link may change during the wait.
            lock = lock_of(final)
        _holds.open[key] = final, lock  # First, so that `drop` finds it after any interrupt.
        if not lock.attempt():
            _holds.open[key] = None
            return False
        sweep(final, killed=lock.inherited)
        return True

    _holds.open.setdefault(key, None)
    # All ranks sleep between attempts, so none spins, and the watchdog sees no long wait.
    waiting = pauses(known_as or path, speaks=communicator.rank == 0)
    while not communicator.on_first_rank(attempt):
        next(waiting)


def give_back(path: str, communicator: Communicator) -> None:
    """Called by all ranks, none of which goes on before the lock's file is gone."""

    def release() -> None:
        if not drop(path, communicator):
            raise OSError(
                f"cannot be sure that {path!r} is saved: this job stood still for over "
                f"{LEASE_SECONDS} s, and another has taken its lock.\nCheck what the file holds, "
                "and save again."
            )

    communicator.agree(release)


def drop(path: str, communicator: Communicator) -> bool:
    """Lets go and waits for nobody, as after an error. False if the lock had been lost."""
    held = _holds.open.pop((path, communicator), None)
    return held is None or held[1].release()


def drop_all() -> None:
    """For ranks that live on after their client has gone in the middle of a save."""
    for key in list(_holds.open):
        drop(*key)


def is_held(final: Path) -> bool:
    """Whether this very rank has taken the lock."""
    return any(held and held[0] == final for held in _holds.open.values())


def pauses(path: str, speaks: bool = True) -> Iterator[None]:
    """Each `next` sleeps a little. A long wait says once what it is for."""
    pause, due = _FIRST_PAUSE, time.monotonic() + _QUIET_SECONDS
    while True:
        if speaks and time.monotonic() > due:
            speaks = False
            say(f"mpishard is waiting for another job or thread to finish saving to {path!r}.\n")
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        yield


def _resolved(path: str) -> Path:
    final = Path(path).resolve()  # So that all links to a file share its lock.
    if not final.parent.is_dir():
        raise FileNotFoundError(
            f"cannot save {path!r}: there is no folder {str(final.parent)!r}.\nCreate it first."
        )
    if final.is_char_device() or final.is_block_device():  # Their folder is no place for a lock.
        raise OSError(f"cannot save {path!r}: it is a folder or a device.\nName a file.")
    return final
