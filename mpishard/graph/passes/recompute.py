"""Lets loops take in what would otherwise be stored only to be looked at through a view."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import Usage, called, same_spec
from mpishard.layout.spec import ArraySpec
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.ops.loops.scalar import CHEAP, scalar_op
from mpishard.ops.shape.views import complex_part_p, slice_p


def recompute_views(graph: Graph) -> Graph:
    """A slice of `h * u` becomes the product of two slices, and `z.real` a function of `z`.

    Anything dearer than one operation on arrays in memory is better kept in cache.
    """
    usage, producers, found = Usage(graph), graph.producers(), list[Instruction]()
    times: dict[Value, int] = {}
    """When each value was made, or its memory last written."""
    for time, each in enumerate(graph.instructions):
        times.update(dict.fromkeys((*each.results, *usage.writes(each)), time))
        maker = producers.get(each.operands[0]) if each.is_view else None
        parts = None
        if maker and maker.primitive is elementwise_p and usage.is_only_read(each.operands[0]):
            if each.primitive is complex_part_p and each.operands[0].spec.dtype.kind == "c":
                function = getattr(np, each.parameters["part"])
                parts = [called(elementwise_p, each.operands, each.site, function=function)]
            elif _is_shift(each) and _is_cheap(maker, producers):
                roots = set(map(usage.root, maker.operands))
                is_stale = any(times.get(x, -1) > times[maker.results[0]] for x in roots)
                parts = None if is_stale or roots & usage.exposed else list(_sliced(maker, each))
        if parts and same_spec(parts[-1].results[0].spec, each.results[0].spec):
            found += [*parts[:-1], replace(parts[-1], results=each.results)]
        else:
            found.append(each)
    graph.instructions = found
    return graph


def _is_shift(view: Instruction) -> bool:
    is_slice = view.primitive is slice_p and 0 not in view.results[0].spec.shape
    return is_slice and all(getattr(entry, "step", 0) == 1 for entry in view.parameters["index"])


def _is_cheap(maker: Instruction, producers: dict[Value, Instruction]) -> bool:
    (result, *others), arrays = maker.results, [x for x in maker.operands if x.spec.shape]
    return (
        not others
        and scalar_op(maker.parameters["function"]).cost == CHEAP
        and result.spec.dtype.kind == "f"
        and 0 < len(arrays) <= 2
        and all(isinstance(x.spec, ArraySpec) and x.spec.shape == result.spec.shape for x in arrays)
        and not any(x in producers and producers[x].primitive is elementwise_p for x in arrays)
    )


def _sliced(maker: Instruction, view: Instruction) -> Iterator[Instruction]:
    arrays = (x for x in dict.fromkeys(maker.operands) if x.spec.shape)
    slices = {x: called(slice_p, [x], view.site, **view.parameters) for x in arrays}
    yield from slices.values()
    operands = [slices[x].results[0] if x in slices else x for x in maker.operands]
    yield called(elementwise_p, operands, maker.site, **maker.parameters)
