"""Steps among the members of one group, given by what each has for each other one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpishard.layout.box import size_of
from mpishard.layout.mesh import line
from mpishard.planner.parts import Message, Part, Piece
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Collective, bounded


@dataclass(frozen=True)
class Direct:
    """For collectives on plain blocks, which need not be parts of any one array."""

    op: str
    members: int
    dtype: np.dtype[Any]
    piece: Callable[[int, int], Piece | None]
    """`piece(sender, receiver)`; a rank asks only for those that concern it."""
    largest: int
    """The elements in the longest piece between any two members."""
    native: str | None = None
    """The MPI collective that has this pattern, if any."""
    even: bool = False
    root: int = 0

    @property
    def collective(self) -> Collective | None:
        if self.native is None:
            return None
        return Collective(self.native, line(self.members), (0,), self.largest, self.even, self.root)

    @property
    def scratch_bytes(self) -> int:
        least = max(CHUNKS_IN_FLIGHT, 2 * self.members) * self.dtype.itemsize
        return bounded(2 * least * self.largest, least if self.largest else 0, None)

    @property
    def signature(self) -> str:
        return f"{self.op} {self.dtype.str} {self.largest}"

    def part(self, rank: int) -> Part:
        def pieces(sender: int, receiver: int) -> tuple[Piece, ...]:
            piece = self.piece(sender, receiver)
            return (piece,) if piece and size_of(piece.source) else ()

        count, turns = self.members, range(1, self.members)
        sends = (Message(to := (rank + turn) % count, turn, pieces(rank, to)) for turn in turns)
        receives = (Message(by := (rank - turn) % count, turn, pieces(by, rank)) for turn in turns)
        return Part(
            pieces(rank, rank),
            tuple(message for message in sends if message.pieces),
            tuple(message for message in receives if message.pieces),
        )
