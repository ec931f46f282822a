"""Drops the results that nobody uses, and the writes that nobody reads. Errors count as a use."""

from mpishard.graph.ir.graph import Graph
from mpishard.graph.passes.rewriting import Usage


def drop_dead_code(graph: Graph) -> Graph:
    usage, needed, kept = Usage(graph), set(graph.outputs), []
    outliving = (*graph.inputs, *graph.constants, *graph.outputs)
    read_later = set(map(usage.root, outliving)) | usage.exposed
    for each in reversed(graph.instructions):
        if (
            each.has_effects
            or not needed.isdisjoint(each.results)
            or not read_later.isdisjoint(usage.writes(each))
            or each.may_raise
        ):
            kept.append(each)
            needed.update(each.operands)
            read_later.update(map(usage.root, each.operands))
    graph.instructions = kept[::-1]
    graph.constants = {value: held for value, held in graph.constants.items() if value in needed}
    return graph
