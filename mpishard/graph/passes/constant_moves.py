"""Spares the next call the moves of inputs that the program does not write."""

from typing import Any

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import Usage, is_bare, place_in
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.constants import move_constants_p
from mpishard.ops.comm.movement import reshard_p
from mpishard.planner.steps import scratch_beside

_SMALL_BYTES = 1 << 20


def keep_moved_constants(graph: Graph) -> Graph:
    """The small ones go first and together, so that the ranks agree on them all in one message."""
    usage, producers, inputs = Usage(graph), graph.producers(), set(graph.inputs)
    small: dict[Any, list[Instruction]] = {}
    first: dict[Instruction, None] = {}
    for position, each in enumerate(graph.instructions):
        if not _moves_input(each, usage, inputs):
            continue
        views, (value,), spec = list[Instruction](), each.operands, each.results[0].spec
        while value in producers and producers[value].is_view:
            views.insert(0, producers[value])
            value = producers[value].operands[0]
        if value in inputs and spec._block_bytes <= _SMALL_BYTES:  # type: ignore[union-attr]
            first |= dict.fromkeys(views)
            small.setdefault(place_in(spec), []).append(each)
        elif value in inputs:
            graph.instructions[position] = _joined([each], at_once=False)
    gone = {*first, *(each for moves in small.values() for each in moves)}
    rest = [each for each in graph.instructions if each not in gone]
    graph.instructions = [*first, *(_joined(each, at_once=True) for each in small.values()), *rest]
    return graph


def _moves_input(each: Instruction, usage: Usage, inputs: set[Value]) -> bool:
    if each.primitive is not reshard_p or len(each.operands) > 1:
        return False
    (source,), (copy,) = each.operands, each.results
    assert isinstance(copy.spec, ArraySpec)
    return (
        each.parameters["max_scratch"]
        == scratch_beside(copy.spec)  # Else the user has asked for it.
        and usage.root(source) in inputs
        and usage.is_settled(source)
        and usage.is_only_read(copy)
        and is_bare(source.spec)
        and is_bare(copy.spec)
        and place_in(source.spec) is place_in(copy.spec)
        and bool(each.plan.steps)
    )


def _joined(moves: list[Instruction], at_once: bool) -> Instruction:
    results = tuple(each.results[0] for each in moves)
    shardings = tuple(each.parameters["sharding"] for each in moves)
    operands = tuple(each.operands[0] for each in moves)
    parameters = {"shardings": shardings, "at_once": at_once}
    return Instruction(move_constants_p, operands, parameters, results, moves[0].site)
