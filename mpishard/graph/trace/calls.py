"""Traces one call of a function: from its arguments to a graph, and from that back to results."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from mpishard.arrays.core.aliases import Alias, Memory
from mpishard.arrays.core.array import ShardedArray
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph
from mpishard.graph.trace.builder import Traced, tracing
from mpishard.graph.trace.guards import Guards, is_number
from mpishard.graph.trace.numbers import Number
from mpishard.graph.trace.results import Results
from mpishard.graph.trace.signature import is_plain_array, sharing
from mpishard.graph.trace.tracer import Tracer
from mpishard.graph.trace.trees import contents, flatten, has_attributes, unflatten
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import ArrayValue, Plain, spec_of


@dataclass
class Trace:
    graph: Graph
    """Its inputs are the leaves at `positions`, and then `captured`."""
    positions: list[int]
    """Which leaves of `(arguments, keywords)` are run-time values."""
    operands: list[Any]
    """Those leaves as a primitive takes them."""
    captured: list[Any]
    """Blocks, or an outer trace's values."""
    returned: Any
    """What the function returned. The arrays and traced numbers in it are the graph's outputs."""
    results: Results
    guards: Guards
    is_exact: bool
    """Whether the program may take the function's place, without anybody having asked for it."""


def traced(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None = None,
    *,
    fixed: Collection[int] = (),
    limit: float = inf,
) -> Trace:
    """The graph of a call, as written. The leaves at the positions `fixed` become constants.

    An `ArraySpec` stands for an array, and a `Plain` for a value that only the run will know.
    Inside another trace, no number among the arguments has a value.
    """
    leaves, structure = flatten((tuple(arguments), dict(keywords or {})))
    specs = (x._value.spec if type(x) is ShardedArray else x for x in leaves)
    tracer = Tracer(next((x.sharding.mesh for x in specs if type(x) is ArraySpec), None))
    tracer.limit = limit
    guards, outermost = Guards(), not tracing()
    positions = [n for n, x in enumerate(leaves) if n not in fixed and _varies(x, outermost)]
    given = [_frozen(x) if n in fixed else x for n, x in enumerate(leaves)]
    for n in positions:
        given[n] = _stand_in(tracer, leaves[n], n, guards if outermost else None)
    memories = {x._aliased().memory for x in given if type(x) is ShardedArray}
    counts = {memory: (memory.seen, memory.counter.writes) for memory in memories}
    attributes = [(x, dict(vars(x))) for x in leaves if outermost and has_attributes(x)]
    containers: list[Any] = []
    flatten(call := unflatten(structure, given), containers)
    before = list(map(contents, containers))
    try:
        with tracer.active():
            returned = function(*call[0], **call[1])
            changes = {
                number: now
                for number, now in enumerate(map(contents, containers))
                if outermost and _differ(now, before[number])
            }
            results = Results(tracer, returned, changes, containers if outermost else [], given)
        results.note_writes(tracer, positions, given, counts)
    finally:
        for memory, count in counts.items():  # Nothing has been written yet.
            memory.seen, memory.counter.writes = count
        stored = [name for owner, old in attributes for name in _take_back(owner, old)]
    if stored:
        raise TypeError(
            f"{tracer.site}: the function stores a traced value in the attribute {stored[0]!r} of "
            "an argument, which later calls would not do.\nWrite into the array instead, as in "
            f"self.{stored[0]}[...] = value, or return the value, or make the class a dataclass."
        )
    _check_constants_stay(tracer.graph)
    operands = [x._value if type(x := leaves[n]) is ShardedArray else x for n in positions]
    captured = list(tracer.captured)
    _note_overlaps(tracer.graph, [*operands, *captured])
    is_exact = tracer.is_exact and not (changes or _has_plain_view(tracer.graph, results))
    return Trace(tracer.graph, positions, operands, captured, returned, results, guards, is_exact)


def _varies(leaf: Any, outermost: bool) -> bool:
    """A flag is fixed: it has only two values, and `flag is True` could not be traced."""
    if type(leaf) is bool:
        return not outermost
    kinds = (ShardedArray, ArraySpec, Plain, Number)
    return type(leaf) in kinds or is_number(leaf) or is_plain_array(leaf)


def _frozen(leaf: Any) -> Any:
    if type(leaf) is np.ndarray:
        leaf = leaf.copy("K")
        leaf.flags.writeable = False
    return leaf


def _stand_in(tracer: Tracer, leaf: Any, position: int, guards: Guards | None) -> Any:
    if type(leaf) is ShardedArray:
        value = tracer.input(leaf._value.spec)
        if isinstance(leaf._value, Traced):
            leaf._value.tracer.check_running()
            value.is_scalar, value.is_plain = leaf._value.is_scalar, leaf._value.is_plain
        return ShardedArray(value, leaf._alias)
    if type(leaf) is Number:
        leaf._traced.tracer.check_running()
    value = tracer.input(leaf if type(leaf) in (ArraySpec, Plain) else spec_of(leaf))
    if type(leaf) is ArraySpec:
        return ShardedArray(value)
    if is_plain_array(leaf):
        x = tracer.replicated(value, writable=True)
        # On another device than the mesh's, a write would reach only a copy.
        at_home = (type(leaf) is np.ndarray) == (x.mesh.device == "cpu")
        writeable = at_home and getattr(leaf.flags, "writeable", True)
        x._alias = Alias(Memory(regular=leaf.flags.c_contiguous), leaf.strides, writeable)
        return x
    if value.spec.shape:
        return tracer.replicated(value, writable=True)
    if guards is None or not is_number(leaf):
        return Number(value)
    return Number(value, leaf, guards, guards.add(None, position))


def _differ(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return list(now) != list(before) or any(now[key] is not before[key] for key in now)


def _take_back(owner: Any, before: dict[str, Any]) -> list[str]:
    """Undoes the assignments of traced values to an object's attributes, and names them."""
    names = [name for name, x in vars(owner).items() if any(map(_is_traced, flatten(x)[0]))]
    for name in names:
        del vars(owner)[name]
    vars(owner).update({name: before[name] for name in names if name in before})
    return names


def _is_traced(leaf: Any) -> bool:
    return type(leaf) is Number or (type(leaf) is ShardedArray and isinstance(leaf._value, Traced))


def _check_constants_stay(graph: Graph) -> None:
    aliases = AliasAnalysis(graph)
    for each in graph.instructions:
        if not aliases.writes(each).isdisjoint(graph.constants):
            raise TypeError(
                f"{each.site}: this writes into a NumPy array that jit has fixed as a constant.\n"
                "Pass that array as an argument, or make it a sharded one with ms.asarray."
            )


def _note_overlaps(graph: Graph, operands: Sequence[Any]) -> None:
    arrays = {
        value: x for value, x in zip(graph.inputs, operands) if _has_memory(x) or is_plain_array(x)
    }
    groups: dict[int, list[Any]] = {}
    for value, first in zip(arrays, sharing(list(arrays.values()))):
        groups.setdefault(first, []).append(value)
    graph.overlaps += [tuple(group) for group in groups.values() if len(group) > 1]


def _has_memory(operand: Any) -> bool:
    return isinstance(operand, ArrayValue) and not isinstance(operand, Traced)


def _has_plain_view(graph: Graph, results: Results) -> bool:
    """A plain result may arrive as a copy, so it must share its memory with nothing in sight."""
    if not results.copied:
        return False
    values = list(dict.fromkeys([*graph.inputs, *graph.outputs]))
    groups = AliasAnalysis(graph).groups(values)
    return any(values[n] in results.copied for x in groups for n in x)
