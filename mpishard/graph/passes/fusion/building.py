"""Turns expressions into an instruction of `fused`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.fusion.expressions import Expression, walk
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import assembled, splits_of
from mpishard.ops.core import Spec
from mpishard.ops.loops.fused import fused_p
from mpishard.ops.loops.loop import Input, Loop, Node, Output
from mpishard.ops.loops.plan import Shift
from mpishard.ops.shape.views import slice_p


class Slices:
    """Sees through the slices that only shift an array's elements."""

    def __init__(self, graph: Graph) -> None:
        self._origins: dict[Value, tuple[Value, Shift]] = {}
        for each in graph.instructions:
            index: Any = each.parameters["index"] if each.primitive is slice_p else [None]
            if all(isinstance(elements, range) and elements.step == 1 for elements in index):
                base, shift = self.origin(each.operands[0])
                moved = tuple(at + elements.start for at, elements in zip(shift, index))
                self._origins[each.results[0]] = base, moved

    def origin(self, value: Value) -> tuple[Value, Shift]:
        """The array that it is cut from, and its first element there."""
        return self._origins.get(value) or (value, (0,) * len(value.spec.shape))

    def same_elements(self, a: Value, b: Value) -> bool:
        return self.origin(a) == self.origin(b) and a.spec.shape == b.spec.shape


class Sink(NamedTuple):
    """An expression that goes into a new value, or with `in_place` into one that exists."""

    expression: Expression
    value: Value
    in_place: bool = False
    reduction: np.ufunc | None = None
    axes: tuple[int, ...] = ()


@dataclass
class Draft:
    """A loop that may still get more to do."""

    space: ArraySpec
    site: str
    sinks: list[Sink] = field(default_factory=list)

    def suits(self, spec: Spec) -> bool:
        """Whether that array has the loop's elements, and on the same ranks."""
        return (
            isinstance(spec, ArraySpec)
            and lies_along(spec, self.space)
            and spec.layout.offsets == self.space.layout.offsets
        )

    def like(self, dtype: np.dtype[Any]) -> ArraySpec:
        return assembled(self.space.sharding.mesh, splits_of(self.space), dtype)

    def instruction(self, slices: Slices, aliases: AliasAnalysis) -> Instruction:
        operands: dict[Value, int] = {}

        def access(value: Value, roll: Shift | None = None) -> tuple[int, Shift | None]:
            shift = roll
            if roll is None and lies_along(value.spec, self.space):
                value, shift = slices.origin(value)
            return operands.setdefault(value, len(operands)), shift

        stores = tuple(access(sink.value) if sink.in_place else None for sink in self.sinks)
        written = list(operands)
        expressions = walk(sink.expression for sink in self.sinks)
        reads: dict[tuple[int, Shift | None], int] = {}
        numbers = {
            each: reads.setdefault(access(each.value, each.roll), len(reads))
            for each in expressions
            if each.value
        }
        nodes: list[Node] = []
        for each in expressions:
            sources = tuple(numbers[operand] for operand in each.operands)
            if each.function:
                numbers[each] = len(reads) + len(nodes)
                nodes.append(Node(each.function, sources, each.dtype, each.options))
            elif sources:
                numbers[each] = sources[0]

        specs = [value.spec for value in operands]
        inputs = (Input(specs[n].dtype, getattr(specs[n], "weak", None)) for n, _ in reads)
        outputs = (
            Output(numbers[sink.expression], sink.value.spec.dtype, sink.reduction, sink.axes)
            for sink in self.sinks
        )
        results = tuple(sink.value for sink in self.sinks if not sink.in_place)
        roots = set(map(aliases.root, written))
        parameters: dict[str, Any] = {
            "loop": Loop(len(self.space.shape), tuple(inputs), tuple(nodes), tuple(outputs)),
            "space": self.like(np.dtype(bool)),
            "reads": tuple(reads),
            "stores": stores,
            "results": tuple(value.spec for value in results),
            "writes": tuple(range(len(written))),
            "aliased": tuple(
                n for v, n in operands.items() if n >= len(written) and aliases.root(v) in roots
            ),
        }
        return Instruction(fused_p, tuple(operands), parameters, results, self.site)


def lies_along(spec: Spec, space: Spec) -> bool:
    """Whether the two differ in their cuts at most."""
    if not (isinstance(spec, ArraySpec) and isinstance(space, ArraySpec)):
        return False
    mine, its = (
        (x.shape, x.layout.mesh, x.layout.axes, x.sharding.mesh._place) for x in (spec, space)
    )
    return mine == its
