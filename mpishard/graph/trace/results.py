"""Makes of a graph's outputs what the function would have returned, and left behind, eagerly."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from mpishard.arrays.core.aliases import Alias, Counter, Memory
from mpishard.arrays.core.array import ShardedArray
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Value
from mpishard.graph.trace.builder import Traced
from mpishard.graph.trace.numbers import Number
from mpishard.graph.trace.tracer import Tracer
from mpishard.graph.trace.trees import flatten, unflatten
from mpishard.ops.comm.halo import update_halo_p
from mpishard.ops.comm.movement import item_p
from mpishard.ops.core import bind


class Call(NamedTuple):
    leaves: Sequence[Any]
    containers: Sequence[Any]
    """The lists, dicts and dataclasses among the arguments."""
    captured: Sequence[Any]
    outputs: Sequence[Any]
    made: dict[Any, Any]
    """This call's own memories and counters, by those of the trace."""


class Results:
    """A recipe for each leaf of the result, and of the containers that the function changed."""

    def __init__(
        self,
        tracer: Tracer,
        returned: Any,
        changes: dict[int, dict[Any, Any]],
        containers: Sequence[Any],
        given: Sequence[Any],
    ) -> None:
        self.changes_containers = bool(changes)
        self.plain: set[Value] = set()
        """The outputs that are handed out as NumPy's arrays or as numbers."""
        self.copied: set[Value] = set()
        """Those of them that are arrays and no argument. Each may arrive as a copy."""
        self.has_views = False
        self._known: dict[Any, Callable[[Call], Memory]] = {}
        """How to find the memories that outlive a call, by those of the trace and their counters."""
        self.writes: list[tuple[Callable[[Call], Memory | None], bool]] = []
        tree = (returned, changes) if changes else returned  # `lower` shows what they take.
        whole = {id(each): number for number, each in enumerate(containers)}
        leaves, self._structure = flatten(tree, whole=whole)
        for number, each in enumerate(given):
            if type(each) is ShardedArray and not each._value.is_plain:
                self._know(each._aliased().memory, partial(_memory_of_leaf, number))
        positions = {id(each): number for number, each in enumerate(given)}
        outputs = tracer.graph.outputs
        self._recipes: list[Callable[[Call], Any]] = []
        first: dict[int, int] = {}
        self._sources = [first.setdefault(id(leaf), len(first)) for leaf in leaves]
        for leaf, source in zip(leaves, self._sources):
            if isinstance(leaf, ShardedArray | Number):
                outputs.append(
                    tracer.value_of(leaf._traced if type(leaf) is Number else leaf._value)
                )
                if type(leaf) is Number or leaf._value.is_plain:
                    self.plain.add(outputs[-1])
                    if outputs[-1].spec.shape and id(leaf) not in positions:
                        self.copied.add(outputs[-1])
            if source < len(self._recipes):
                continue
            if id(leaf) in whole:
                self._recipes.append(partial(_container, whole[id(leaf)]))
            elif id(leaf) in positions and type(leaf) not in (int, bool, str, type(None)):
                self._recipes.append(partial(_argument, positions[id(leaf)]))
            else:
                self._recipes.append(self._recipe(leaf, len(outputs) - 1))
        self._is_flat = self._structure == (tuple, None, (None,) * len(self._recipes))
        """A tuple of different leaves, the usual result, which is put together in less time."""
        for number, block in enumerate(tracer.captured):
            if memory := block.memory:
                self._know(memory, partial(_memory_of_captured, number))

    def note_writes(
        self,
        tracer: Tracer,
        positions: Sequence[int],
        given: Sequence[Any],
        counts: Mapping[Memory, tuple[int, int]],
    ) -> None:
        """Finds which arrays the trace has written, and which it has left out of date."""
        graph, aliases = tracer.graph, AliasAnalysis(tracer.graph)
        writes = (each for each in graph.instructions if each.primitive is not update_halo_p)
        written = aliases.written_by(writes)
        for number, value in zip(positions, graph.inputs):
            if type(x := given[number]) is ShardedArray and not x._value.is_plain:
                memory = x._aliased().memory
                if aliases.root(value) in written or memory.counter.writes != counts[memory][1]:
                    current = _is_current(memory)
                    find = _memory_if_any if current else _memory_of_leaf
                    self.writes.append((partial(find, number), current))
        for number, (block, value) in enumerate(tracer.captured.items()):
            current = _is_current(block.memory or Memory())
            if aliases.root(value) in written or not current:
                self.writes.append((partial(_memory_of_captured, number), current))

    def record_writes(self, call: Call) -> None:
        current = []
        for find, stays_current in self.writes:
            if (memory := find(call)) is not None:
                memory.counter.writes += 1
                if stays_current:
                    current.append(memory)
        for memory in current:
            memory.seen = memory.counter.writes

    def __call__(self, call: Call) -> Any:
        if self._structure is None:
            return self._recipes[0](call)
        found = [recipe(call) for recipe in self._recipes]
        if self._is_flat:
            return tuple(found)
        return unflatten(self._structure, [found[source] for source in self._sources])

    def _know(self, memory: Memory, find: Callable[[Call], Any]) -> None:
        self._known.setdefault(memory, find)
        self._known.setdefault(memory.counter, find)

    def _recipe(self, leaf: Any, output: int) -> Callable[[Call], Any]:
        if type(leaf) is Number:
            return lambda call: call.outputs[output]
        if type(leaf) is np.ndarray:
            kept = leaf.copy("K")
            return lambda call: kept.copy("K")
        if type(leaf) is not ShardedArray:
            return lambda call: leaf
        value: Any = leaf._value
        if type(value) is not Traced:  # Captured, and returned as it is.
            alive, alias = ref(leaf), leaf._alias
            return lambda call: (
                ShardedArray(call.outputs[output], alias) if (x := alive()) is None else x
            )
        if value.is_scalar:
            return lambda call: bind(item_p, call.outputs[output])
        if value.is_plain:
            return lambda call: call.outputs[output].replica()
        if leaf._alias is None:
            return lambda call: ShardedArray(call.outputs[output])
        self.has_views = True
        memory, strides, writeable = leaf._alias
        find = partial(_memory_like, self._known, memory, _is_current(memory))
        return lambda call: ShardedArray(
            call.outputs[output], Alias(find(call), strides, writeable)
        )


def _memory_like(known: dict[Any, Any], traced: Memory, current: bool, call: Call) -> Any:
    """An argument's own memory, or its twin, or a new one that other results may share."""
    if traced in known:
        return known[traced](call)
    if traced not in call.made:
        if traced.counter in known:
            counter = known[traced.counter](call).counter
        else:
            counter = call.made.setdefault(traced.counter, Counter())
        call.made[traced] = Memory(traced.regular, counter, counter.writes if current else -1)
    return call.made[traced]


def _is_current(memory: Memory) -> bool:
    return memory.seen == memory.counter.writes


def _argument(number: int, call: Call) -> Any:
    return call.leaves[number]


def _container(number: int, call: Call) -> Any:
    return call.containers[number]


def _memory_of_leaf(number: int, call: Call) -> Any:
    return call.leaves[number]._aliased().memory


def _memory_if_any(number: int, call: Call) -> Any:
    alias = call.leaves[number]._alias
    return alias and alias.memory


def _memory_of_captured(number: int, call: Call) -> Any:
    return call.captured[number].memory
