"""Lets the arrays that nobody outside sees lie where they cost least.

Those are the ones made without `sharding=`, and elementwise intermediates. Such arrays of one shape
that meet in elementwise work form a region, which keeps its layouts or takes one of its neighbours'.
Everything else keeps its spec, so no choice has consequences beyond the region's own readers.
"""

from collections.abc import Iterator
from itertools import islice

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.adapting import Adapter, is_maker, takes_any_layout
from mpishard.graph.passes.rewriting import Usage, is_bare, place_in
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.creation.basic import Suggested
from mpishard.ops.loops.elementwise import elementwise_p, update_p

_MOST_CANDIDATES = 4
_WORTH_IT = 0.1
"""Of the messages' time. Prices are rough, so less gain is no reason to leave the eager layout."""


def propagate_shardings(graph: Graph) -> Graph:
    producers, readers, adapter = graph.producers(), graph.readers(), Adapter()
    changed: set[Instruction] = set()
    for region in _regions(graph, readers):
        around = (each for value in region for each in (producers[value], *readers[value]))
        touching = list(dict.fromkeys(around))
        if _improve(region, touching, adapter):
            changed.update(touching)
    instructions = []
    for each in graph.instructions:
        if isinstance(spec := each.parameters.get("spec"), Suggested):
            each.parameters = each.parameters | {"spec": ArraySpec(*spec)}
        adapted = adapter.adapted(each) if each in changed else [each]
        assert adapted is not None
        instructions += adapted
    graph.instructions = instructions
    return graph


def _regions(graph: Graph, readers: dict[Value, list[Instruction]]) -> Iterator[list[Value]]:
    """The last come first, so that a wish travels back from a reader to where its operands arise."""
    usage = Usage(graph)
    meets: dict[Value, list[Value]] = {
        value: []
        for each in graph.instructions
        if _may_choose_layout(each)
        for value in each.results
        if is_bare(value.spec) and value.spec.shape and not usage.escapes(value)
        if value in readers and all(map(takes_any_layout, readers[value]))
    }
    for each in graph.instructions:
        if each.primitive in (elementwise_p, update_p):
            target, *sources = *each.results, *each.operands
            for source in sources:
                if target in meets and source in meets and source.spec.shape == target.spec.shape:
                    meets[target].append(source)
                    meets[source].append(target)
    while meets:
        last, waiting = meets.popitem()
        region = [last]
        while waiting:
            if (value := waiting.pop()) in meets:
                region.append(value)
                waiting += meets.pop(value)
        yield region


def _may_choose_layout(instruction: Instruction) -> bool:
    if is_maker(instruction):
        return isinstance(instruction.parameters["spec"], Suggested)
    return instruction.primitive is elementwise_p and len(instruction.results) == 1


def _improve(region: list[Value], touching: list[Instruction], adapter: Adapter) -> bool:
    """Gives the region's values their best specs, and says whether those are new."""
    best = before = [value.spec for value in region]
    candidates = list(islice(_candidates(region, touching, adapter), _MOST_CANDIDATES))
    if not candidates:
        return False
    prices = [adapter.price(adapter.adapted(each)) for each in touching]
    if not any(price.travelling for price in prices):
        return False
    least = sum(price.seconds - _WORTH_IT * price.travelling for price in prices)
    for sharding in candidates:
        for value in region:
            value.spec = ArraySpec(value.spec.shape, value.spec.dtype, sharding)
        try:
            seconds = sum(adapter.price(adapter.adapted(each)).seconds for each in touching)
        except TypeError:  # A rule refuses to replicate so much.
            continue
        if seconds < least:
            least, best = seconds, [value.spec for value in region]
    for value, spec in zip(region, best):
        value.spec = spec
    return best is not before


def _candidates(
    region: list[Value], touching: list[Instruction], adapter: Adapter
) -> Iterator[Sharding]:
    """How the readers want the region's values, and how the arrays beside them lie."""
    members, (shape, *_), place = set(region), region[0].spec, place_in(region[0].spec)
    present = {value.spec.sharding for value in region if isinstance(value.spec, ArraySpec)}
    seen = present if len(present) == 1 else set()
    for each in touching:
        wanted = (adapter.wanted(each, n) for n, x in enumerate(each.operands) if x in members)
        for spec in (*wanted, *(value.spec for value in (*each.operands, *each.results))):
            fits = spec.shape == shape and place_in(spec) is place
            if fits and is_bare(spec) and spec.sharding not in seen:
                seen.add(spec.sharding)
                yield spec.sharding
