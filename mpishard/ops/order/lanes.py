"""A lane is the elements that differ only along some dimensions. Who works on each, and with whom?"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.comm.movement import moves, resharded
from mpishard.ops.comm.team import Team
from mpishard.ops.core import Block, RunTimeStep
from mpishard.ops.core.plan import Step

_MOST_IMBALANCE = 1.25


_SEARCH_BYTES = 16 << 10


def arranged(x: ArraySpec, dims: tuple[int, ...]) -> ArraySpec:
    """How `x` should lie for work along `dims`: with whole lanes, if there are enough for all ranks.

    Otherwise the lanes are few and long, and stay split, each among a `Team`.
    """
    mesh, splits = x.sharding.mesh, splits_of(x)
    options = [assembled(mesh, splits, x.dtype)]
    if not any(x.layout.axes[dim] for dim in dims):
        return options[0]
    freed = tuple(name for dim in dims for name in splits[dim].axes)
    whole = [Split.whole(each.length) if dim in dims else each for dim, each in enumerate(splits)]
    size, length = prod(x.shape), prod(x.shape[dim] for dim in dims)
    share = size / prod(len(offsets) - 1 for offsets in x.layout.offsets)
    for dim, split in enumerate(splits):
        if dim not in dims:
            wider = Split.balanced(mesh, split.axes + freed, split.length)
            moved = assembled(mesh, [*whole[:dim], wider, *whole[dim + 1 :]], x.dtype)
            if moved.layout.largest_block <= _MOST_IMBALANCE * share or length <= split.length:
                options.append(moved)
    return min(options[1:] or options, key=lambda each: each.layout.largest_block)


def laid_out(x: Block, spec: ArraySpec) -> Block:
    """`x` itself if its blocks are those of `spec`, or else a copy that has them."""
    return x if x.layout.without_halo().same_as(spec.layout) else resharded(x, spec.sharding)


def lane_steps(x: ArraySpec, dims: tuple[int, ...], exchanges: bool) -> Sequence[Step]:
    """Either the lanes are made whole, or their teams look for the places to cut them at."""
    wanted = arranged(x, dims)
    if not any(wanted.layout.axes[dim] for dim in dims):
        return moves(x, wanted)
    return [searching(wanted), *[RunTimeStep.exchange(wanted)] * exchanges]


def searching(x: ArraySpec) -> RunTimeStep:
    """The rounds in which ranks narrow down where keys belong."""
    return RunTimeStep("all_reduce", x.sharding.mesh.size, min(x._block_bytes, _SEARCH_BYTES))


def team_of(x: Block, dims: tuple[int, ...]) -> Team | None:
    """This rank's team, or None if it needs no other rank for its lanes. Called by all ranks."""
    axes = tuple(axis for dim in dims for axis in x.layout.axes[dim])
    group = x.place.communicator.subgroup(x.layout.mesh, axes) if axes else None
    return None if group is None else Team(group, x.place)
