"""Calls a loaded program: as a compiled function that makes the saved calls of primitives."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard.arrays.core.aliases import Alias, Memory
from mpishard.arrays.core.array import ShardedArray
from mpishard.errors import ShardingError
from mpishard.executor.context import Place, current, place_of
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Value
from mpishard.graph.runtime.cache import CachedFunction
from mpishard.graph.serialization.interface import (
    Fixed,
    Made,
    Nesting,
    Passed,
    Source,
    written_inputs,
)
from mpishard.graph.trace.numbers import Number
from mpishard.graph.trace.trees import Structure, unflatten
from mpishard.ops.core import Plain, bind

CONTAINERS: dict[str, type] = {each.__name__: each for each in (tuple, list, dict, OrderedDict)}
"""A result may also be nested in any type that the arguments are nested in."""


class Replay:
    """`graph_at(place)` reads the graph anew, for the ranks that call."""

    def __init__(self, source: Source, graph_at: Callable[[Place], Graph]) -> None:
        self._source, self._graph_at = source, graph_at
        self._made = [each for each in source.interface.results if isinstance(each, Made)]
        self._compiled = CachedFunction(self._replay)

    def __call__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        interface, kinds = self._source.interface, dict(CONTAINERS)
        inputs = interface.matched(self._source.graph, (arguments, keywords), kinds)
        made = iter(self._compiled(*inputs))

        def leaf(result: Fixed | Passed | Made) -> Any:
            if isinstance(result, Fixed):
                return result.value.copy() if type(result.value) is np.ndarray else result.value
            return inputs[result.input] if isinstance(result, Passed) else next(made)

        return unflatten(_structure(interface.result_nesting, kinds), map(leaf, interface.results))

    def _replay(self, *inputs: Any) -> list[Any]:
        graph = self._graph_at(self._place_of(inputs))
        aliases, known = AliasAnalysis(graph), dict(graph.constants)
        memories: dict[Value, Memory] = {}
        for value, x, written in zip(graph.inputs, inputs, written_inputs(graph)):
            if type(x) is ShardedArray:
                memories.setdefault(aliases.root(value), x._aliased().memory)
                base: Any = x._writable() if written and not x.sharding.partial else x._base
                known[value] = base.wraps if isinstance(value.spec, Plain) else base
            else:
                known[value] = x._traced if type(x) is Number else x
        for each in graph.instructions:
            found = bind(each.primitive, *map(known.get, each.operands), **each.parameters)
            known.update(zip(each.results, found if type(found) is tuple else [found]))
        results: dict[Made, Any] = {}
        for made in dict.fromkeys(self._made):
            traced = known[value := graph.outputs[made.output]]
            if made.form == "number":
                results[made] = Number(traced)
                continue
            traced.is_scalar, traced.is_plain = made.form == "scalar", made.form == "plain"
            results[made] = ShardedArray(traced)
            if made.view is not None:
                strides, writeable, regular = made.view
                memory = memories.setdefault(aliases.root(value), Memory(regular))
                results[made]._alias = Alias(memory, strides, writeable)
        return [results[made] for made in self._made]

    def _place_of(self, inputs: Sequence[Any]) -> Place:
        meshes = (x.mesh for x in inputs if type(x) is ShardedArray)
        place, wanted = place_of(next(meshes, None) or current().default_mesh), self._source.place
        if place.size != wanted.size:
            raise ShardingError(
                f"the program was lowered for {wanted.size} ranks, but there are {place.size}.\n"
                "Start the job with as many, or lower the function again."
            )
        return place


def _structure(nesting: Nesting, kinds: dict[str, type]) -> Structure:
    if nesting is None:
        return None
    name, keys, parts = nesting
    return kinds[name], keys, tuple(_structure(part, kinds) for part in parts)
