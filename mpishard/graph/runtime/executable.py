"""Runs a graph: a plain replay, for which all that can be worked out beforehand has been."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.runner import shows_copies
from mpishard.executor.sites import replaying
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes import compiled
from mpishard.ops.core import Block, Routine

_MOST_BINDINGS = 16
_NOTE = "This happened under jit, in the operation at "


class _Step(NamedTuple):
    """An instruction, in terms of the slots that hold a call's values."""

    number: int
    operands: Callable[[list[Any]], tuple[Any, ...]]
    results: slice | None
    ended: list[int]
    site: str


class Executable:
    """A graph on running ranks. Each value is let go after its last use, back to the pool."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        inner = (*graph.constants, *graph.producers())
        slots = {value: slot for slot, value in enumerate((*graph.inputs, *inner))}
        self._start: list[Any] = [graph.constants.get(value) for value in inner]
        self._exposed = [slots[value] for value in _exposed_constants(graph)]
        self._steps = _steps(graph, slots)
        self._outputs = getter([slots[value] for value in graph.outputs])
        self._unrolled: dict[int, Executable] = {}
        self._routines: dict[tuple[Any, ...], list[Routine | None]] = {}
        """For inputs of one kind and place, each instruction's routine once it has been needed."""

    @replaying
    def __call__(self, inputs: Any, takes_over: bool = False) -> list[Any]:
        """From blocks, plain arrays and numbers to the same.

        With `takes_over` it empties the list, so that an input too is let go after its last use.
        """
        kinds = tuple([each.frame if type(each) is Block else type(each) for each in inputs])
        routines = self._routines.get(kinds) or self._unresolved(kinds)
        values = [*inputs, *self._start]
        if takes_over:
            inputs.clear()
        for slot in self._exposed:
            values[slot] = values[slot].copy()
        token = shows_copies.set(False)
        try:
            for number, operands, results, ended, site in self._steps:  # noqa: B007
                if (routine := routines[number]) is None:
                    routine = routines[number] = self._resolved(number, operands(values))
                found = routine(operands(values))
                if results:
                    values[results] = found if type(found) is tuple else (found,)
                del found
                for slot in ended:
                    values[slot] = None
        except Exception as error:
            if site and not any(_NOTE in note for note in getattr(error, "__notes__", ())):
                error.add_note(_NOTE + site)
            raise
        finally:
            shows_copies.reset(token)
        return list(self._outputs(values))

    def unrolled(self, trips: int) -> "Executable":
        """For the body of a loop."""
        if trips > 1 and trips not in self._unrolled and self.graph.unrolled:
            self._unrolled[trips] = Executable(self.graph.unrolled(trips))
        return self._unrolled[trips] if trips > 1 else self

    def forget_routines(self) -> None:
        for routines in self._routines.values():
            routines[:] = [None] * len(routines)  # In place, since a call may be under way.

    def _unresolved(self, kinds: tuple[Any, ...]) -> list[Routine | None]:
        if len(kinds) != len(self.graph.inputs):
            raise TypeError(f"the program takes {len(self.graph.inputs)} inputs, not {len(kinds)}.")
        if len(self._routines) == _MOST_BINDINGS:
            self._routines.clear()
        return self._routines.setdefault(kinds, [None] * len(self._steps))

    def _resolved(self, number: int, operands: tuple[Any, ...]) -> Routine:
        instruction = self.graph.instructions[number]
        for block in (each for each in operands if type(each) is Block):
            block.place.communicator.routine_keepers.add(self)
        routine = instruction.primitive.routine(operands, instruction.parameters)
        settings: dict[str, Any] = dict.fromkeys(self.graph.ignored, "ignore")
        found: Routine = np.errstate(**settings)(routine) if settings else routine
        return found


def executable_of(graph: Graph) -> Executable:
    return Executable(compiled(graph))


def _steps(graph: Graph, slots: dict[Value, int]) -> list[_Step]:
    last = {v: each for each in graph.instructions for v in (*each.operands, *each.results)}
    ended: dict[Instruction, list[int]] = {each: [] for each in graph.instructions}
    for value in last.keys() - set(graph.outputs):
        ended[last[value]].append(slots[value])
    return [
        _Step(
            number,
            getter([slots[value] for value in each.operands]),
            slice(slots[each.results[0]], slots[each.results[-1]] + 1) if each.results else None,
            sorted(ended[each]),
            each.site,
        )
        for number, each in enumerate(graph.instructions)
    ]


def getter(slots: list[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    if len(slots) == 1:
        (slot,) = slots
        return lambda values: (values[slot],)
    return itemgetter(*slots) if slots else lambda values: ()


def _exposed_constants(graph: Graph) -> list[Value]:
    """The arrays that a call or its caller may write, of which each call needs its own copy."""
    aliases, reached = AliasAnalysis(graph), list(graph.outputs)
    for each in graph.instructions:
        reached += each.operands if each.has_effects else each.written
    roots = set(map(aliases.root, reached))
    return [
        value
        for value, constant in graph.constants.items()
        if aliases.root(value) in roots and hasattr(constant, "copy")
    ]
