"""Moves an operand once, where several instructions would each move it to the same layout."""

from collections.abc import Hashable, Iterator
from typing import Any

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.linalg.contraction import contract_p
from mpishard.ops.loops.elementwise import elementwise_p, update_p
from mpishard.planner.steps import scratch_beside

_FURTHEST = 16
"""The most instructions between two uses, through which the moved copy takes up memory."""


def move_once(graph: Graph) -> Graph:
    copies: dict[Instruction, list[Instruction]] = {}
    for (value, wanted), (first, *others) in _repeated_moves(graph):
        if others:
            moved = Value(wanted)
            parameters = {"sharding": wanted.sharding, "max_scratch": scratch_beside(wanted)}
            copy = Instruction(reshard_p, (value,), parameters, (moved,), first[0].site)
            copies.setdefault(first[0], []).append(copy)
            for each, number in (first, *others):
                each.operands = (*each.operands[:number], moved, *each.operands[number + 1 :])
    graph.instructions = [
        part for each in graph.instructions for part in (*copies.get(each, ()), each)
    ]
    return graph


def _repeated_moves(graph: Graph) -> list[tuple[Any, list[tuple[Instruction, int]]]]:
    """Each operand and layout, with a run of uses between which nothing writes that operand."""
    aliases, runs = AliasAnalysis(graph), []
    latest: dict[Hashable, tuple[int, list[tuple[Instruction, int]]]] = {}
    last_write: dict[Value | None, int] = {}
    for time, each in enumerate(graph.instructions):
        for number, wanted in _moves(each):
            value = each.operands[number]
            since, uses = latest.get((value, wanted), (-1, []))
            changed = max(last_write.get(aliases.root(value), -1), last_write.get(None, -1))
            if since <= max(changed, time - _FURTHEST):
                uses = []
                runs.append(((value, wanted), uses))
            uses.append((each, number))
            latest[value, wanted] = time, uses
        last_write.update(dict.fromkeys(aliases.writes(each), time))
        if each.has_effects:
            last_write[None] = time
    return runs


def _moves(each: Instruction) -> Iterator[tuple[int, ArraySpec]]:
    """One operand that it moves as a whole, if the work is divided alike once that is done."""
    primitive: Any = each.primitive
    specs = [value.spec for value in each.operands]
    if primitive not in (elementwise_p, update_p, contract_p):
        return
    if (
        len({spec for spec in specs if isinstance(spec, ArraySpec)}) < 2
        and primitive is not contract_p
    ):
        return
    if (plan := each.plan).in_panels:
        return
    for number in range(len(specs)):
        step = plan.partition.step(number)
        # A shifted operand is cheaper to read in place, with only the strips that it lacks.
        if step and step.op in ("all_gather", "all_to_all"):
            wanted = plan.partition.wanted(number)
            other = primitive.plan(*specs[:number], wanted, *specs[number + 1 :], **each.parameters)
            if (
                other.result == plan.result
                and len(other.find_steps()) == len(plan.find_steps()) - 1
            ):
                yield number, wanted
                return
