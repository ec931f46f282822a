"""Compiles the graphs inside control flow, which only now can learn how their inputs overlap."""

from collections.abc import Callable
from dataclasses import replace

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph


def compile_inner(graph: Graph, compiled: Callable[[Graph], Graph]) -> Graph:
    """An inner graph's inputs stand for the instruction's last operands. A loop's index is paired
    with its upper bound, which is harmless: nothing can write a number."""
    aliases = AliasAnalysis(graph)
    for each in graph.instructions:
        for name, inner in each.subgraphs.items():
            operands = each.operands[len(each.operands) - len(inner.inputs) :]
            overlaps = [tuple(inner.inputs[n] for n in g) for g in aliases.groups(operands)]
            each.parameters[name] = compiled(replace(inner, overlaps=overlaps))
    return graph
