"""Compiles the graphs inside control flow, which only now can learn how their inputs overlap."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph
from mpishard.graph.trace.numbers import number_p
from mpishard.ops.loops.sweeps.fused import fused_p

_MOST_STAGES = 12


def compile_inner(graph: Graph, compiled: Callable[[Graph], Graph]) -> Graph:
    """An inner graph's inputs stand for the instruction's last operands. A loop's index is paired
    with its upper bound, which is harmless: nothing can write a number."""
    aliases = AliasAnalysis(graph)
    for each in graph.instructions:
        for name, inner in each.subgraphs.items():
            operands = each.operands[len(each.operands) - len(inner.inputs) :]
            overlaps = [tuple(inner.inputs[n] for n in g) for g in aliases.groups(operands)]
            plain = replace(inner, overlaps=overlaps)
            each.parameters[name] = found = compiled(plain.copy())
            if each.primitive.counts_trips and _is_one_stencil(found):
                found.unrolled = partial(_unrolled, plain, compiled)
    return graph


def _is_one_stencil(body: Graph) -> bool:
    """Then several trips make one sweep."""
    work = [x for x in body.instructions if not (x.is_view or x.primitive is number_p)]
    if len(work) != 1 or work[0].primitive is not fused_p:
        return False
    return len(work[0].parameters["sweep"].stages) <= _MOST_STAGES


def _unrolled(body: Graph, compiled: Callable[[Graph], Graph], trips: int) -> Graph:
    first, count = body.copy(), len(body.outputs)
    found = replace(first, inputs=first.inputs[:1], instructions=[*first.instructions])
    for _ in range(1, trips):
        given = [*found.outputs, *first.inputs[1 + count :]]
        trip = body.copy(dict(zip(body.inputs[1:], given)))
        found.inputs.append(trip.inputs[0])
        found.constants |= trip.constants
        found.instructions += trip.instructions
        found.outputs = trip.outputs
    found.inputs += first.inputs[1:]
    return compiled(found)
