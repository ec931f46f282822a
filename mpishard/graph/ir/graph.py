"""The graph: a list of calls of primitives, which means what the same calls mean eagerly.

So views and writes in place stay what they are. A value names memory and not its contents, and a
pass may reorder two instructions only where `aliasing` finds that they do not conflict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mpishard.ops.core import Plan, Primitive, Spec
from mpishard.ops.core.primitive import applied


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

    @property
    def plan(self) -> Plan:
        return self.primitive.plan(*[value.spec for value in self.operands], **self.parameters)

    @property
    def is_view(self) -> bool:
        return applied(self.primitive.view, self.parameters)

    @property
    def has_effects(self) -> bool:
        return applied(self.primitive.effects, self.parameters)

    @property
    def may_raise(self) -> bool:
        inner = (each for graph in self.subgraphs.values() for each in graph.instructions)
        return self.plan.may_raise or any(each.may_raise for each in inner)

    @property
    def written(self) -> list[Value]:
        return [self.operands[n] for n in self.primitive.written(self.operands, self.parameters)]

    @property
    def shares(self) -> list[list[Value]]:
        """Groups of operands and results that may be one memory once it has run."""
        values = (*self.operands, *self.results)
        return [
            [values[each], *self.results] if isinstance(each, int) else [values[n] for n in each]
            for each in applied(self.primitive.aliases, self.parameters)
        ]

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: value for name, value in self.parameters.items() if isinstance(value, Graph)}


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
    unrolled: Callable[[int], Graph] | None = None
    """For the body of a loop: compiles several trips as one graph, which takes an index for each."""

    def producers(self) -> dict[Value, Instruction]:
        return {value: each for each in self.instructions for value in each.results}

    def copy(self, given: Mapping[Value, Value] | None = None) -> Graph:
        """With new values, but for those that are `given`. A pass may change what it takes."""
        new = {value: Value(value.spec) for value in self.values()} | dict(given or {})

        def renamed(values: Iterable[Value]) -> tuple[Value, ...]:
            return tuple(new[value] for value in values)

        def instruction(each: Instruction) -> Instruction:
            parameters = each.parameters | {name: x.copy() for name, x in each.subgraphs.items()}
            operands, results = renamed(each.operands), renamed(each.results)
            return replace(each, operands=operands, parameters=parameters, results=results)

        return replace(
            self,
            inputs=list(renamed(self.inputs)),
            constants={new[value]: constant for value, constant in self.constants.items()},
            instructions=list(map(instruction, self.instructions)),
            outputs=list(renamed(self.outputs)),
            overlaps=list(map(renamed, self.overlaps)),
        )

    def values(self) -> tuple[Value, ...]:
        """In the order in which they come to be."""
        return *self.inputs, *self.constants, *self.producers()

    def walk(self) -> Iterator[Instruction]:
        """The instructions of subgraphs too, each once, however often it may run."""
        for each in self.instructions:
            yield each
            for inner in each.subgraphs.values():
                yield from inner.walk()

    def readers(self) -> dict[Value, list[Instruction]]:
        """The instructions that name each value as an operand, in order."""
        table: dict[Value, list[Instruction]] = {}
        for each in self.instructions:
            for value in dict.fromkeys(each.operands):
                table.setdefault(value, []).append(each)
        return table
