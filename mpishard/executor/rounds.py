"""Orders a rank's point-to-point parcels into rounds that fit the scratch.

All ranks take their parcels in one order: by the message's turn, then by position in the message.
So the first unfinished parcel of the whole job is always posted at both of its ends, however each
rank groups its own into rounds, and no rank needs to know of any but its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpishard.executor.parcels import Parcel, parcel
from mpishard.planner.parts import Message
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Step

_NOTHING = Message(peer=-1, turn=-1, pieces=())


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


def chunk_for(step: Step) -> int:
    return max(1, step.scratch_bytes // CHUNKS_IN_FLIGHT // max(step.dtype.itemsize, 1))


def rounds(
    sends: Sequence[Message], receives: Sequence[Message], itemsize: int, limits: Limits
) -> Iterator[Round]:
    chunk, room, width = limits
    outgoing = {message.turn: message for message in sends}
    incoming = {message.turn: message for message in receives}
    current, base, used, count = Round([], []), 0, 0, 0
    for turn in sorted(outgoing.keys() | incoming.keys()):
        send, receive = outgoing.get(turn, _NOTHING), incoming.get(turn, _NOTHING)
        sent, received = range(send.cells), range(receive.cells)
        sources = [piece.source for piece in send.pieces]
        targets = [piece.target for piece in receive.pieces]
        for first in range(0, max(len(sent), len(received)), chunk):
            going, coming = sent[first : first + chunk], received[first : first + chunk]
            if count == width or used + (len(going) + len(coming)) * itemsize > room:
                yield current
                current, base, used, count = Round([], []), room - base, 0, 0
            if going:
                current.sends.append(parcel(send.peer, sources, going, itemsize, base + used))
                used += len(going) * itemsize
            if coming:
                current.receives.append(
                    parcel(receive.peer, targets, coming, itemsize, base + used)
                )
                used += len(coming) * itemsize
            count += 1
    if count:
        yield current
