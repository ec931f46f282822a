"""The one door: every operation is `bind(primitive, *operands, **parameters)`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from mpishard.layout.spec import ArraySpec

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True)
class Primitive:
    """An operation that every interpreter knows by its name."""

    name: str
    rule: Callable[..., ArraySpec]
    """`rule(*operands, **parameters)` describes the result, or raises. It sees only each operand's
    `spec`, so all ranks raise alike, and before anything has changed."""
    kernel: Callable[..., Any]
    """`kernel(result_spec, *operands, **parameters)` does this rank's share of the work."""


def primitive(
    name: str, rule: Callable[..., ArraySpec]
) -> Callable[[Callable[..., Any]], Primitive]:
    """Registers the decorated kernel."""

    def register(kernel: Callable[..., Any]) -> Primitive:
        PRIMITIVES[name] = Primitive(name, rule, kernel)
        return PRIMITIVES[name]

    return register


class Interpreter(Protocol):
    """Gives calls their meaning, and owns the values that stand for arrays."""

    def __call__(self, primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any: ...


interpreter: ContextVar[Interpreter | None] = ContextVar("mpishard.interpreter", default=None)
"""None stands for the eager interpreter, which runs each call at once on `Block`s."""


def bind(primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
    if (current := interpreter.get()) is not None:
        return current(primitive, *operands, **parameters)
    # Written out here, since one more call would show in the time of a small operation.
    return primitive.kernel(primitive.rule(*operands, **parameters), *operands, **parameters)
