"""Computes once what the function computes twice from the same elements."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import Usage, called, place_in, redirect, same_spec
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.primitive import exact
from mpishard.ops.reduce.reductions import reduce_p
from mpishard.ops.shape.views import slice_p


def merge_common_subexpressions(graph: Graph) -> Graph:
    """Readers turn to the first of two equal instructions, which leaves the second dead."""
    usage = Usage(graph)
    writes: Counter[Value] = Counter()
    firsts: dict[Hashable, Instruction] = {}
    replacements: dict[Value, Value] = {}
    for position, each in enumerate(graph.instructions):
        writes.update(usage.writes(each))
        redirect(each, replacements)
        if each.is_view and isinstance(each.operands[0].spec, ArraySpec):
            versions = []
        elif _may_merge(each, usage):
            versions = [writes[usage.root(value)] for value in each.operands]
        else:
            continue
        try:
            first = firsts.setdefault((*_key(each), *versions), each)
        except TypeError:  # A parameter that cannot be hashed.
            continue
        if first is each:
            continue
        if all(same_spec(a.spec, b.spec) for a, b in zip(each.results, first.results)):
            replacements.update(zip(each.results, first.results))
        elif each.primitive is reduce_p:
            graph.instructions[position] = _with_other_keepdims(first, each)
    return graph


def _may_merge(instruction: Instruction, usage: Usage) -> bool:
    return (
        not (instruction.written or instruction.has_effects)
        and all(map(usage.is_only_read, instruction.results))
        and usage.exposed.isdisjoint(map(usage.root, instruction.operands))
    )


def _key(instruction: Instruction) -> tuple[Any, ...]:
    parameters = dict(instruction.parameters)
    if instruction.primitive is reduce_p:
        del parameters["keepdims"]
    places = (id(place_in(value.spec)) for value in instruction.results)
    named = frozenset((name, exact(given)) for name, given in parameters.items())
    return instruction.primitive, instruction.operands, named, *places


def _with_other_keepdims(first: Instruction, second: Instruction) -> Instruction:
    """The second reduction as a view of the first, if that lies as it should."""
    changed = None if second.parameters["keepdims"] else 0
    axes, shape = second.parameters["axes"], second.operands[0].spec.shape
    index = tuple(changed if dim in axes else range(n) for dim, n in enumerate(shape))
    view = called(slice_p, first.results, second.site, index=index)
    if not same_spec(view.results[0].spec, second.results[0].spec):
        return second
    view.results = second.results
    return view
