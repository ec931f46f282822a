"""Drops the copies that nobody could tell from their sources, and the stops on an array's way."""

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import Usage, is_bare, place_in, redirect, same_spec
from mpishard.layout.splits import splits_of
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.ops.loops.scalar import cast
from mpishard.ops.shape.reshape import reshape_p


def shorten_reshards(graph: Graph) -> Graph:
    """Of two reshards in a row, the second starts where the first did.

    So an all_reduce and an all_slice become a reduce_scatter, and a way there and back a copy.
    Nothing ends at a partial array in this way: its terms depend on the way taken.
    """
    usage, readers = Usage(graph), graph.readers()
    moves: dict[Value, Instruction] = {}
    for position, each in enumerate(graph.instructions):
        if not _is_move(each):
            continue
        (stop,), (end,) = each.operands, each.results
        first = moves.get(stop)
        if first is not None and first.parameters["max_scratch"] == each.parameters["max_scratch"]:
            (start,) = first.operands
            only_stop = len(readers[stop]) == 1 and not usage.escapes(stop)
            if (
                (only_stop or start.spec == end.spec)
                and is_bare(end.spec)
                and place_in(start.spec) is place_in(stop.spec) is place_in(end.spec)
            ):
                each.operands = (start,)
        unchanged = usage.is_settled(end) and usage.is_settled(each.operands[0], position)
        if unchanged and is_bare(end.spec):
            moves[end] = each
    return graph


def share_copies(graph: Graph) -> Graph:
    """Readers of a copy read its source, if neither is written from then on."""
    usage = Usage(graph)
    # These views may need the copy's order in memory.
    contiguous = {
        usage.root(group[0])
        for each in graph.instructions
        if not each.primitive.any_strides
        for group in each.shares
    }
    replacements: dict[Value, Value] = {}
    for position, each in enumerate(graph.instructions):
        redirect(each, replacements)
        if not (_is_copy(each) or _is_move(each)):
            continue
        (source,), (copy,) = each.operands, each.results
        if (
            usage.is_only_read(copy)
            and copy not in contiguous
            and usage.is_settled(source, position)
        ):
            if _is_copy(each):
                replacements[copy] = source
            else:
                graph.instructions[position] = _as_view(each) or each
    return graph


def take_over_temporaries(graph: Graph) -> Graph:
    """A new array that is only copied serves as that copy, even one that is written or returned."""
    usage, readers, producers = Usage(graph), graph.readers(), graph.producers()
    kept = []
    for each in graph.instructions:
        if _is_copy(each):
            (source,), (copy,) = each.operands, each.results
            is_new = source in producers and usage.root(source) is source
            if is_new and len(readers[source]) == 1 and not usage.escapes(source):
                maker = producers[copy] = producers[source]
                maker.results = tuple(copy if value is source else value for value in maker.results)
                continue
        kept.append(each)
    graph.instructions = kept
    return graph


def _as_view(move: Instruction) -> Instruction | None:
    """For a reshard that leaves every block where it is, as over mesh axes of length 1."""
    source, target = move.operands[0].spec, move.results[0].spec
    if not (is_bare(source) and is_bare(target) and source.layout.same_as(target.layout)):
        return None
    parameters = {"splits": tuple(splits_of(target)), "copy": False}
    same_mesh = source.sharding.mesh == target.sharding.mesh
    if same_mesh and same_spec(reshape_p.plan(source, **parameters).result, target):
        return Instruction(reshape_p, move.operands, parameters, move.results, move.site)
    return None


def _is_move(instruction: Instruction) -> bool:
    return instruction.primitive is reshard_p and len(instruction.operands) == 1


def _is_copy(instruction: Instruction) -> bool:
    casts = instruction.primitive is elementwise_p and instruction.parameters["function"] is cast
    return (
        (casts or _is_move(instruction))
        and is_bare(instruction.results[0].spec)
        and same_spec(instruction.operands[0].spec, instruction.results[0].spec)
    )
