"""Lets the lower floors run the calls that a recorder above them has put off."""

from collections.abc import Callable
from contextvars import ContextVar

deferred: ContextVar[Callable[[], None] | None] = ContextVar("mpishard.deferred", default=None)


def run_deferred() -> None:
    """Called before a rank communicates or shows its blocks in a way that no interpreter sees."""
    if run := deferred.get():
        run()
