"""Cuts messages into chunks of bounded size, each a few boxes of a block."""

from collections.abc import Sequence
from typing import NamedTuple

from mpishard.layout.box import Box, Index, Shape, index_of, shape_of, size_of, stretch


class Copy(NamedTuple):
    """A box of a block, and its place in the scratch."""

    box: Index
    shape: Shape
    offset: int


class Chunk(NamedTuple):
    """A stretch of a message, and its place in the scratch."""

    peer: int
    room: slice
    copies: tuple[Copy, ...]
    sole_box: Index | None
    """The message's box if it has just one. Where that is contiguous, nothing needs copying."""
    stretch: slice
    """The chunk's bytes within the message."""

    @property
    def size(self) -> int:
        size: int = self.room.stop - self.room.start
        return size


def chunk(peer: int, boxes: Sequence[Box], elements: range, itemsize: int, offset: int) -> Chunk:
    """These elements of the message that is `boxes` laid end to end, put at `offset` in the scratch."""
    copies = []
    start, stop, end = elements.start, elements.stop, offset
    for box in boxes:
        size = size_of(box)
        entire = start <= 0 < size <= stop
        for part in (box,) if entire else stretch(box, max(start, 0), min(stop, size)):
            copies.append(Copy(index_of(part), shape_of(part), end))
            end += size_of(part) * itemsize
        start, stop = start - size, stop - size
    first = elements.start * itemsize
    sole_box = index_of(boxes[0]) if len(boxes) == 1 else None
    return Chunk(
        peer, slice(offset, end), tuple(copies), sole_box, slice(first, first + end - offset)
    )
