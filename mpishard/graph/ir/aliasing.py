"""Alias analysis: which memory an instruction reads and writes."""

from collections.abc import Iterable, Sequence

from mpishard.graph.ir.graph import Graph, Instruction, Value


class AliasAnalysis:
    """For each value of a graph, the one that stands for all that may share its memory."""

    def __init__(self, graph: Graph) -> None:
        self._roots: dict[Value, Value] = {}
        self._ages = {value: age for age, value in enumerate(graph.values())}
        for group in (*graph.overlaps, *(g for each in graph.instructions for g in each.shares)):
            self.join(group)

    def join(self, values: Iterable[Value]) -> None:
        """The oldest stands for them all, so that memory from outside has an input for its root."""
        roots = sorted(set(map(self.root, values)), key=lambda root: self._ages.get(root, -1))
        self._roots.update((root, roots[0]) for root in roots[1:])

    def root(self, value: Value) -> Value:
        while value in self._roots:
            value = self._roots[value]
        return value

    def groups(self, values: Sequence[Value]) -> list[tuple[int, ...]]:
        """The positions of those that may share memory with another."""
        found: dict[Value, list[int]] = {}
        for number, value in enumerate(values):
            found.setdefault(self.root(value), []).append(number)
        return [tuple(group) for group in found.values() if len(group) > 1]

    def reads(self, instruction: Instruction) -> set[Value]:
        """A written operand counts too, since a write may be partial."""
        return set() if instruction.is_view else set(map(self.root, instruction.operands))

    def writes(self, instruction: Instruction) -> set[Value]:
        return set(map(self.root, instruction.written))

    def written_by(self, instructions: Iterable[Instruction]) -> set[Value]:
        return set().union(*map(self.writes, instructions))
