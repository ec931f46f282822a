"""Recognises the collectives among changes of layout."""

from typing import NamedTuple

from mpishard.layout.blocks import Layout
from mpishard.layout.box import size_of
from mpishard.planner.route import Route


class Pattern(NamedTuple):
    op: str
    axes: tuple[int, ...] = ()
    """The mesh axes whose groups each run the collective among themselves."""
    joined: tuple[int, ...] = ()
    """The dimensions along which blocks are put together."""
    split: tuple[int, ...] = ()
    """The dimensions along which blocks are cut."""


def pattern_of(route: Route) -> Pattern | None:
    """The name of what a route does, or None if every rank keeps its block."""
    source, target = route.source, route.target
    collective = nested(source, target)
    if not route.moves:
        if all(_elements(source, rank) == _elements(target, rank) for rank in source.blocks):
            return None
        return collective if collective and collective.op == "all_slice" else Pattern("all_slice")
    return collective or Pattern("permute" if _moves_whole_blocks(source, target) else "exchange")


def nested(source: Layout, target: Layout) -> Pattern | None:
    """The collective, if along each dimension one layout only cuts the other's blocks further."""
    if source.mesh != target.mesh or source.vacant or target.vacant:
        return None
    joined: dict[int, tuple[int, ...]] = {}
    split: dict[int, tuple[int, ...]] = {}
    for dim in range(len(source.shape)):
        joins = len(source.axes[dim]) > len(target.axes[dim])
        coarse, fine = (target, source) if joins else (source, target)
        shared = len(coarse.axes[dim])
        further = fine.axes[dim][shared:]
        stride = fine.mesh._size_along(further)
        coarsened = fine.axes[dim][:shared], fine.offsets[dim][::stride]
        if coarsened != (coarse.axes[dim], coarse.offsets[dim]):
            return None
        if further:
            (joined if joins else split)[dim] = further
    dropped, added = sum(joined.values(), ()), sum(split.values(), ())
    if dropped and added and set(dropped) != set(added):
        return None
    op = "all_to_all" if dropped and added else "all_gather" if dropped else "all_slice"
    return Pattern(op, dropped or added, tuple(joined), tuple(split))


def _elements(layout: Layout, rank: int) -> int:
    return size_of(layout.box(rank)) if rank in layout.blocks else 0


def _moves_whole_blocks(source: Layout, target: Layout) -> bool:
    same_cuts = all(set(have) == set(want) for have, want in zip(source.offsets, target.offsets))
    return same_cuts and target.holders.shape[-1] <= source.holders.shape[-1]
