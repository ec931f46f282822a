"""The passes, one to a file. Each may change the graph it takes, and gives one that means the same."""

from collections.abc import Callable

from mpishard.graph.ir.graph import Graph
from mpishard.graph.passes.common_subexpressions import merge_common_subexpressions
from mpishard.graph.passes.constant_moves import keep_moved_constants
from mpishard.graph.passes.constants import broadcast_fillings, merge_constants
from mpishard.graph.passes.copies import share_copies, shorten_reshards, take_over_temporaries
from mpishard.graph.passes.dead_code import drop_dead_code
from mpishard.graph.passes.fft_moves import split_off_fft_moves
from mpishard.graph.passes.fusion.fuse import fuse
from mpishard.graph.passes.inline_functions import inline_element_functions
from mpishard.graph.passes.inner import compile_inner
from mpishard.graph.passes.keep_pending import keep_pending
from mpishard.graph.passes.move_once import move_once
from mpishard.graph.passes.pads import expand_pads
from mpishard.graph.passes.propagate import propagate_shardings
from mpishard.graph.passes.reciprocals import multiply_by_reciprocals
from mpishard.graph.passes.recompute import recompute_views
from mpishard.graph.passes.share_messages import share_messages
from mpishard.graph.passes.slices import compose_views, drop_self_assignments
from mpishard.graph.passes.split_reductions import split_reductions

TIDYING: list[Callable[[Graph], Graph]] = [
    # Simplify
    inline_element_functions,
    multiply_by_reciprocals,
    merge_constants,
    compose_views,
    broadcast_fillings,
    merge_common_subexpressions,
    drop_self_assignments,
    drop_dead_code,
    shorten_reshards,
    drop_dead_code,
    # Propagate shardings, and drop the copies that have pinned them
    split_off_fft_moves,
    propagate_shardings,
    broadcast_fillings,
    share_copies,
    merge_constants,
    merge_common_subexpressions,
    drop_dead_code,
    take_over_temporaries,
]
"""The passes that introduce no primitive of their own."""

PASSES: list[Callable[[Graph], Graph]] = [
    *TIDYING,
    # Partition
    move_once,
    split_reductions,
    keep_pending,
    share_messages,
    # Fuse
    expand_pads,
    recompute_views,
    drop_dead_code,
    fuse,
    keep_moved_constants,
]


def compiled(graph: Graph) -> Graph:
    ignored, graph = graph.ignored, compile_inner(graph, compiled)
    for each in PASSES:
        graph = each(graph)
    graph.ignored = ignored
    return graph
