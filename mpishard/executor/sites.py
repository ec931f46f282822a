"""Finds the line of the user's program that led to a call."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS, _BENCHMARKS = (_PACKAGE, contextlib.__file__), f"{_PACKAGE}bench{os.sep}"
_REPLAYS: list[CodeType] = []


def replaying(function: F) -> F:
    """Marks a function that runs recorded calls, and has each one's line in its variable `site`."""
    _REPLAYS.append(function.__code__)
    return function


def user_site(frame: FrameType | None = None) -> str:
    """The innermost `file:line` outside this package, or that of the call which is being replayed."""
    frame = frame or sys._getframe(1)
    while frame.f_back and _is_ours(frame):
        if site := replayed_site(frame):
            return site
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def replayed_site(frame: FrameType) -> str | None:
    return frame.f_locals.get("site") if frame.f_code in _REPLAYS else None


def user_frame(depth: list[int]) -> FrameType:
    """The first outside this package. `depth` remembers where it lay, which saves the search."""
    try:
        ours = sys._getframe(depth[0])
        frame = _is_our_file(ours.f_code.co_filename) and ours.f_back
        if frame and not _is_our_file(frame.f_code.co_filename):
            return frame
    except ValueError:
        pass
    frame, depth[0] = sys._getframe(1), 0
    while frame.f_back and _is_ours(frame):
        frame, depth[0] = frame.f_back, depth[0] + 1
    return frame


def called_function() -> str:
    """The name of the function that the user's line has called."""
    frame, name = sys._getframe(1), ""
    while frame.f_back and _is_ours(frame):
        frame, name = frame.f_back, frame.f_code.co_name
    return name


def _is_ours(frame: FrameType) -> bool:
    return _is_our_file(frame.f_code.co_filename)


@lru_cache(maxsize=1024)
def _is_our_file(name: str) -> bool:
    """The benchmarks are programs like a user's."""
    return name.startswith(_OURS) and not name.startswith(_BENCHMARKS)
