"""The one door: every operation is `bind(primitive, *operands, **parameters)`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from mpishard.executor.client import client
from mpishard.executor.consensus.checking import Mode
from mpishard.executor.context import connections
from mpishard.ops.core.checking import run_compared

PRIMITIVES: dict[str, Primitive] = {}


class Primitive:
    """An operation that every interpreter knows by its name.

    `rule(*operands, **parameters)` gives the result's `ArraySpec` (a tuple of them, if there are
    several), or raises. It sees only each operand's `spec`, so all ranks raise alike, and before
    anything has changed. `kernel(result, *operands, **parameters)` does this rank's share of the work.
    """

    def __init__(self, name: str, rule: Callable[..., Any], kernel: Callable[..., Any]) -> None:
        self.name, self.rule, self.kernel = name, rule, kernel
        PRIMITIVES[name] = self

    def run(self, operands: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        """What the eager interpreter does."""
        return self.kernel(self.rule(*operands, **parameters), *operands, **parameters)


def primitive(name: str, rule: Callable[..., Any]) -> Callable[[Callable[..., Any]], Primitive]:
    """Registers the decorated kernel."""
    return lambda kernel: Primitive(name, rule, kernel)


class Interpreter(Protocol):
    """Gives calls their meaning, and owns the values that stand for arrays."""

    def __call__(self, primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any: ...


interpreter: ContextVar[Interpreter | None] = ContextVar("mpishard.interpreter", default=None)
"""The tracer, if any. Else each call runs at once: on resident ranks, or here on `Block`s."""


def bind(primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
    if (current := interpreter.get()) is not None:
        return current(primitive, *operands, **parameters)
    if connections and (remote := client()):
        return remote.bind(primitive, operands, parameters)
    if Mode.in_use:
        return run_compared(primitive, operands, parameters)
    return primitive.run(operands, parameters)
