"""Takes each slice straight from its base, and drops the views and writes that change nothing."""

from collections.abc import Iterator

import numpy as np

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import redirect, same_spec
from mpishard.layout.slicing import BasicIndex
from mpishard.ops.loops.elementwise import update_p
from mpishard.ops.shape.views import slice_p, transpose_p


def compose_views(graph: Graph) -> Graph:
    producers = graph.producers()
    replacements: dict[Value, Value] = {}
    for each in graph.instructions:
        redirect(each, replacements)
        if each.primitive in (slice_p, transpose_p):
            inner = producers.get(each.operands[0])
            if inner is not None and inner.primitive is each.primitive:
                _compose(inner, each)
            if _shows_all(each):
                replacements[each.results[0]] = each.operands[0]
    return graph


def drop_self_assignments(graph: Graph) -> Graph:
    """Python ends `u[1:] += d` with `u[1:] = u[1:]`. Equal views must have been merged."""
    graph.instructions = [each for each in graph.instructions if not _assigns_itself(each)]
    return graph


def _assigns_itself(instruction: Instruction) -> bool:
    return (
        instruction.primitive is update_p
        and instruction.parameters["function"] is np.copyto
        and instruction.operands[0] is instruction.operands[1]
    )


def _compose(inner: Instruction, outer: Instruction) -> None:
    if outer.primitive is transpose_p:
        axes = inner.parameters["axes"]
        parameters = {"axes": tuple(axes[dim] for dim in outer.parameters["axes"])}
    elif 0 in outer.results[0].spec.shape:  # No index can take nothing of an added dimension.
        return
    else:
        parameters = {
            "index": tuple(_entries(inner.parameters["index"], outer.parameters["index"]))
        }
    if same_spec(
        outer.primitive.plan(inner.operands[0].spec, **parameters).result, outer.results[0].spec
    ):
        outer.operands, outer.parameters = inner.operands, parameters


def _entries(inner: BasicIndex, outer: BasicIndex) -> Iterator[int | range | None]:
    """Of the index that takes `x[inner][outer]` from `x`."""
    remaining = iter(inner)
    for entry in outer:
        if entry is None:
            yield None
            continue
        while isinstance(elements := next(remaining), int):
            yield elements
        if elements is None:
            yield from () if isinstance(entry, int) else (None,)
        elif isinstance(entry, int):
            yield elements[entry]
        else:
            step = elements.step * entry.step
            yield range(elements[entry[0]], elements[entry[-1]] + (1 if step > 0 else -1), step)
    yield from remaining


def _shows_all(view: Instruction) -> bool:
    spec = view.operands[0].spec
    if view.primitive is transpose_p:
        whole = view.parameters["axes"] == tuple(range(len(spec.shape)))
    else:
        whole = view.parameters["index"] == tuple(map(range, spec.shape))
    return whole and same_spec(spec, view.results[0].spec)
