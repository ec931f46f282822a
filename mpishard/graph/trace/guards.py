"""Which values of its numbers a program holds for."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpishard.ops.core import WEAK_TYPES


def is_number(value: Any) -> bool:
    kind = type(value)
    return kind in WEAK_TYPES or (issubclass(kind, np.generic) and value.dtype.kind in "biufc")


def exactly(value: Any) -> Any:
    """Equal only for equal types and bits: it tells -0.0 from 0.0, and a NaN equals itself."""
    return type(value), value.tobytes() if hasattr(type(value), "tobytes") else repr(value)


class Line(NamedTuple):
    number: int


class Guards:
    """How each number follows from a call's arguments, and which values the trace relied on."""

    def __init__(self) -> None:
        self._lines: list[tuple[Callable[..., Any] | None, Any]] = []
        self.relied_on: dict[int, Any] = {}

    def add(self, function: Callable[..., Any] | None, operands: Any) -> Line:
        """Without a function, `operands` is the position of an argument among the leaves."""
        self._lines.append((function, operands))
        return Line(len(self._lines) - 1)

    def values(self, leaves: Sequence[Any], last: int) -> list[Any]:
        found: list[Any] = []
        for function, operands in self._lines[: last + 1]:
            if function is None:
                found.append(leaves[operands])
                continue
            try:
                found.append(function(*[found[x[0]] if type(x) is Line else x for x in operands]))
            except (ArithmeticError, TypeError, ValueError):
                found.append(None)  # The program raises, if it comes that far.
        return found

    def holds_for(self, leaves: Sequence[Any]) -> bool:
        if not self.relied_on:
            return True
        values = self.values(leaves, max(self.relied_on))
        return all(exactly(values[line]) == value for line, value in self.relied_on.items())
