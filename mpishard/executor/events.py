"""The record of one step."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias


class Event(NamedTuple):
    """A step, as this rank saw it."""

    op: str
    bytes_received: int
    seconds: float
    site: str
    """The `file:line` of the user's program that caused it."""
    start: float
    """When it began, by `time.perf_counter`."""


Observer: TypeAlias = Callable[[Event], None]
