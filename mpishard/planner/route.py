"""The one planner: these ranks have these boxes, those ranks want those."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.blocks import Layout
from mpishard.layout.lazy import lazy
from mpishard.planner.boundary import Modes
from mpishard.planner.parts import Message, Part, Piece
from mpishard.planner.seating import Block, seating_of
from mpishard.planner.spans import Span, Spans


class Traffic(NamedTuple):
    """What a route moves between ranks, in elements. The lists have an entry for each of `ranks`."""

    ranks: list[int]
    received: list[int]
    messages: list[int]
    sent: int
    """By the busiest sender, if replicas share the work evenly."""
    largest: int
    """The longest message, counting a rank's own part as one."""


@dataclass(unsafe_hash=True)  # As a layout, never changed.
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

    @lazy
    def spans(self) -> list[Spans]:
        source, target, ndim = self.source, self.target, len(self.target.shape)
        halos = target.halo if self.modes else ((0, 0),) * ndim
        modes, windows = self.modes or (None,) * ndim, self.windows or (None,) * ndim
        return list(map(Spans, source.offsets, target.offsets, halos, modes, windows))

    def part(self, rank: int) -> Part:
        keeps: list[Piece] = []
        echoes: list[Piece] = []
        sends, receives = [], []
        seating = seating_of(self.source.grid, self.target.grid)
        if (wanted := self.target.blocks.get(rank)) is not None:
            for block in product(*[spans.amounts[i] for spans, i in zip(self.spans, wanted)]):
                sender = seating.sender(block, rank)
                if sender == rank:
                    keeps += self._keeps(block, wanted)
                else:
                    turn = seating.turn(sender, rank)
                    receives.append(Message(sender, turn, self._pieces(block, wanted)))
                    echoes += self._echoes(block, wanted) if self.modes else ()
        if (held := self.source.blocks.get(rank)) is not None:
            for block in product(*[spans.out_of[i] for spans, i in zip(self.spans, held)]):
                for receiver in seating.receivers(rank, block):
                    turn = seating.turn(rank, receiver)
                    sends.append(Message(receiver, turn, self._pieces(held, block)))
        return Part(tuple(keeps), tuple(sends), tuple(receives), tuple(echoes))

    @lazy
    def traffic(self) -> Traffic:
        source, target = self.source, self.target
        served = largest = 1
        tables = []
        for spans in self.spans:
            given, totals, longest = [0] * len(spans.source), [], 0
            for needs in spans.amounts:
                total = 0
                for origin, elements in needs.items():
                    given[origin] += elements
                    total += elements
                    longest = elements if elements > longest else longest
                totals.append(total)
            served, largest = served * max(given), largest * longest
            tables.append((spans.amounts, totals))
        received, messages, most_kept, absent = [], [], 0, (-1,) * len(tables)
        for rank, wanted in target.blocks.items():
            held = source.blocks.get(rank)
            needed, senders, own = 1, 1, int(held is not None)
            for (amounts, totals), have, want in zip(tables, held or absent, wanted):
                needed *= totals[want]
                senders *= len(amounts[want])
                own *= amounts[want].get(have, 0)
            received.append(needed - own)
            messages.append(senders - (own > 0))
            most_kept = own if own > most_kept else most_kept
        sent = served * target.holders.shape[-1] // source.holders.shape[-1] - most_kept
        return Traffic(list(target.blocks), received, messages, max(sent, 0), largest)

    @property
    def moves(self) -> bool:
        """Whether any rank receives anything."""
        return any(self.traffic.received)

    @property
    def rank_count(self) -> int:
        return seating_of(self.source.grid, self.target.grid).rank_count

    def elements_from(self, senders: NDArray[np.intp]) -> NDArray[np.intp]:
        """The elements that each of `traffic.ranks` gets from the corresponding one of `senders`."""
        elements, held, wanted = seating_of(self.source.grid, self.target.grid).served_by(senders)
        for spans, have, want in zip(self.spans, held, wanted):
            elements *= spans.elements(have, want)
        return elements

    def _between(self, block: Block, wanted: Block) -> list[list[Span]]:
        return [spans.into(j)[i] for spans, i, j in zip(self.spans, block, wanted)]

    def _pieces(self, block: Block, wanted: Block) -> tuple[Piece, ...]:
        rows = self._between(block, wanted)
        if self.modes:
            rows = [[span for span in row if span.home == span.target] for row in rows]
        return tuple(map(_piece, product(*rows)))

    def _keeps(self, block: Block, wanted: Block) -> Iterator[Piece]:
        for spans in product(*self._between(block, wanted)):
            # A halo leaves the owned elements in place.
            if self.modes is None or self.windows or _is_echo(spans):
                yield _piece(spans)

    def _echoes(self, block: Block, wanted: Block) -> Iterator[Piece]:
        for spans in filter(_is_echo, product(*self._between(block, wanted))):
            yield Piece(tuple(span.home for span in spans), tuple(span.target for span in spans))


def _piece(spans: tuple[Span, ...]) -> Piece:
    elements, _, targets = zip(*spans) if spans else ((), (), ())
    return Piece(elements, targets)


def _is_echo(spans: tuple[Span, ...]) -> bool:
    return any(span.home != span.target for span in spans)
