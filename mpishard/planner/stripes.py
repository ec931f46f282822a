"""Steps between a layout and stripes: stretches of the flattened array, as a file stores it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np

from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, Shape, cut, overlap, relative, stretch, whole
from mpishard.planner.parts import Message, Part, Piece
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, DEFAULT_SCRATCH, bounded


def first_element(box: Box, shape: Shape) -> int:
    """Where a box starts in the flattened array."""
    return sum(elements.start * prod(shape[dim + 1 :]) for dim, elements in enumerate(box))


def stripes_of(ends: list[int], length: int, layout: Layout) -> Iterator[tuple[range, ...]]:
    """Round by round, the next stripe of each rank's stretch.

    The stretches between `ends` are dealt in the order of the blocks, so that most elements stay.
    """
    ranks = sorted(
        range(len(ends) - 1), key=lambda rank: first_element(layout.box(rank), layout.shape)
    )
    stretches = [range(*each) for _, each in sorted(zip(ranks, pairwise(ends)))]
    for first in range(0, max(map(len, stretches)), length):
        yield tuple(each[first : first + length] for each in stretches)


@dataclass(frozen=True)
class Restripe:
    """Collects stripe `stripes[rank]` on each rank, or hands the stripes out to the layout.

    On the side of the stripes, boxes are in the whole array's coordinates.
    """

    layout: Layout
    stripes: tuple[range, ...]
    dtype: np.dtype[Any]
    collects: bool
    op = "exchange"
    collective = None

    @property
    def scratch_bytes(self) -> int:
        return bounded(DEFAULT_SCRATCH // 2, CHUNKS_IN_FLIGHT * self.dtype.itemsize, None)

    @property
    def signature(self) -> str:
        return f"{self.dtype.str} {self.layout.shape} {self.collects}"

    def boxes(self, rank: int) -> list[Box]:
        stripe = self.stripes[rank]
        return list(stretch(whole(self.layout.shape), stripe.start, stripe.stop))

    def part(self, rank: int) -> Part:
        count = len(self.stripes)
        holders = {holder for block in self._blocks(rank) for holder in self._holders(block, rank)}
        receives = [
            Message(holder, (rank - holder) % count, self._pieces(holder, rank))
            for holder in sorted(holders - {rank})
        ]
        sends = [
            Message(peer, (peer - rank) % count, self._pieces(rank, peer))
            for peer in range(count)
            if peer != rank and self._serves(rank, peer)
        ]
        keeps = self._pieces(rank, rank) if rank in holders else ()
        part = Part(keeps, tuple(message for message in sends if message.pieces), tuple(receives))
        return part if self.collects else part.reversed()

    def _blocks(self, rank: int) -> Iterator[tuple[int, ...]]:
        """The blocks that a rank's stripe meets."""
        for box in self.boxes(rank):
            yield from product(
                *([i for i, _ in cut(*dim)] for dim in zip(box, self.layout.offsets))
            )

    def _holders(self, block: tuple[int, ...], rank: int) -> list[int]:
        """The replicas of a block that a rank's stripe concerns: one is read, and all are written."""
        replicas: list[int] = self.layout.holders[block].tolist()
        if not self.collects:
            return replicas
        return [rank if rank in replicas else replicas[rank % len(replicas)]]

    def _serves(self, holder: int, rank: int) -> bool:
        block = self.layout.blocks.get(holder)
        return block is not None and holder in self._holders(block, rank)

    def _pieces(self, holder: int, rank: int) -> tuple[Piece, ...]:
        held = self.layout.box(holder)
        shared = (tuple(map(overlap, box, held)) for box in self.boxes(rank))
        return tuple(Piece(relative(box, held), box) for box in shared if all(box))


@dataclass(frozen=True)
class Reslab(Restripe):
    """The same for files that store boxes: in place of a stripe, a rank has one box or none."""

    stripes: tuple[Box | None, ...]  # type: ignore[assignment]

    def boxes(self, rank: int) -> list[Box]:
        box = self.stripes[rank]
        return [] if box is None else [box]
