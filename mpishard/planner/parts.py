"""One rank's part in a step: all that the executor needs to know."""

from __future__ import annotations

from typing import NamedTuple

from mpishard.layout.box import Box, size_of


class Piece(NamedTuple):
    """A box of the sender's block, and where it lands in the receiver's."""

    source: Box
    target: Box

    def reversed(self) -> Piece:
        return Piece(self.target, self.source)


class Message(NamedTuple):
    """All that one rank has for another, in an order on which both agree."""

    peer: int
    turn: int
    """Messages go in the order of their turns. In each, a rank sends at most one and receives at
    most one, which keeps bounded rounds free of deadlock and spreads the load."""
    pieces: tuple[Piece, ...]

    @property
    def elements(self) -> int:
        elements = 0
        for piece in self.pieces:
            elements += size_of(piece.source)
        return elements

    def reversed(self) -> Message:
        return Message(self.peer, self.turn, tuple(piece.reversed() for piece in self.pieces))


class Part(NamedTuple):
    keeps: tuple[Piece, ...] = ()
    """What the rank copies from its own block."""
    sends: tuple[Message, ...] = ()
    receives: tuple[Message, ...] = ()
    echoes: tuple[Piece, ...] = ()
    """Ghost cells that repeat received ones; both boxes lie in the target."""

    def reversed(self) -> Part:
        """Every element takes the same way back."""
        return Part(
            tuple(piece.reversed() for piece in self.keeps),
            tuple(message.reversed() for message in self.receives),
            tuple(message.reversed() for message in self.sends),
            tuple(piece.reversed() for piece in self.echoes),
        )
