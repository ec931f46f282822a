"""What a program takes and what it gives back, as data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.errors import ShardingError
from mpishard.executor.context import Place
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph
from mpishard.graph.ir.text import spec_text
from mpishard.graph.trace.builder import Traced
from mpishard.graph.trace.calls import Trace
from mpishard.graph.trace.guards import Guards, exactly, is_number
from mpishard.graph.trace.numbers import Number
from mpishard.graph.trace.signature import Signature, is_plain_array, sharing, signature_of
from mpishard.graph.trace.trees import Structure, contents, flatten
from mpishard.ops.core import spec_of

Nesting: TypeAlias = "tuple[str, tuple[Any, ...] | None, tuple[Nesting, ...]] | None"
"""A `Structure`, with each type's name in its place."""


class Fixed(NamedTuple):
    """An argument or a result that is part of the program."""

    value: Any


class Passed(NamedTuple):
    """A result that is an argument itself."""

    input: int


class Made(NamedTuple):
    """A result that is an output of the graph."""

    output: int
    form: str
    """number, scalar, plain or sharded"""
    view: tuple[tuple[int, ...], bool, bool] | None = None
    """Its strides, whether it can be written, and whether its memory is regular."""


@dataclass(frozen=True)
class Interface:
    nesting: Nesting
    """Of `(arguments, keywords)`."""
    arguments: tuple[Fixed | Signature, ...]
    guards: Guards
    relied_on: tuple[tuple[int, Any], ...]
    """The guards' lines that were used as a size, an index or a condition, and their values."""
    result_nesting: Nesting
    results: tuple[Fixed | Passed | Made, ...]

    def matched(self, graph: Graph, call: Any, kinds: dict[str, type]) -> list[Any]:
        """The graph's inputs among `(arguments, keywords)`. Notes the containers' types."""
        found = list(_leaves(self.nesting, call, "", kinds))
        for (path, leaf), wanted in zip(found, self.arguments, strict=True):
            _check_leaf(path, leaf, wanted)
        if self.relied_on:
            leaves = [x.needed() if type(x) is Number else x for _, x in found]
            values = self.guards.values(leaves, max(line for line, _ in self.relied_on))
            for line, value in self.relied_on:
                if exactly(values[line]) != exactly(value):
                    _misfit("a number that is a size, an index or a condition", value, values[line])
        inputs = [each for each, w in zip(found, self.arguments) if isinstance(w, Signature)]
        _check_overlaps(graph, inputs)
        return [leaf for _, leaf in inputs]


def interface_of(trace: Trace, call: Any) -> Interface:
    (leaves, structure), graph, guards = flatten(call), trace.graph, trace.guards
    arguments: list[Fixed | Signature] = [
        Fixed(x.copy() if is_plain_array(x) else x) for x in leaves
    ]
    for number, value in zip(trace.positions, graph.inputs):
        arguments[number] = Signature(value.spec, strides=signature_of(leaves[number]).strides)
    values = guards.values(leaves, max(guards.relied_on, default=-1))
    returned, result_structure = flatten(trace.returned)
    return Interface(
        nesting_of(structure),
        tuple(arguments),
        guards,
        tuple((line, values[line]) for line in guards.relied_on),
        nesting_of(result_structure),
        tuple(_result(leaf, graph) for leaf in returned),
    )


def nesting_of(structure: Structure) -> Nesting:
    if structure is None:
        return None
    kind, keys, parts = structure
    return kind.__name__, keys, tuple(map(nesting_of, parts))


def written_inputs(graph: Graph) -> list[bool]:
    aliases = AliasAnalysis(graph)
    written = aliases.written_by(graph.instructions)
    return [aliases.root(value) in written for value in graph.inputs]


def _result(leaf: Any, graph: Graph) -> Fixed | Passed | Made:
    traced = leaf._traced if type(leaf) is Number else getattr(leaf, "_value", None)
    if not isinstance(traced, Traced):
        return Fixed(None if type(leaf) is ShardedArray else leaf)  # Keeps no captured array alive.
    if (value := (traced.wraps or traced).value) in graph.inputs:
        return Passed(graph.inputs.index(value))
    output = graph.outputs.index(traced.value)
    if type(leaf) is Number:
        return Made(output, "number")
    form = "scalar" if traced.is_scalar else "plain" if traced.is_plain else "sharded"
    alias = leaf._alias
    return Made(output, form, alias and (alias.strides, alias.writeable, alias.memory.regular))


def _leaves(nesting: Nesting, tree: Any, path: str, kinds: dict[str, type]) -> Iterator[Any]:
    """Each with its path, in the nesting's order, which a dict need not have."""
    if nesting is None:
        yield path, tree
        return
    name, keys, parts = nesting
    wanted = range(len(parts)) if keys is None else keys
    items = dict(enumerate(tree)) if isinstance(tree, tuple) else contents(tree)
    if type(tree).__name__ != name or items.keys() != set(wanted):
        before, now = _container(name, keys, wanted), _container(type(tree).__name__, keys, items)
        _misfit(path or "the call", before, now)
    kinds[name] = type(tree)
    for key, part in zip(wanted, parts):
        inner = f"{path}[{key!r}]" if path else ("arguments", "keywords")[key]
        yield from _leaves(part, items[key], inner, kinds)


def _container(name: str, keys: Any, items: Any) -> str:
    return f"a {name} of {len(items)}" if keys is None else f"a {name} of {list(items)}"


def _check_leaf(path: str, leaf: Any, wanted: Fixed | Signature) -> None:
    if isinstance(wanted, Fixed):
        leaf = leaf.needed() if type(leaf) is Number else leaf
        if not _same(leaf, wanted.value):
            _misfit(path, repr(wanted.value), repr(leaf))
        return
    if type(leaf) is ShardedArray:
        spec = (getattr(leaf._value, "wraps", None) or leaf._value).spec
    elif type(leaf) is Number or is_number(leaf) or is_plain_array(leaf):
        spec = spec_of(leaf)
    else:
        _misfit(path, spec_text(wanted.spec), f"a {type(leaf).__name__}")
    if spec != wanted.spec:
        _misfit(path, spec_text(wanted.spec), spec_text(spec))
    if (strides := signature_of(leaf).used_strides) != wanted.used_strides:
        _misfit(path, f"an array with strides {wanted.used_strides}", f"one with strides {strides}")


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if is_number(a) or type(a) is np.ndarray:
        return spec_of(a) == spec_of(b) and exactly(a) == exactly(b)
    return a is b or bool(a == b)


def _check_overlaps(graph: Graph, inputs: Sequence[tuple[str, Any]]) -> None:
    arrays = [
        (number, path, x._value)
        for number, (path, x) in enumerate(inputs)
        if type(x) is ShardedArray and not isinstance(x._value, Traced)
    ]
    arrays = [each for each in arrays if not (each[2].owner or each[2]).borrowed]
    for (number, path, _), first in zip(arrays, sharing([block for _, _, block in arrays])):
        other, other_path, _ = arrays[first]
        if other != number:
            aliases, written = AliasAnalysis(graph), written_inputs(graph)
            apart = aliases.root(graph.inputs[number]) is not aliases.root(graph.inputs[other])
            if apart and (written[number] or written[other]):
                _misfit(path, "an array of its own", f"one that shares memory with {other_path}")


def _misfit(what: str, wanted: Any, found: Any) -> NoReturn:
    raise ShardingError(
        f"the program was lowered with {wanted} for {what}, but was given {found}.\n"
        "Call it with arguments like those, or lower the function again for these."
    )


@dataclass(frozen=True)
class Source:
    """What is saved of a program."""

    name: str
    graph: Graph
    """As it was traced."""
    interface: Interface
    place: Place
    unsaveable: str | None = None
