"""What the surface must know about `jit`: that while it traces, no array has elements yet."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpishard.executor.sites import user_site
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.bind import interpreter


def is_tracing() -> bool:
    return interpreter.get() is not None


def is_scalar(x: Any) -> bool:
    """Whether a sharded array stands for one of NumPy's scalars, which `+=` does not change."""
    return interpreter.get() is not None and not x.ndim and getattr(x._value, "is_scalar", False)


def is_plain(x: Any) -> bool:
    """Whether a sharded array stands for what would be NumPy's own array or scalar without jit."""
    return interpreter.get() is not None and getattr(x._value, "is_plain", False)


def kept_plain(result: Any, arguments: list[Any]) -> Any:
    """Of plain arrays alone, NumPy's functions make plain ones. Notes that in the result."""
    if all(getattr(each, "is_plain", False) for each in _values_in(arguments)):
        for value in _values_in(result):
            if hasattr(type(value), "is_plain") and is_replicated(value.spec):
                value.is_plain = True
    return result


def _values_in(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [value for each in nested for value in _values_in(each)]
    return [nested._value] if hasattr(type(nested), "_base") else []


@contextmanager
def eagerly() -> Iterator[None]:
    """For what must happen once and now, and be no part of a program."""
    token = interpreter.set(None)
    try:
        yield
    finally:
        interpreter.reset(token)


def refuse_under_jit(what: str, way_out: str) -> None:
    if is_tracing():
        raise TypeError(f"{user_site()}: {what} under jit.\n{way_out}")
