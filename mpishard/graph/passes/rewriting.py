"""What the passes that simplify share: facts about memory, and ways to edit a graph."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Primitive, Spec


class Usage(AliasAnalysis):
    """What happens to each value's memory in the whole graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.exposed: set[Value] = set()
        """The memory that opaque instructions get or give. It may change at any time."""
        self._last_write: dict[Value, int] = {}
        self._returned = set(map(self.root, graph.outputs))
        for position, each in enumerate(graph.instructions):
            self._last_write.update(dict.fromkeys(self.writes(each), position))
            if each.primitive.opaque:
                self.exposed.update(map(self.root, (*each.operands, *each.results)))

    def is_settled(self, value: Value, position: int = 0) -> bool:
        """Whether its elements stay as they are, from the instruction at this position on."""
        root = self.root(value)
        return root not in self.exposed and self._last_write.get(root, -1) < position

    def escapes(self, value: Value) -> bool:
        root = self.root(value)
        return root in self._returned or root in self.exposed

    def is_only_read(self, value: Value) -> bool:
        """Then nobody can tell whether it has memory of its own."""
        return self.is_settled(value) and not self.escapes(value)


def called(
    primitive: Primitive, operands: Sequence[Value], site: str, /, **parameters: Any
) -> Instruction:
    """An instruction with new results, whose specs follow from the primitive's plan."""
    specs = primitive.plan(*(value.spec for value in operands), **parameters).results
    return Instruction(primitive, tuple(operands), parameters, tuple(map(Value, specs)), site)


def redirect(instruction: Instruction, replacements: Mapping[Value, Value]) -> None:
    instruction.operands = tuple(replacements.get(value, value) for value in instruction.operands)


def place_in(spec: Spec) -> Any:
    """Its communicator and device, which the equality of specs ignores."""
    return spec.sharding.mesh._place if isinstance(spec, ArraySpec) else None


def same_spec(a: Spec, b: Spec) -> bool:
    return a == b and place_in(a) is place_in(b)


def is_bare(spec: Spec) -> TypeGuard[ArraySpec]:
    """Whether it is a sharded array whose blocks hold its elements and no more: no halo, no terms."""
    return isinstance(spec, ArraySpec) and not (spec.sharding.partial or spec.layout.has_halo)
