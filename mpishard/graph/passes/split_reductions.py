"""Splits each reduction among ranks into its local work and its message."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.ops.linalg.contraction import contract_p
from mpishard.ops.reduce.reductions import reduce_p
from mpishard.ops.reduce.terms import Combination, combination, combine_p


def split_reductions(graph: Graph) -> Graph:
    graph.instructions = [part for each in graph.instructions for part in _parts(each)]
    return graph


def combining(terms: Value, result: Value, site: str) -> Instruction:
    spec: Any = result.spec
    return Instruction(combine_p, (terms,), {"shardings": (spec.sharding,)}, (result,), site)


def combination_of(combine: Instruction) -> Combination:
    return combination(*(value.spec for value in combine.operands), **combine.parameters)


def _parts(each: Instruction) -> Iterator[Instruction]:
    plan = each.plan if each.primitive in (reduce_p, contract_p) else None
    # A product that is worked through in panels has no room for all of its terms.
    if plan and not plan.in_panels and plan.partition.reduction(0):
        terms = Value(plan.partition.terms(0))
        yield replace(each, parameters=each.parameters | {"pending": True}, results=(terms,))
        yield combining(terms, each.results[0], each.site)
    else:
        yield each
