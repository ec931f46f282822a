"""The pipelined lowering: cache-sized parcels, point to point, packed while others travel."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from mpishard.executor import single_copy
from mpishard.executor.communicator import Communicator
from mpishard.executor.lowering import Lowering, Repeatable
from mpishard.executor.parcels import Copy, Stage
from mpishard.executor.rounds import Limits, Round, rounds
from mpishard.executor.transport import Request
from mpishard.planner.parts import Message, Part
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Step

Flight: TypeAlias = tuple[list[Request], list[Copy]]
"""A posted round: what to wait for, and what to unpack then."""

_WIDTH = 32  # All 26 neighbours of a block at once, but never thousands of messages.
_LARGEST_PARCEL = 1 << 30  # Some MPIs take no count of 2^31 or more.


class _PointToPoint(Lowering):
    def post(self, current: Round, stage: Stage, in_place: bool) -> Flight:
        transport, tag = self.communicator.transport, self.tag
        sends, receives = current
        # Receives go first, so that eager sends do not pile up in the library.
        inboxes, unpacks = stage.locate(receives, stage.target, in_place and not self.adds)
        requests = [transport.irecv(into, each.peer, tag) for into, each in zip(inboxes, receives)]
        outboxes, packs = stage.locate(sends, stage.source, in_place)
        stage.pack(packs)
        requests += [transport.isend(data, each.peer, tag) for data, each in zip(outboxes, sends)]
        return requests, unpacks

    def land(self, flight: Flight, stage: Stage) -> None:
        requests, unpacks = flight
        self.communicator.transport.wait(requests)
        stage.unpack(unpacks)


class Pipelined(_PointToPoint):
    def __init__(self, step: Step, part: Part, communicator: Communicator, adds: bool) -> None:
        super().__init__(step, part, communicator, adds)
        size = step.dtype.itemsize
        neighbours = {} if adds else communicator.neighbours
        self._near_sends, self._far_sends = _near_and_far(part.sends, size, neighbours)
        self._near_receives, self._far_receives = _near_and_far(part.receives, size, neighbours)
        at_once = sum(message.cells for message in part.sends + part.receives) * size
        chunk = max(1, self.scratch_bytes // CHUNKS_IN_FLIGHT // max(size, 1))
        self._limits = Limits(chunk, self.scratch_bytes // 2, _WIDTH)
        if at_once <= self.scratch_bytes and max(len(part.sends), len(part.receives)) <= _WIDTH:
            self.scratch_bytes = at_once
            self._limits = Limits(chunk, at_once, sys.maxsize)
        self._rounds = Repeatable(lambda: self._with([], []))

    def move(self, stage: Stage) -> None:
        todo: Iterable[Round] = self._rounds
        kept = bool(self._near_sends or self._near_receives)
        if kept:
            sends, receives = single_copy.transfer(
                self._near_sends,
                self._near_receives,
                stage,
                self.communicator.transport,
                self.communicator.neighbours,
                self.tag,
                meanwhile=self.keep,
            )
            if sends or receives:
                todo = self._with(sends, receives)
        previous = None
        for current in todo:
            flight = self.post(current, stage, in_place=True)
            if previous:
                self.land(previous, stage)
            elif not kept:
                self.keep(stage)
            previous = flight
        if previous:
            self.land(previous, stage)
        elif not kept:
            self.keep(stage)

    def _with(self, sends: list[Message], receives: list[Message]) -> Iterator[Round]:
        sends, receives = self._far_sends + sends, self._far_receives + receives
        return rounds(sends, receives, self.dtype.itemsize, self._limits)


class Posted(_PointToPoint):
    """A step that is posted whole at its start, so that its end depends on no other rank's calls."""

    def __init__(self, step: Step, part: Part, communicator: Communicator, adds: bool) -> None:
        super().__init__(step, part, communicator, adds)
        size = step.dtype.itemsize
        self.scratch_bytes = sum(message.cells for message in part.sends + part.receives) * size
        limits = Limits(max(1, _LARGEST_PARCEL // max(size, 1)), self.scratch_bytes, sys.maxsize)
        self._round = next(rounds(part.sends, part.receives, size, limits), Round([], []))

    def start(self, stage: Stage) -> Flight:
        # Never in place: the user may write the block, and read its ghost cells, meanwhile.
        flight = self.post(self._round, stage, in_place=False)
        self.keep(stage)
        return flight


def _near_and_far(
    messages: Sequence[Message], itemsize: int, neighbours: Mapping[int, int]
) -> tuple[list[Message], list[Message]]:
    near: list[Message] = []
    far: list[Message] = []
    for message in sorted(messages, key=lambda message: message.turn):
        (near if single_copy.is_candidate(message, itemsize, neighbours) else far).append(message)
    return near, far
