"""The halos of several blocks in one message for each peer, posted whole so that work can go on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.executor.transport.interface import LARGEST_MESSAGE, Bytes, Request, tag_for
from mpishard.layout.box import Box, Index, Shape, index_of, shape_of, size_of
from mpishard.planner.steps import Move

_ALIGNMENT = 32


class Patch(NamedTuple):
    move: int
    box: Box
    """In the block that it is sent from, or in the window that it is received for."""
    key: Index
    shape: Shape
    dtype: np.dtype[Any]
    offset: int


class JointHalos:
    op = "update_halo"

    def __init__(self, moves: Sequence[Move], communicator: Communicator, buffers: Buffers) -> None:
        self.communicator, self._buffers, self._size = communicator, buffers, 0
        self._tag = tag_for(" ".join(each.signature for each in moves))
        parts = [each.part(communicator.rank) for each in moves]
        self._sent, self._outboxes = self._laid_out(moves, [each.sends for each in parts], 0)
        self.patches, self._inboxes = self._laid_out(moves, [each.receives for each in parts], 1)
        self.bytes_received = sum(size_of(x.box) * x.dtype.itemsize for x in self.patches)
        communicator.make_room_for(len(self._inboxes) + len(self._outboxes))

    def start(self, blocks: Sequence[Array]) -> tuple[list[Request], Bytes]:
        """The blocks may be written as soon as this returns."""
        buffers, transport = self._buffers, self.communicator.transport
        scratch = buffers.allocate(self._size)
        buffers.pack([(blocks[x.move][x.key], self._wire(x, scratch)) for x in self._sent])
        buffers.synchronize()
        requests = [transport.irecv(scratch[room], peer, self._tag) for peer, room in self._inboxes]
        requests += [
            transport.isend(scratch[room], peer, self._tag) for peer, room in self._outboxes
        ]
        return requests, scratch

    def finish(self, started: tuple[list[Request], Bytes]) -> list[Array]:
        """The elements of each of `patches`."""
        requests, scratch = started
        self.communicator.transport.wait(requests)
        found = [self._buffers.fetch(self._wire(each, scratch)) for each in self.patches]
        self._buffers.synchronize()
        return found

    def _wire(self, patch: Patch, scratch: Bytes) -> Array:
        return self._buffers.wire(patch.shape, patch.dtype, scratch, patch.offset)

    def _laid_out(
        self, moves: Sequence[Move], messages: Sequence[Any], side: int
    ) -> tuple[list[Patch], list[tuple[int, slice]]]:
        boxes: dict[int, list[tuple[int, Box]]] = {}
        for number, own in enumerate(messages):
            for peer, _, pieces in own:
                boxes.setdefault(peer, []).extend((number, piece[side]) for piece in pieces)
        patches, rooms = [], []
        for peer, own in boxes.items():
            start = self._size
            for number, box in own:
                dtype = moves[number].dtype
                patches.append(Patch(number, box, index_of(box), shape_of(box), dtype, self._size))
                self._size += -(-size_of(box) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
            for at in range(start, self._size, LARGEST_MESSAGE):
                rooms.append((peer, slice(at, min(at + LARGEST_MESSAGE, self._size))))
        return patches, rooms
