"""Interpreters give calls of primitives their meaning. They stack: each has a parent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from mpishard.ops.core.block import Block
from mpishard.ops.core.primitive import Primitive

T = TypeVar("T")


class Interpreter:
    """Leaves everything to its parent."""

    traces = False
    """Whether NumPy's own scalars and arrays are shown as sharded ones, which have no elements."""
    defers = False
    """Whether calls are put off, and then compiled together."""

    def __init__(self, parent: Interpreter) -> None:
        self.parent = parent

    def bind(self, primitive: Primitive, operands: tuple[Any, ...], parameters: Any) -> Any:
        return self.parent.bind(primitive, operands, parameters)

    def compile(self, graph: Any, here: Callable[[Any], T]) -> T:
        """A graph as a function of its inputs. `here` makes one that runs on this rank."""
        return self.parent.compile(graph, here)

    def value_type(self) -> Any:
        """The kind of `ArrayValue` that computed arrays have."""
        return self.parent.value_type()

    def pick_form(self, by_values: T, static: T) -> T:
        """Of two forms of a function, the first looks at arrays' values and the second does not."""
        return self.parent.pick_form(by_values, static)

    def require_values(self, what: str, way_out: str) -> None:
        """Raises if calls are only written down."""
        self.parent.require_values(what, way_out)

    def require_rank(self, what: str) -> None:
        """Raises if the blocks are in other processes."""
        self.parent.require_rank(what)

    def plain_root(self) -> int | None:
        """The rank to which a large plain array is best sent, unless all have it anyway."""
        return self.parent.plain_root()

    def note_difference(self) -> None:
        """Tells a trace that it does not mean quite what the eager calls do."""


class Eager(Interpreter):
    """The bottom of every stack. It runs each call at once, on this rank's blocks."""

    def __init__(self) -> None:
        self.bind = Primitive.run  # type: ignore[method-assign, assignment]  # Saves a frame.

    def compile(self, graph: Any, here: Callable[[Any], T]) -> T:
        return here(graph)

    def value_type(self) -> Any:
        return Block

    def pick_form(self, by_values: T, static: T) -> T:
        return by_values

    def require_values(self, what: str, way_out: str) -> None:
        pass

    def require_rank(self, what: str) -> None:
        pass

    def plain_root(self) -> int | None:
        return None
