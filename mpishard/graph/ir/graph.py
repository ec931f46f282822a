"""The graph: a list of calls of primitives, which means what the same calls mean eagerly.

So views and writes in place stay what they are. A value names memory and not its contents, and a
pass may reorder two instructions only where `effects` finds that they do not conflict.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from mpishard.ops.core.bind import Primitive
from mpishard.ops.core.operands import Spec


@dataclass(eq=False)
class Value:
    """A sharded array, or with a `Plain` spec an array or a number that every rank has."""

    spec: Spec


@dataclass(eq=False)
class Instruction:
    primitive: Primitive
    operands: tuple[Value, ...]
    parameters: dict[str, Any]
    results: tuple[Value, ...]
    """Empty for one that only writes an operand, or has another effect."""
    site: str = ""
    """The user's line."""


@dataclass(eq=False)
class Graph:
    inputs: list[Value] = field(default_factory=list)
    constants: dict[Value, Any] = field(default_factory=dict)
    """Numbers and plain arrays, fixed at tracing."""
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    overlaps: list[tuple[Value, ...]] = field(default_factory=list)
    """Groups of inputs that may share elements, in a way that the graph does not show."""
    ignored: set[str] = field(default_factory=set)
    """The floating-point errors that the function silences. In fused loops that holds throughout."""

    def producers(self) -> dict[Value, Instruction]:
        return {value: each for each in self.instructions for value in each.results}

    def values(self) -> tuple[Value, ...]:
        """In the order in which they come to be."""
        return *self.inputs, *self.constants, *self.producers()

    def readers(self) -> dict[Value, list[Instruction]]:
        """The instructions that name each value as an operand, in order."""
        table: dict[Value, list[Instruction]] = {}
        for each in self.instructions:
            for value in dict.fromkeys(each.operands):
                table.setdefault(value, []).append(each)
        return table
