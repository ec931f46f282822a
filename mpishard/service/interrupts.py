"""Holds Ctrl-C back while a message is half sent, half read, or not yet understood."""

import signal
import threading

# `signal.signal` is this and a search of an enum, which takes a tenth of the client's time.
from _signal import signal as set_handler  # type: ignore[import-not-found]
from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Interrupts:
    """Within its `with` block, SIGINT takes effect only where it is allowed, or at the end."""

    def __enter__(self) -> Self:
        self._is_allowed = self.is_pending = False
        self._usual: Any = None
        if threading.current_thread() is threading.main_thread():  # No other gets signals.
            self._usual = set_handler(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._usual is not None:
            set_handler(signal.SIGINT, self._usual)
        if self.is_pending:
            signal.raise_signal(signal.SIGINT)

    def allowed_during(self, action: Callable[..., T], *arguments: Any) -> T:
        self._is_allowed = True
        try:
            if self.is_pending:
                signal.raise_signal(signal.SIGINT)
            return action(*arguments)
        finally:
            self._is_allowed = False

    def _handle(self, number: int, frame: Any) -> None:
        self.is_pending = not (self._is_allowed and callable(self._usual))
        if not self.is_pending:
            self._usual(number, frame)
