"""Looks a recording up by its sequence of calls, and compiles each sequence once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mpishard.executor.context import Place
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.record.calls import Call, Site
from mpishard.graph.runtime.executable import Executable, executable_of
from mpishard.ops.core import Interpreter
from mpishard.ops.core.fingerprints import Stamped, fingerprint

Entry: TypeAlias = tuple[Call, Site, tuple[int, ...], int, Any]
"""A call, its site, its operands' slots, its first result's slot, and a divisor that is fixed."""
Program: TypeAlias = Callable[[list[Any], int], list[Any]]

_MOST_SEQUENCES = 64
_FREE_COMPILATIONS = 4
"""For one site. After that many, a sequence has to come twice."""


class Known:
    """All that follows from a sequence of calls, and from which of its inputs may overlap."""

    def __init__(
        self, entries: Sequence[Entry], arrays: Sequence[int], groups: Sequence[int]
    ) -> None:
        self._entries, self._groups = entries, dict(zip(arrays, groups))
        self._programs: dict[tuple[int, ...], Program | None] = {}
        self.communicating = [n for n, (call, *_) in enumerate(entries) if call.communicates]
        described = [(call.identity, slots, fingerprint(x)) for call, _, slots, _, x in entries]
        self.digest = hash((*described, *groups))
        """Equal on ranks with the same sequence, whatever their lines."""
        self.is_worth_compiling = False
        self.has_work = sum(not call.is_view for call, *_ in entries) > 1
        self.inputs: list[int] = []
        last: dict[int, int] = {}
        for number, (call, _, slots, first, divisor) in enumerate(entries):
            varying = slots if divisor is None else slots[:-1]
            self.inputs += [slot for slot in dict.fromkeys(varying) if slot not in last]
            last |= dict.fromkeys((*slots, *range(first, first + len(call.results))), number)
        self.ended: list[list[int]] = [[] for _ in entries]
        for slot, number in last.items():
            self.ended[number].append(slot)

    def compiled(self, outputs: tuple[int, ...], parent: Interpreter) -> Program | None:
        """None if the program would communicate, although the ranks have not agreed on it."""
        if outputs not in self._programs:
            if len(self._programs) == _MOST_SEQUENCES:
                self._programs.clear()
            self._programs[outputs] = self._compile(self._graph(outputs), parent)
        return self._programs[outputs]

    def _compile(self, graph: Graph, parent: Interpreter) -> Program | None:
        entries, place = self._entries, self._entries[0][0].place
        run = parent.compile(graph, executable_of)
        if not isinstance(run, Executable):
            return lambda inputs, mark: run(inputs, takes_over=True)
        if (
            place.size > 1
            and not self.communicating
            and any(x.plan.steps for x in run.graph.walk())
        ):
            return None
        slots = {slots[number] for call, _, slots, *_ in entries for number in call.written}
        written = [number for number, slot in enumerate(self.inputs) if slot in slots]
        return Stamped(run, self.digest, place, written, bool(self.communicating))

    def _graph(self, outputs: Sequence[int]) -> Graph:
        graph, values = Graph(), dict[int, Value]()
        for call, site, slots, first, divisor in self._entries:
            operands = tuple(
                values.setdefault(n, Value(spec)) for n, spec in zip(slots, call.specs)
            )
            if divisor is not None:
                graph.constants[operands[-1]] = divisor
            values.update(enumerate(results := tuple(map(Value, call.results)), first))
            graph.instructions.append(
                Instruction(call.primitive, operands, dict(call.parameters), results, site.text)
            )
        graph.inputs, graph.outputs = [values[n] for n in self.inputs], [values[n] for n in outputs]
        overlaps: dict[int, list[Value]] = {}
        for slot in filter(self._groups.__contains__, self.inputs):
            overlaps.setdefault(self._groups[slot], []).append(values[slot])
        graph.overlaps = [tuple(group) for group in overlaps.values() if len(group) > 1]
        return graph


def known_sequence(
    place: Place, entries: Sequence[Entry], arrays: tuple[int, ...], groups: tuple[int, ...]
) -> Known:
    """`groups` says which of the arrays in these slots may overlap."""
    cache: dict[Any, Known] | None = place.communicator.prepared.get(Known)
    if cache is None:
        place.communicator.prepare(Known, cache := {})
    known = cache.get(key := (*entries, arrays, groups))
    if known:
        known.is_worth_compiling = known.has_work
        return known
    if len(cache) == _MOST_SEQUENCES:
        del cache[next(iter(cache))]
    known = cache[key] = Known(entries, arrays, groups)
    site = entries[0][1]
    site.novelties += 1
    known.is_worth_compiling = known.has_work and site.novelties <= _FREE_COMPILATIONS
    return known
