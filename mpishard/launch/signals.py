"""Notes SIGUSR1, the one signal that every launcher passes on and leaves the ranks time after."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from mpishard.errors import LaunchError


class _Listener:
    """Calls the handler that it replaces, so a program's own still runs."""

    def __init__(self) -> None:
        self.received = False
        self.previous = signal.getsignal(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, self)
        signal.siginterrupt(signal.SIGUSR1, False)  # Libraries in C may not expect EINTR.

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.received = True
        if callable(self.previous):
            self.previous(number, frame)


_listeners: list[_Listener] = []


def listen() -> None:
    if _may_set_handlers() and not _listeners:
        _listeners.append(_Listener())


@contextmanager
def listening() -> Iterator[None]:
    """Listens anew for a while, on behalf of other threads, which Python lets set no handler."""
    if not _may_set_handlers():
        yield
        return
    _listeners.append(_Listener())
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, _listeners.pop().previous or signal.SIG_DFL)


def was_received() -> bool:
    if not _listeners:
        raise LaunchError(
            "SIGUSR1 cannot be caught, since Python lets only the main thread set a handler.\n"
            "Make the Checkpoints, or call simulate, in the main thread."
        )
    return _listeners[-1].received


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
