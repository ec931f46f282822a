"""Orders a rank's point-to-point chunks into rounds that fit the scratch.

All ranks take their chunks in one order, given by the strip, the message's turn, and the position in
the message. So the first unfinished chunk of the whole job is always posted at both of its ends,
however each rank groups its own into rounds, and no rank needs to know of any but its own.
"""

from collections.abc import Iterable, Iterator, Sequence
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
    slots: dict[tuple[int, int], list[_End]] = {}
    for side, messages in enumerate((sends, receives)):
        for peer, turn, pieces in messages:
            for strip, boxes in _by_strip([piece[side] for piece in pieces], itemsize, strips):
                end = _End(peer, boxes, range(sum(map(size_of, boxes))))
                slots.setdefault((strip, turn), [_NOBODY, _NOBODY])[side] = end
    ends = [
        (strip, pair, range(0, max(len(pair[0].elements), len(pair[1].elements)), chunk_size))
        for (strip, _), pair in sorted(slots.items())
    ]
    order = ((strip, pair, first) for strip, pair, firsts in ends for first in firsts)
    if chunks_first:
        longest = max((firsts for _, _, firsts in ends), key=len, default=range(0))
        order = ((s, pair, first) for first in longest for s, pair, own in ends if first in own)

    current, base, used, count, strip = Round([], []), 0, 0, 0, 0
    for its_strip, (out, into), first in order:
        span = slice(first, first + chunk_size)
        going, coming = out.elements[span], into.elements[span]
        if (
            count == width
            or used + (len(going) + len(coming)) * itemsize > room
            or its_strip != strip
        ):
            yield current
            current, used, count, strip = Round([], []), 0, 0, its_strip
            base = 0 if strips else room - base
        if going:
            current.sends.append(chunk(out.peer, out.boxes, going, itemsize, base + used))
            used += len(going) * itemsize
        if coming:
            current.receives.append(chunk(into.peer, into.boxes, coming, itemsize, base + used))
            used += len(coming) * itemsize
        count += 1
    if count:
        yield current


def _by_strip(boxes: list[Box], itemsize: int, strips: bool) -> Iterable[tuple[int, list[Box]]]:
    if not strips:
        return [(0, boxes)] if boxes else []
    found: dict[int, list[Box]] = {}
    for box in boxes:
        for strip, part in enumerate(_strips(box, itemsize)):
            found.setdefault(strip, []).append(part)
    return found.items()


def _strips(box: Box, itemsize: int) -> list[Box]:
    if len(box) < 2 or len(box[-1]) * itemsize > _THIN_BYTES:
        return [box]
    height = max(1, _STRIP_ROWS // prod(map(len, box[1:-1])))
    return [(box[0][first : first + height], *box[1:]) for first in range(0, len(box[0]), height)]
