"""Learns the status with which Python is about to exit.

An uncaught SystemExit skips `sys.excepthook`, and is gone by the time that `atexit` runs.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from threading import current_thread, main_thread
from typing import Any, NoReturn


def on_uncaught_exit(notify: Callable[[int], None]) -> None:
    """Calls `notify` with the status, before Python waits for threads and runs `atexit`."""

    def exiting(code: Any) -> None:
        notify(code % 256 if isinstance(code, int) else int(code is not None))

    _watch(exiting)


if sys.version_info >= (3, 12):

    def _watch(exiting: Callable[[Any], None]) -> None:
        """An exception is uncaught if it leaves the main thread's outermost frame."""
        monitoring = sys.monitoring

        def unwinding(code: object, offset: int, error: BaseException) -> None:
            if isinstance(error, SystemExit) and sys._getframe(1).f_back is None:
                thread = current_thread()
                if thread is main_thread() and thread.is_alive():  # In `atexit`, it no longer is.
                    exiting(error.code)

        for tool in 4, 3:  # The numbers that are not set aside for debuggers and the like.
            with suppress(ValueError):
                monitoring.use_tool_id(tool, "mpishard")
                monitoring.register_callback(tool, monitoring.events.PY_UNWIND, unwinding)
                monitoring.set_events(tool, monitoring.events.PY_UNWIND)
                return

else:
    import ctypes
    import gc
    from functools import wraps

    def _watch(exiting: Callable[[Any], None]) -> None:
        """Python 3.11 has no hook for this, short of tracing, which would slow every line down.

        But it has to read the exception's `code`, and is the only reader with no frame beneath it.
        So a property takes that attribute's place, and changes nothing else.
        """
        (attributes,) = gc.get_referents(vars(SystemExit))
        slot = attributes["code"]

        def code(error: SystemExit) -> Any:
            value = slot.__get__(error)
            if sys._getframe().f_back is None:
                exiting(value)
            return value

        attributes["code"] = property(code, slot.__set__, slot.__delete__, slot.__doc__)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
        _make_exit_raise_an_instance()

    def _make_exit_raise_an_instance() -> None:
        """Its own `sys.exit` passes on the bare status, so that no `code` is ever read."""
        original = sys.exit

        @wraps(original)
        def exit(status: Any = None, /) -> NoReturn:
            try:
                original(status)
            except SystemExit:  # To be caught, it has to be made.
                raise

        # Not only in `sys`, since `from sys import exit` may have come first.
        for names in gc.get_referrers(original):
            if isinstance(names, dict) and "__spec__" in names:
                names.update({name: exit for name, value in names.items() if value is original})
