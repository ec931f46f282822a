"""Orders a rank's point-to-point parcels into rounds that fit the scratch.

All ranks take their parcels in one order: by strip, by the message's turn, and then by position in
the message. So the first unfinished parcel of the whole job is always posted at both of its ends,
however each rank groups its own into rounds, and no rank needs to know of any but its own.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from mpishard.executor.parcels import Parcel, parcel
from mpishard.layout.box import Box, size_of
from mpishard.planner.parts import Message
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Step

# A halo's faces on the last dimension take a few bytes from each row, and share their cache lines
# and pages with each other and with the ghost cells. So they go strip by strip, all faces of one
# strip before the next, and each line is fetched once.
_THIN_BYTES = 64
_STRIP_ROWS = 16_384


class Round(NamedTuple):
    sends: list[Parcel]
    receives: list[Parcel]


class Limits(NamedTuple):
    chunk: int
    """The cells in a parcel. Both ends of a message must use the same."""
    room: int
    """The bytes of scratch in a round. Rounds alternate between two such rooms."""
    width: int
    """The parcels that a round sends or receives."""
    strips: bool = False
    """Whether thin boxes go in strips, a round for each. Such rounds do not overlap."""


def chunk_for(step: Step) -> int:
    return max(1, step.scratch_bytes // CHUNKS_IN_FLIGHT // max(step.dtype.itemsize, 1))


def rounds(
    sends: Sequence[Message], receives: Sequence[Message], itemsize: int, limits: Limits
) -> Iterator[Round]:
    chunk, room, width, strips = limits
    outgoing = _slots(sends, 0, itemsize, strips)
    incoming = _slots(receives, 1, itemsize, strips)
    current, base, used, count, strip = Round([], []), 0, 0, 0, 0
    for slot in sorted(outgoing.keys() | incoming.keys()):
        (receiver, sources), (sender, targets) = (
            side.get(slot, (-1, [])) for side in (outgoing, incoming)
        )
        sent, received = range(sum(map(size_of, sources))), range(sum(map(size_of, targets)))
        for first in range(0, max(len(sent), len(received)), chunk):
            going, coming = sent[first : first + chunk], received[first : first + chunk]
            size = (len(going) + len(coming)) * itemsize
            if count == width or used + size > room or slot[0] != strip:
                yield current
                current, used, count, strip = Round([], []), 0, 0, slot[0]
                base = 0 if strips else room - base
            if going:
                current.sends.append(parcel(receiver, sources, going, itemsize, base + used))
                used += len(going) * itemsize
            if coming:
                current.receives.append(parcel(sender, targets, coming, itemsize, base + used))
                used += len(coming) * itemsize
            count += 1
    if count:
        yield current


def _slots(
    messages: Sequence[Message], end: int, itemsize: int, strips: bool
) -> dict[tuple[int, int], tuple[int, list[Box]]]:
    """For each strip and turn, the peer, and the boxes at one `end` of the pieces."""
    slots: dict[tuple[int, int], tuple[int, list[Box]]] = {}
    for peer, turn, pieces in messages:
        for piece in pieces:
            for strip, box in enumerate(_strips(piece[end], itemsize) if strips else [piece[end]]):
                slots.setdefault((strip, turn), (peer, []))[1].append(box)
    return slots


def _strips(box: Box, itemsize: int) -> list[Box]:
    if len(box) < 2 or len(box[-1]) * itemsize > _THIN_BYTES:
        return [box]
    height = max(1, _STRIP_ROWS // prod(map(len, box[1:-1])))
    return [(box[0][first : first + height], *box[1:]) for first in range(0, len(box[0]), height)]
