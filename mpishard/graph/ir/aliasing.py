"""Which memory an instruction reads and writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mpishard.graph.ir.graph import Graph, Instruction, Value

_VIEWS = {"slice", "transpose", "complex_part", "reinterpret", "field", "broadcast"}
_VIEWS |= {"fft_fold", "fft_unfold", "from_local"}
_COPY_OR_VIEW = {"sliding_window_view"}  # It reads its operand if elements have to move.
_WRITE_THE_FIRST = {"update", "scatter", "expand", "draw"}
_WRITE_THE_FIRST |= {"update_halo", "start_halo", "accumulate_halo"}
_SEEN_FROM_OUTSIDE = {"complain", "load", "save", "shard_map", "callback"}
_SEEN_FROM_OUTSIDE |= {"file_info", "describe_load"}
_SEEN_FROM_OUTSIDE |= {"entropy", "tell_generator", "seek_generator"}


def is_view(instruction: Instruction) -> bool:
    """Whether its result is its first operand's memory, seen in another way. It reads no element."""
    name = instruction.primitive.name
    return name in _VIEWS or (name == "reshape" and instruction.parameters["copy"] is False)


def may_alias(instruction: Instruction) -> bool:
    name = instruction.primitive.name
    if name == "reshape":
        return not instruction.parameters["copy"]
    return name in _VIEWS or name in _COPY_OR_VIEW


def sharing(instruction: Instruction) -> list[tuple[Value, ...]]:
    """Groups of operands and results that may be one memory once it has run.

    Control flow lists them in `shares=`, by their positions among the operands and then the results.
    """
    if may_alias(instruction):
        return [(instruction.operands[0], instruction.results[0])]
    values = (*instruction.operands, *instruction.results)
    return [tuple(values[n] for n in group) for group in instruction.parameters.get("shares", ())]


def written(instruction: Instruction) -> tuple[Value, ...]:
    """The operands that it writes. A primitive of this floor lists their positions in `writes=`."""
    name, operands = instruction.primitive.name, instruction.operands
    if name in _WRITE_THE_FIRST:
        return operands[:1]
    if name == "reshard":
        return operands[1:]
    return tuple(operands[number] for number in instruction.parameters.get("writes", ()))


def is_observable(instruction: Instruction) -> bool:
    """Whether it must run, and in its order among its like, even if nothing reads its result."""
    name = instruction.primitive.name
    always = name in _SEEN_FROM_OUTSIDE or name.startswith("checkpoint_")
    return always or instruction.parameters.get("observable", False)


class AliasAnalysis:
    """For each value of a graph, the one that stands for all that may share its memory."""

    def __init__(self, graph: Graph) -> None:
        self._roots: dict[Value, Value] = {}
        self._ages = {value: age for age, value in enumerate(graph.values())}
        for group in (*graph.overlaps, *(g for each in graph.instructions for g in sharing(each))):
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
        return set() if is_view(instruction) else set(map(self.root, instruction.operands))

    def writes(self, instruction: Instruction) -> set[Value]:
        return set(map(self.root, written(instruction)))

    def written_by(self, instructions: Iterable[Instruction]) -> set[Value]:
        return set().union(*map(self.writes, instructions))
