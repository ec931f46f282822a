"""The step that combines the terms of a partial array.

The replicas of each target block divide it into shares. Each receives all terms of its own share
and combines them; then they trade shares. So every element is computed once, which makes replicas
bit-identical, and it all happens within the result, whatever the two layouts are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mpishard.layout.blocks import Layout
from mpishard.layout.box import longest
from mpishard.layout.cuts import offsets_by
from mpishard.layout.lazy import lazy
from mpishard.planner.parts import Message, Part, Piece
from mpishard.planner.patterns import Pattern, nested, pattern_of
from mpishard.planner.route import Route
from mpishard.planner.seating import idle_axes
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Collective, Move, bounded

# Up to these, for a block and for all its terms, one round of messages beats moving fewer bytes.
_SMALL_BLOCK = 2 << 10
_SMALL_GROUP = 256 << 10


@dataclass(frozen=True, repr=False)
class Reduce:
    source: Layout
    """Partial over the axes that this step reduces."""
    shares: Layout
    target: Layout
    dtype: np.dtype[Any]
    max_scratch: int | None

    @classmethod
    def between(
        cls, source: Layout, target: Layout, dtype: np.dtype[Any], max_scratch: int | None
    ) -> Reduce:
        undivided = cls(source, target, target, dtype, max_scratch)
        block = target.largest_block * dtype.itemsize
        terms = block * undivided.term_count
        small = block <= _SMALL_BLOCK and terms <= min(_SMALL_GROUP, max_scratch or _SMALL_GROUP)
        if small and undivided.keeps_blocks:
            return undivided
        return replace(undivided, shares=_divided(target, undivided.sharers))

    @property
    def term_count(self) -> int:
        return self.source.mesh._size_along(self.source.partial)

    @lazy
    def sharers(self) -> tuple[int, ...]:
        """The target's mesh axes along which ranks need the same sums."""
        idle = idle_axes(_stacked(self.source), self.target)
        return tuple(axis for axis in self.target.spare_axes if axis not in idle)

    @lazy
    def keeps_blocks(self) -> bool:
        """Whether this is a plain all-reduce, in which every rank's block stays where it is."""
        return self.source.complete() == self.target

    @property
    def undivided(self) -> bool:
        """Whether several ranks each combine the same elements, and so must do it in one order."""
        return bool(self.sharers) and self.shares == self.target

    @lazy
    def pattern(self) -> Pattern:
        source, target = self.source, self.target
        split = tuple(
            dim
            for dim, axes in enumerate(target.axes)
            if set(axes) & set(source.partial) or (axes and source.mesh != target.mesh)
        )
        op = "reduce_scatter" if split or not self.sharers else "all_reduce"
        return Pattern(op, source.partial, (), split)

    @property
    def op(self) -> str:
        return self.pattern.op

    @lazy
    def route(self) -> Route:
        """With the terms stacked along a new first dimension, gathering them is an ordinary move."""
        return Route(_stacked(self.source), _stacked(self.shares, self.term_count))

    @lazy
    def spread(self) -> Move | None:
        """Trades the finished shares."""
        route = Route(self.shares, self.target)
        pattern = pattern_of(route) if self.shares != self.target else None
        return pattern and Move(pattern, route, self.dtype, self.max_scratch)

    @property
    def routes(self) -> tuple[Route, ...]:
        return (self.route, self.spread.route) if self.spread else (self.route,)

    def part(self, rank: int) -> Part:
        """The terms on their way to the shares. All that land on one box are to be combined."""

        def unstacked(pieces: tuple[Piece, ...]) -> tuple[Piece, ...]:
            return tuple(Piece(piece.source[1:], piece.target[1:]) for piece in pieces)

        keeps, sends, receives, _ = self.route.part(rank)
        outgoing, incoming = (
            tuple(Message(peer, turn, unstacked(pieces)) for peer, turn, pieces in messages)
            for messages in (sends, receives)
        )
        return Part(unstacked(keeps), outgoing, incoming)

    @property
    def signature(self) -> str:
        layouts = [(each.axes, each.offsets) for each in (self.source, self.shares)]
        return f"{self.source.reduction} {self.dtype.str} {layouts} {self.scratch_bytes}"

    @lazy
    def collective(self) -> Collective | None:
        source = self.source
        cut = nested(source.complete(), self.shares)
        scatters = cut and cut.op == "all_slice" and set(cut.axes) == set(source.partial)
        if not (scatters or self.undivided):
            return None
        name = "allreduce" if self.undivided else "reduce_scatter"
        return Collective(name, source.mesh, source.partial, self.route.traffic.largest, even=False)

    @lazy
    def least_scratch(self) -> int:
        if not self.route.moves:
            return 0
        if self.undivided:
            return self.term_count * self.target.largest_block * self.dtype.itemsize
        least = self._chunks * self.dtype.itemsize
        return max(least, self.spread.least_scratch if self.spread else 0)

    @lazy
    def scratch_bytes(self) -> int:
        if self.undivided:
            return self.least_scratch
        traffic = self.route.traffic
        elements = max(self._chunks * traffic.largest, 2 * (traffic.sent + max(traffic.received)))
        own = bounded(elements * self.dtype.itemsize, self.least_scratch, self.max_scratch)
        return max(own, self.spread.scratch_bytes if self.spread else 0)

    def __repr__(self) -> str:
        return f"<step {self.op}>"

    @property
    def _chunks(self) -> int:
        return max(CHUNKS_IN_FLIGHT, 2 * self.term_count if self.collective else 0)


def _stacked(layout: Layout, length: int | None = None) -> Layout:
    """With a new first dimension: one element for each of the layout's terms, or `length` unsplit."""
    count = layout.mesh._size_along(layout.partial)
    offsets = tuple(range(count + 1)) if length is None else (0, length)
    axes, halo = (layout.partial, *layout.axes), ((0, 0), *layout.halo)
    return Layout(layout.mesh, axes, (offsets, *layout.offsets), halo, vacant=layout.vacant)


def _divided(layout: Layout, sharers: tuple[int, ...]) -> Layout:
    """Each block cut further along the first dimension that gives all sharers a fair part."""
    if not sharers or not layout.shape:
        return replace(layout, vacant=layout.vacant + sharers)
    count = layout.mesh._size_along(sharers)
    lengths = list(map(longest, layout.offsets))
    fair = (dim for dim, length in enumerate(lengths) if length % count == 0 or length >= 8 * count)
    dim = next(fair, lengths.index(max(lengths)))
    cuts = [
        start + offset
        for start, stop in pairwise(layout.offsets[dim])
        for offset in offsets_by("balanced", stop - start, [count], dim)[1:]
    ]
    axes, offsets = list(layout.axes), list(layout.offsets)
    axes[dim], offsets[dim] = axes[dim] + sharers, (0, *cuts)
    return replace(layout, axes=tuple(axes), offsets=tuple(offsets))
