"""Shows the move with which a transform begins, so that its operand can arise where it is wanted."""

from dataclasses import replace

from mpishard.graph.ir.graph import Graph, Instruction
from mpishard.graph.passes.rewriting import called, is_bare
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.fourier.transform import fft_p
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.planner.steps import scratch_beside


def split_off_fft_moves(graph: Graph) -> Graph:
    producers, found = graph.producers(), list[Instruction]()
    for each in graph.instructions:
        maker = producers.get(each.operands[0]) if each.primitive is fft_p else None
        if maker and maker.primitive is elementwise_p and is_bare(spec := each.operands[0].spec):
            wanted = spec._replace(
                sharding=each.parameters["stages"][0].sharding._at(spec.sharding.mesh._place)
            )
            how = {"sharding": wanted.sharding, "max_scratch": scratch_beside(wanted)}
            found.append(move := called(reshard_p, each.operands, each.site, **how))
            each = replace(each, operands=move.results)
        found.append(each)
    graph.instructions = found
    return graph
