"""Cuts messages into parcels of bounded size, and packs and unpacks them. Both lowerings do so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.buffers import Array, Buffers, Cells
from mpishard.executor.transport import Bytes
from mpishard.layout.box import Box, Index, Shape, index_of, shape_of, size_of, stretch

# The faces at the two ends of the last dimension share cache lines. Thin boxes are therefore copied
# in strips, all boxes' first strips before their second, so that each line is fetched once.
_THIN_BYTES = 64
_STRIP_ROWS = 4096


class Copy(NamedTuple):
    """A box of a block, and its place in the scratch."""

    first_row: int
    box: Index
    shape: Shape
    offset: int


class Parcel(NamedTuple):
    """A stretch of a message, and its place in the scratch."""

    peer: int
    room: slice
    copies: tuple[Copy, ...]
    sole_box: Index | None
    """The message's box if it has just one. Where that is contiguous, nothing needs copying."""
    stretch: slice
    """The parcel's bytes within the message."""

    @property
    def size(self) -> int:
        size: int = self.room.stop - self.room.start
        return size


def parcel(peer: int, boxes: Sequence[Box], cells: range, itemsize: int, offset: int) -> Parcel:
    """These cells of the message that is `boxes` laid end to end, put at `offset` in the scratch."""
    copies = []
    start, stop, end = cells.start, cells.stop, offset
    for box in boxes:
        size = size_of(box)
        for part in stretch(box, max(start, 0), min(stop, size)):
            for strip in _strips(part, itemsize):
                copies.append(
                    Copy(strip[0].start if strip else 0, index_of(strip), shape_of(strip), end)
                )
                end += size_of(strip) * itemsize
        start, stop = start - size, stop - size
    first = cells.start * itemsize
    sole_box = index_of(boxes[0]) if len(boxes) == 1 else None
    return Parcel(
        peer, slice(offset, end), tuple(copies), sole_box, slice(first, first + end - offset)
    )


def _strips(box: Box, itemsize: int) -> Iterator[Box]:
    if len(box) < 2 or len(box[-1]) * itemsize > _THIN_BYTES:
        yield box
        return
    height = max(1, _STRIP_ROWS // prod(map(len, box[1:-1])))
    for first in range(0, len(box[0]), height):
        yield (box[0][first : first + height], *box[1:])


class Stage:
    """The blocks and the scratch of one run of a step."""

    __slots__ = ("adds", "buffers", "dtype", "scratch", "source", "target")

    def __init__(
        self,
        source: Cells,
        target: Cells,
        dtype: np.dtype[Any],
        buffers: Buffers,
        scratch: Bytes,
        adds: bool,
    ) -> None:
        self.source, self.target, self.dtype = source, target, dtype
        self.buffers, self.scratch, self.adds = buffers, scratch, adds

    def locate(
        self, parcels: Sequence[Parcel], block: Cells, in_place: bool
    ) -> tuple[list[Bytes], list[Copy]]:
        """Each parcel's memory, in the block itself where it can be, and the copies for the rest."""
        memory: list[Bytes] = []
        copies: list[Copy] = []
        for _, room, parts, sole_box, cells in parcels:
            own = self.buffers.expose(block[sole_box]) if in_place and sole_box else None
            if own is None:
                memory.append(self.scratch[room])
                copies += parts
            else:
                memory.append(own[cells])
        if len(copies) > 1:
            copies.sort(key=attrgetter("first_row"))
        return memory, copies

    def pack(self, copies: Sequence[Copy]) -> None:
        for _, box, shape, offset in copies:
            self.buffers.pack(self.source[box], np.ndarray(shape, self.dtype, self.scratch, offset))

    def unpack(self, copies: Sequence[Copy]) -> None:
        for _, box, shape, offset in copies:
            wire: Array = np.ndarray(shape, self.dtype, self.scratch, offset)
            if self.adds:
                add_into(self.target[box], self.buffers.adopt(wire))
            else:
                self.buffers.unpack(wire, self.target[box])


def add_into(view: Array, terms: Array) -> None:
    """The adjoint of `terms[...] = view`: what a copy would broadcast, this sums."""
    if terms.shape != view.shape:
        axes = tuple(axis for axis, length in enumerate(view.shape) if length == 1)
        terms = terms.sum(axes, keepdims=True).astype(view.dtype)
    view += terms
