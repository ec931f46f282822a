"""The stack of interpreters, and `bind`, through which every operation reaches its top."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from mpishard.executor.context import contexts, current, simulated
from mpishard.launch.settings import checking
from mpishard.ops.core.checking import Checking
from mpishard.ops.core.interpreter import Eager, Interpreter
from mpishard.ops.core.primitive import Primitive

T = TypeVar("T")

on_top: ContextVar[Interpreter | None] = ContextVar("mpishard.interpreter", default=None)
"""What `pushed` has put above the rank's or the client's own interpreter."""


def bind(primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
    top = on_top.get() or (simulated.get(None) or contexts[-1]).interpreter or _start()
    return top.bind(primitive, operands, parameters)


def current_interpreter() -> Interpreter:
    return on_top.get() or current().interpreter or _start()


@contextmanager
def pushed(interpreter: Interpreter | None) -> Iterator[None]:
    """Within this, the interpreter is on top. With None, none is above the rank's or client's own."""
    token = on_top.set(interpreter)
    try:
        yield
    finally:
        on_top.reset(token)


def pick_form(by_values: T, static: T) -> T:
    return current_interpreter().pick_form(by_values, static)


def require_values(what: str, way_out: str) -> None:
    current_interpreter().require_values(what, way_out)


def _start() -> Interpreter:
    current().interpreter = bottom = Checking(Eager()) if checking() else Eager()
    return bottom
