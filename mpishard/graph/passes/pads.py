"""Spells `numpy.pad` out as copies into a new array, which a sweep can take in."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import called, is_bare
from mpishard.layout.box import Box, whole
from mpishard.ops.comm.extension import extend_p
from mpishard.ops.creation.basic import empty_p
from mpishard.ops.loops.elementwise import elementwise_p, update_p
from mpishard.ops.shape.views import slice_p

_WIDEST = 4


def expand_pads(graph: Graph) -> Graph:
    root, calls = AliasAnalysis(graph).root, graph.instructions
    computed_with = {
        root(x) for each in calls if each.primitive is elementwise_p for x in each.operands
    }
    parts = (
        _copies(each) if _is_thin_pad(each) and each.results[0] in computed_with else [each]
        for each in calls
    )
    graph.instructions = [each for part in parts for each in part]
    return graph


def _is_thin_pad(each: Instruction) -> bool:
    how = each.parameters
    if each.primitive is not extend_p or not how.get("splits") or {*how["modes"]} - {None, "edge"}:
        return False
    x, result = each.operands[0].spec, each.results[0].spec
    widths = [
        w
        for low, old, new in zip(how["shifts"], x.shape, result.shape)
        for w in (low, new - old - low)
    ]
    is_ordinary = is_bare(x) and x.dtype.kind in "biufc" and x.dtype.isnative and all(x.shape)
    return is_ordinary and all(0 <= width <= _WIDEST for width in widths)


def _copies(pad: Instruction) -> Iterator[Instruction]:
    (x,), (result,), how = pad.operands, pad.results, pad.parameters

    def part(box: Box) -> Instruction:
        return called(slice_p, [result], pad.site, index=box)

    def copy(source: Value, box: Box) -> list[Instruction]:
        operands: Any = (target := part(box)).results[0], source
        return [target, called(update_p, operands, pad.site, function=np.copyto)]

    yield Instruction(empty_p, (), {"spec": result.spec}, (result,), pad.site)
    inner = tuple(range(low, low + n) for low, n in zip(how["shifts"], x.spec.shape))
    yield from copy(x, inner)
    outer = whole(result.spec.shape)
    for dim, (mode, own) in enumerate(zip(how["modes"], inner)):
        sides = (range(own.start), own[:1]), (range(own.stop, outer[dim].stop), own[-1:])
        for margin, edge in sides if mode else ():
            for at in margin:
                yield (source := part((*outer[:dim], edge, *inner[dim + 1 :])))
                yield from copy(
                    source.results[0], (*outer[:dim], range(at, at + 1), *inner[dim + 1 :])
                )
