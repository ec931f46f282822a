"""The one planner: these ranks have these boxes, those ranks want those."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.blocks import Layout
from mpishard.planner.boundary import Modes
from mpishard.planner.parts import Message, Part, Piece
from mpishard.planner.spans import Span, Spans

Block = tuple[int, ...]


class Traffic(NamedTuple):
    """What a route moves between ranks, in elements. The arrays have an entry for each of `ranks`."""

    ranks: NDArray[np.intp]
    received: NDArray[np.intp]
    messages: NDArray[np.intp]
    sent: int
    """By the busiest sender, if replicas share the work evenly."""
    largest: int
    """The longest message, counting a rank's own part as one."""


@dataclass(frozen=True)
class Route:
    """Gives each rank the elements that it needs and lacks, each once.

    With `modes`, the elements wanted are each block's ghost cells. All is kept per dimension, so a
    route grows with the sides of the mesh, and a rank's part with its number of peers.
    """

    source: Layout
    target: Layout
    modes: Modes | None = None
    windows: tuple[tuple[range, ...], ...] | None = None
    """Per dimension, what each target block wants in place of its own elements. They may overlap,
    and with `modes` they may reach beyond the array."""

    @cached_property
    def spans(self) -> list[Spans]:
        source, target, ndim = self.source, self.target, len(self.target.shape)
        halos = target.halo if self.modes else ((0, 0),) * ndim
        modes, windows = self.modes or (None,) * ndim, self.windows or (None,) * ndim
        return list(map(Spans, source.offsets, target.offsets, halos, modes, windows))

    def part(self, rank: int) -> Part:
        keeps: list[Piece] = []
        echoes: list[Piece] = []
        sends, receives = [], []
        if (wanted := self.target.blocks.get(rank)) is not None:
            for block in product(*(spans.into[i] for spans, i in zip(self.spans, wanted))):
                sender = self._sender(block, rank)
                if sender == rank:
                    keeps += self._keeps(block, wanted)
                else:
                    turn = self._turn(sender, rank)
                    receives.append(Message(sender, turn, self._pieces(block, wanted)))
                    echoes += self._echoes(block, wanted)
        if (held := self.source.blocks.get(rank)) is not None:
            _, group, _ = self._seats[rank]
            for block in product(*(spans.out_of[i] for spans, i in zip(self.spans, held))):
                sends += [
                    Message(receiver, self._turn(rank, receiver), self._pieces(held, block))
                    for receiver in self._receivers[block][group].tolist()
                    if receiver != rank and self._sender(held, receiver) == rank
                ]
        return Part(tuple(keeps), tuple(sends), tuple(receives), tuple(echoes))

    @cached_property
    def traffic(self) -> Traffic:
        source, target = self.source, self.target
        ranks = np.array(list(target.blocks))
        wanted = np.array(list(target.blocks.values()), np.intp).T
        absent = (-1,) * len(source.shape)
        held = np.array([source.blocks.get(rank, absent) for rank in target.blocks], np.intp).T
        needed, senders = np.ones_like(ranks), np.ones_like(ranks)
        own = np.array([rank in source.blocks for rank in target.blocks], np.intp)
        served = largest = 1
        for spans, have, want in zip(self.spans, held, wanted):
            origins, blocks, elements = spans.pairs
            count = len(spans.target) - 1
            needed *= np.bincount(blocks, elements, count).astype(np.intp)[want]
            senders *= np.bincount(blocks, minlength=count)[want]
            own *= spans.elements(have, want)
            served *= int(np.bincount(origins, elements, 1).max())
            largest *= int(elements.max(initial=0))
        received = needed - own
        sent = served * target.holders.shape[-1] // source.holders.shape[-1] - int(own.max())
        return Traffic(ranks, received, senders - (own > 0), max(sent, 0), largest)

    def elements_from(self, senders: NDArray[np.intp]) -> NDArray[np.intp]:
        """The elements that each of `traffic.ranks` gets from the corresponding one of `senders`."""
        holders, seats, held = self._holder_table
        row = np.searchsorted(holders, senders).clip(max=len(holders) - 1)
        number, group, replica = seats[row].T
        own_number, own_group, own_replica, wanted = self._receiver_table
        turn = own_replica + np.where(own_number < 0, 0, own_number - number)  # As in `_sender`.
        its_turn = replica == turn % len(self._senders[0][0])
        serves = (holders[row] == senders) & (group == own_group) & its_turn
        elements: NDArray[np.intp] = serves.astype(np.intp)
        for spans, have, want in zip(self.spans, held[row].T, wanted):
            elements *= spans.elements(have, want)
        return elements

    @cached_property
    def _holder_table(self) -> tuple[NDArray[np.intp], ...]:
        """The source's ranks in rising order, and their seats and blocks."""
        ranks = sorted(self._seats)
        tables = ([table[rank] for rank in ranks] for table in (self._seats, self.source.blocks))
        return np.array(ranks), *(np.array(each, np.intp) for each in tables)

    @cached_property
    def _receiver_table(self) -> tuple[NDArray[np.intp], ...]:
        """The three parts of each target rank's seat, and its block."""
        positions, blocks = self.target.mesh._positions, self.target.blocks
        seats = [self._seats.get(rank) or (-1, 0, positions[rank]) for rank in blocks]
        return *np.array(seats).T, np.array(list(blocks.values()), np.intp).T

    def _between(self, block: Block, wanted: Block) -> list[list[Span]]:
        return [spans.into[j][i] for spans, i, j in zip(self.spans, block, wanted)]

    def _pieces(self, block: Block, wanted: Block) -> tuple[Piece, ...]:
        homes = ([s for s in row if s.home == s.target] for row in self._between(block, wanted))
        return tuple(_piece(spans) for spans in product(*homes))

    def _keeps(self, block: Block, wanted: Block) -> Iterator[Piece]:
        for spans in product(*self._between(block, wanted)):
            # A halo leaves the owned elements in place.
            if self.modes is None or self.windows or _is_echo(spans):
                yield _piece(spans)

    def _echoes(self, block: Block, wanted: Block) -> Iterator[Piece]:
        for spans in filter(_is_echo, product(*self._between(block, wanted))):
            yield Piece(tuple(span.home for span in spans), tuple(span.target for span in spans))

    def _sender(self, block: Block, receiver: int) -> int:
        """Which of a block's replicas serves a rank: itself if it can, else each in its turn."""
        number = self._numbers[block]
        if receiver in self._seats:
            own_number, group, replica = self._seats[receiver]
            replica += own_number - number
        else:
            group, replica = 0, self.target.mesh._positions[receiver]
        replicas = self._senders[number][group]
        return replicas[replica % len(replicas)]

    def _turn(self, sender: int, receiver: int) -> int:
        # By position where possible, so that all replicas of a group work in the same order.
        if self.source.mesh == self.target.mesh:
            positions = self.source.mesh._positions
            return (positions[receiver] - positions[sender]) % len(positions)
        return (receiver - sender) % self.rank_count

    @cached_property
    def rank_count(self) -> int:
        return 1 + max(*self.source.blocks, *self.target.blocks)

    @cached_property
    def _numbers(self) -> dict[Block, int]:
        return {block: n for n, block in enumerate(dict.fromkeys(self.source.blocks.values()))}

    @cached_property
    def _senders(self) -> list[list[list[int]]]:
        """Ranks by source block's number, position along the idle axes, and replica."""
        split = [axis for axes in self.source.axes for axis in axes]
        senders: list[list[list[int]]] = self.source.grouped(
            split, idle_axes(self.source, self.target)
        ).tolist()
        return senders

    @cached_property
    def _seats(self) -> dict[int, tuple[int, int, int]]:
        """Where each rank stands in `_senders`."""
        return {
            rank: (number, group, replica)
            for number, groups in enumerate(self._senders)
            for group, replicas in enumerate(groups)
            for replica, rank in enumerate(replicas)
        }

    @cached_property
    def _receivers(self) -> NDArray[np.intp]:
        """Ranks by target block, position along the idle axes, and replica."""
        return self.target.grouped(*self.target.axes, idle_axes(self.source, self.target))


def idle_axes(source: Layout, target: Layout) -> list[int]:
    """The mesh axes that neither layout uses. Nothing travels along them."""
    if source.mesh != target.mesh:
        return []
    return [axis for axis in source.spare_axes if axis in target.spare_axes]


def _piece(spans: tuple[Span, ...]) -> Piece:
    return Piece(tuple(span.elements for span in spans), tuple(span.target for span in spans))


def _is_echo(spans: tuple[Span, ...]) -> bool:
    return any(span.home != span.target for span in spans)
