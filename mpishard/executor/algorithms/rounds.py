"""Orders a rank's point-to-point chunks into rounds that fit the scratch.

All ranks take their chunks in one order, given by the strip, the message's turn, and the position in
the message. So the first unfinished chunk of the whole job is always posted at both of its ends,
however each rank groups its own into rounds, and no rank needs to know of any but its own.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from mpishard.executor.algorithms.chunks import Chunk, chunk
from mpishard.layout.box import Box, size_of
from mpishard.planner.parts import Message
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Step

# A halo's faces on the last dimension take a few bytes from each row, and share their cache lines
# and pages with each other and with the ghost cells. So they go strip by strip, all faces of one
# strip before the next, and each line is fetched once.
_THIN_BYTES = 64
_STRIP_ROWS = 16_384


class Round(NamedTuple):
    sends: list[Chunk]
    receives: list[Chunk]


class Limits(NamedTuple):
    chunk_size: int
    """The elements in a chunk. Both ends of a message must use the same."""
    room: int
    """The bytes of scratch in a round. Rounds alternate between two such rooms."""
    width: int
    """The chunks that a round sends or receives."""
    strips: bool = False
    """Whether thin boxes go in strips, a round for each. Such rounds do not overlap."""
    chunks_first: bool = False
    """Whether every message's first chunk goes before any message's second."""


class _End(NamedTuple):
    """This rank's end of a message, or of one strip of it."""

    peer: int
    boxes: list[Box]
    elements: range


_NOBODY = _End(-1, [], range(0))


def chunk_size_for(step: Step) -> int:
    return max(1, step.scratch_bytes // CHUNKS_IN_FLIGHT // max(step.dtype.itemsize, 1))


def room_in(scratch_bytes: int, itemsize: int) -> int:
    """Half of the scratch, in whole elements: a GPU cannot read an element that is not aligned."""
    return scratch_bytes // 2 - scratch_bytes // 2 % max(itemsize, 1)


def rounds(
    sends: Sequence[Message], receives: Sequence[Message], itemsize: int, limits: Limits
) -> Iterator[Round]:
    chunk_size, room, width, strips, chunks_first = limits
    outgoing, incoming = _slots(sends, 0, itemsize, strips), _slots(receives, 1, itemsize, strips)
    slots = sorted(outgoing.keys() | incoming.keys())
    ends = [(outgoing.get(slot, _NOBODY), incoming.get(slot, _NOBODY)) for slot in slots]
    firsts = [
        range(0, max(len(out.elements), len(into.elements)), chunk_size) for out, into in ends
    ]
    order = ((i, first) for i, each in enumerate(firsts) for first in each)
    if chunks_first:
        longest = max(firsts, key=len, default=range(0))
        order = ((i, first) for first in longest for i, each in enumerate(firsts) if first in each)

    current, base, used, count, strip = Round([], []), 0, 0, 0, 0
    for i, first in order:
        going, coming = (end.elements[first : first + chunk_size] for end in ends[i])
        if (
            count == width
            or used + (len(going) + len(coming)) * itemsize > room
            or slots[i][0] != strip
        ):
            yield current
            current, used, count, strip = Round([], []), 0, 0, slots[i][0]
            base = 0 if strips else room - base
        for chunks, end, elements in zip(current, ends[i], (going, coming)):
            if elements:
                chunks.append(chunk(end.peer, end.boxes, elements, itemsize, base + used))
                used += len(elements) * itemsize
        count += 1
    if count:
        yield current


def _slots(
    messages: Sequence[Message], side: int, itemsize: int, strips: bool
) -> dict[tuple[int, int], _End]:
    """One `side` of the messages' pieces, by strip and turn."""
    boxes: dict[tuple[int, int, int], list[Box]] = {}
    for peer, turn, pieces in messages:
        for piece in pieces:
            for strip, box in enumerate(
                _strips(piece[side], itemsize) if strips else [piece[side]]
            ):
                boxes.setdefault((strip, turn, peer), []).append(box)
    return {
        (strip, turn): _End(peer, each, range(sum(map(size_of, each))))
        for (strip, turn, peer), each in boxes.items()
    }


def _strips(box: Box, itemsize: int) -> list[Box]:
    if len(box) < 2 or len(box[-1]) * itemsize > _THIN_BYTES:
        return [box]
    height = max(1, _STRIP_ROWS // prod(map(len, box[1:-1])))
    return [(box[0][first : first + height], *box[1:]) for first in range(0, len(box[0]), height)]
