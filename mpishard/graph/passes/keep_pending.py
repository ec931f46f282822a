"""Combines terms later, where that saves a message: once for a sum of sums, and in a reshard."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import is_bare, place_in
from mpishard.graph.passes.split_reductions import combination_of, combining
from mpishard.layout.reductions import REDUCTIONS
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core import WEAK_TYPES
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.ops.reduce.terms import combine_p, termwise_p


class _Pending(NamedTuple):
    """How a value comes about: `combine`, and then each of `linear` in turn."""

    combine: Instruction
    linear: tuple[Instruction, ...] = ()
    """Negations and scalings. They move to the terms only if that joins two reductions."""

    @property
    def terms(self) -> Any:
        return self.combine.operands[0].spec


def keep_pending(graph: Graph) -> Graph:
    uses = Counter(graph.outputs + [v for each in graph.instructions for v in each.operands])
    pending: dict[Value, _Pending] = {}
    """Only values with one use, so nothing else can read, view or write them."""
    kept: dict[Instruction, None] = {}
    for each in graph.instructions:
        sources = [pending[value] for value in each.operands if value in pending]
        if _is_plain_reshard(each, sources):
            del kept[sources[0].combine]
            each = combining(sources[0].combine.operands[0], each.results[0], each.site)
        elif _joins(each, sources):
            terms = tuple(_back_to_terms(source, kept) for source in sources)
            joined = _termwise(each, terms, kept)
            each = combining(joined, each.results[0], each.site)
        kept[each] = None
        if len(each.results) == 1 and uses[each.results[0]] == 1:
            if each.primitive is combine_p:
                pending[each.results[0]] = _Pending(each)
            elif _is_linear(each, sources, graph):
                pending[each.results[0]] = _Pending(sources[0].combine, (*sources[0].linear, each))
    graph.instructions = list(kept)
    return graph


def _is_plain_reshard(each: Instruction, sources: list[_Pending]) -> bool:
    return (
        each.primitive is reshard_p
        and len(each.operands) == len(sources) == 1
        and not sources[0].linear
        and each.parameters["max_scratch"] is None
        and _can_combine_into(each, sources[0].terms)
    )


def _joins(each: Instruction, sources: list[_Pending]) -> bool:
    """Whether it is the reduction's own function, of two results whose terms lie alike."""
    if len(sources) != 2 or not (function := _function(each, sources)):
        return False
    first, second = (source.terms for source in sources)
    reduction = first.layout.reduction
    if first.layout != second.layout or (reduction == "product" and first.dtype.kind in "fc"):
        return False  # Products of floats overflow too easily to be regrouped.
    own = getattr(np, REDUCTIONS[reduction].ufunc)
    return function is own or (function is np.subtract and reduction == "sum")


def _is_linear(each: Instruction, sources: list[_Pending], graph: Graph) -> bool:
    if len(sources) != 1 or sources[0].terms.layout.reduction != "sum":
        return False
    function = _function(each, sources)
    if function is np.negative or each.primitive is reshard_p:
        return function is np.negative or _is_copy(each)
    # Scaling each term rounds differently, for nothing where the sums can share a message.
    if (
        function not in (np.multiply, np.divide)
        or combination_of(sources[0].combine).group is not None
    ):
        return False
    first, second = map(graph.constants.get, each.operands)
    factor = first if second is None and function is np.multiply else second
    if type(factor) not in WEAK_TYPES - {complex} or sources[0].terms.dtype.kind != "f":
        return False
    # Only a factor that shrinks them can make no term infinite or NaN.
    size, limits = abs(factor), np.finfo(sources[0].terms.dtype)  # type: ignore[arg-type]
    low, high = (float(limits.tiny), 1.0) if function is np.multiply else (1.0, float(limits.max))
    return bool(low <= size <= high)


def _is_copy(each: Instruction) -> bool:
    return len(each.operands) == 1 and each.operands[0].spec == each.results[0].spec


def _function(each: Instruction, sources: list[_Pending]) -> Any:
    """That of an elementwise call which keeps the shape and the dtype."""
    plain = each.primitive is elementwise_p and not each.parameters.get("options")
    if plain and all(_can_combine_into(each, source.terms) for source in sources):
        return each.parameters["function"] if sources[0].terms.dtype.kind in "biufc" else None
    return None


def _can_combine_into(each: Instruction, terms: ArraySpec) -> bool:
    result = each.results[0].spec
    return result[:2] == terms[:2] and is_bare(result) and place_in(result) is place_in(terms)


def _back_to_terms(source: _Pending, kept: dict[Instruction, None]) -> Value:
    """Takes back the instructions that made a value, and gives its terms instead."""
    del kept[source.combine]
    terms, value = source.combine.operands[0], source.combine.results[0]
    for each in source.linear:
        del kept[each]
        if each.primitive is elementwise_p:
            terms = _termwise(each, tuple(terms if v is value else v for v in each.operands), kept)
        value = each.results[0]
    return terms


def _termwise(
    each: Instruction, operands: tuple[Value, ...], kept: dict[Instruction, None]
) -> Value:
    terms = Value(next(value.spec for value in operands if isinstance(value.spec, ArraySpec)))
    parameters = {"function": each.parameters["function"]}
    kept[Instruction(termwise_p, operands, parameters, (terms,), each.site)] = None
    return terms
