"""Whether the ranks run one program on the same arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from mpishard.executor.context import place_of
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Value
from mpishard.graph.runtime.executable import Executable, getter
from mpishard.graph.trace.guards import exactly, is_number
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.checking import announce, checking_among, digest
from mpishard.ops.core.fingerprints import Stamped, fingerprint
from mpishard.ops.random.counter import Counter

Outline: TypeAlias = list[Any]
"""The meaning of each instruction, and last of the outputs."""


def outline(graph: Graph) -> Outline:
    names: dict[Value, Any] = {v: n for n, v in enumerate((*graph.inputs, *graph.producers()))}
    names |= {value: (value.spec, exactly(x)) for value, x in graph.constants.items()}
    lines: Outline = [
        (
            each.primitive.name,
            [(names[value], value.spec) for value in each.operands],
            _comparable(tuple(each.parameters.items())),
        )
        for each in graph.instructions
    ]
    return [*lines, [names[value] for value in graph.outputs]]


def stamping(
    graph: Graph, private: set[Value]
) -> Callable[[Executable], Callable[[list[Any]], list[Any]]]:
    """Makes a traced graph's program keep fingerprints, as a primitive does.

    What reaches only the outputs in `private`, which are plain, may differ between ranks.
    """
    aliases, specs = AliasAnalysis(graph), [value.spec for value in graph.values()]
    places = (place_of(x.sharding.mesh) for x in specs if isinstance(x, ArraySpec))
    if not (place := next(places, None)) or not place.communicator.compares:
        return lambda executable: executable
    sharded = [value for value in graph.inputs if isinstance(value.spec, ArraySpec)]
    shared = set(map(aliases.root, {*graph.outputs, *sharded} - private))
    common = Graph(constants=graph.constants)
    for each in reversed(graph.instructions):
        if each.plan.steps or not shared.isdisjoint(
            map(aliases.root, (*each.results, *each.written))
        ):
            shared.update(map(aliases.root, each.operands))
            common.instructions.append(each)
    common.instructions.reverse()
    counted = [n for n, value in enumerate(graph.inputs) if aliases.root(value) in shared]
    common.inputs = [graph.inputs[n] for n in counted]
    common.outputs = [value for value in graph.outputs if value not in private]
    parameters = (x for each in common.walk() for x in each.parameters.values())
    counters = list(dict.fromkeys(x for x in parameters if isinstance(x, Counter)))
    roots = aliases.written_by(graph.instructions)
    written = [n for n, x in enumerate(graph.inputs) if x in sharded and aliases.root(x) in roots]
    identity = _identity(common)

    def wrap(executable: Executable) -> Callable[[list[Any]], list[Any]]:
        talks = any(x.plan.communicates or x.has_effects for x in executable.graph.walk())
        stamped = Stamped(executable.__call__, identity, place, written, talks).__call__
        pick = getter(counted)

        def run(inputs: list[Any]) -> list[Any]:
            given = (*pick(inputs), *map(Counter.tell, counters)) if counters else pick(inputs)
            found: list[Any] = stamped(inputs, hash((identity, *map(fingerprint, given))))
            return found

        return run

    return wrap


def _identity(graph: Graph) -> int:
    """Covers what each instruction does and to which values, since `x - y` is not `y - x`."""
    marks = {value: hash((n,)) for n, value in enumerate(graph.inputs)}
    marks |= {value: hash((0, fingerprint(x))) for value, x in graph.constants.items()}
    whole = 0
    for each in graph.instructions:
        own = each.primitive.identity([x.spec for x in each.operands], each.parameters)
        bodies = map(_identity, each.subgraphs.values())
        whole = hash((whole, own, *bodies, *[marks[x] for x in each.operands]))
        marks |= {value: hash((whole, n)) for n, value in enumerate(each.results)}
    return hash((whole, *[marks[x] for x in graph.outputs]))


def compare_ranks(name: str, graph: Graph, lines: Outline, inputs: list[Any]) -> None:
    """For MPISHARD_CHECK=1. A function that has and splits no sharded array is a rank's own."""
    specs = (value.spec for value in graph.producers())
    split = [spec for spec in specs if isinstance(spec, ArraySpec) and not is_replicated(spec)]
    if communicator := checking_among([*inputs, *split]):
        program = digest(lines)
        announce(communicator, f"jit {name}", inputs, {"program": program})


def _comparable(parameter: Any) -> Any:
    """Functions and other objects are made anew in each trace, so only their kind can be compared."""
    if isinstance(parameter, Graph):
        return outline(parameter)
    if isinstance(parameter, tuple | list):
        return list(map(_comparable, parameter))
    if is_number(parameter) or hasattr(type(parameter), "__array__"):
        return exactly(parameter)
    if isinstance(parameter, partial):
        return _comparable(parameter.func)
    if callable(parameter):
        return getattr(parameter, "__qualname__", None) or getattr(parameter, "__name__", None)
    kind: Any = type(parameter)
    return kind if kind.__eq__ is object.__eq__ else parameter
