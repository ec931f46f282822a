"""What the passes that simplify share: facts about memory, and ways to edit a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from mpishard.graph.ir.aliasing import AliasAnalysis, is_observable
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.bind import Primitive
from mpishard.ops.core.operands import Plain, Spec

_ONLY_LOOK = {"complain", "save"}


def is_opaque(instruction: Instruction) -> bool:
    """Whether it runs code that we do not see, which may write its operands or hand them back."""
    if instruction.primitive.name in _ONLY_LOOK:
        return False
    return is_observable(instruction) or _holds_graph(tuple(instruction.parameters.values()))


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
            if is_opaque(each):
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
    """An instruction with new results, whose specs follow from the primitive's rule."""
    found = primitive.rule(*operands, **parameters)
    specs = [found] if isinstance(found, ArraySpec | Plain) else found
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


def _holds_graph(parameter: Any) -> bool:
    if isinstance(parameter, tuple | list):
        return any(map(_holds_graph, parameter))
    return isinstance(parameter, Graph) or isinstance(getattr(parameter, "graph", None), Graph)
