"""Ties a step's boxes to the memory of actual blocks, so that running it is only copies and calls."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.algorithms.chunks import Chunk, Copy
from mpishard.executor.algorithms.rounds import Round
from mpishard.executor.memory.buffers import Buffers, Elements, Pairs
from mpishard.executor.transport.interface import Bytes


class StagedRound(NamedTuple):
    outboxes: list[tuple[Bytes, int]]
    """The memory of each chunk that goes out, and its peer."""
    inboxes: list[tuple[Bytes, int]]
    packs: Pairs
    unpacks: list[Any]
    """What the algorithm's `unpack` is to do once all has arrived."""


class Stage:
    """The blocks and the scratch that a step runs on."""

    __slots__ = (
        "buffers",
        "dtype",
        "echoes",
        "extra",
        "keeps",
        "rounds",
        "scratch",
        "source",
        "target",
    )

    keeps: Pairs
    echoes: Pairs
    rounds: Iterable[StagedRound]
    extra: Any
    """What an algorithm of another shape has tied to these blocks."""

    def __init__(
        self,
        source: Elements,
        target: Elements,
        dtype: np.dtype[Any],
        buffers: Buffers,
        scratch: Bytes,
    ) -> None:
        self.source, self.target, self.dtype = source, target, dtype
        self.buffers, self.scratch = buffers, scratch

    def staged(self, current: Round, send_in_place: bool, receive_in_place: bool) -> StagedRound:
        """In place, a chunk that is contiguous in its block travels without being copied."""
        outboxes, packs = self.locate(current.sends, self.source, send_in_place)
        inboxes, unpacks = self.locate(current.receives, self.target, receive_in_place)
        return StagedRound(outboxes, inboxes, packs, [(wire, view) for view, wire in unpacks])

    def locate(
        self, chunks: Sequence[Chunk], block: Elements, in_place: bool
    ) -> tuple[list[tuple[Bytes, int]], Pairs]:
        memory: list[tuple[Bytes, int]] = []
        copies: list[Copy] = []
        for peer, room, parts, sole_box, elements in chunks:
            own = self.buffers.expose(block[sole_box]) if in_place and sole_box else None
            if own is None:
                memory.append((self.scratch[room], peer))
                copies += parts
            else:
                memory.append((own[elements], peer))
        return memory, [
            (block[box], self.buffers.wire(shape, self.dtype, self.scratch, offset))
            for box, shape, offset in copies
        ]
