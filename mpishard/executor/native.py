"""The native lowering: each round is one call to MPI's Allgather(v), Alltoall(v), Bcast or Sendrecv."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mpishard.executor.communicator import Communicator
from mpishard.executor.lowering import Lowering, Repeatable
from mpishard.executor.parcels import Parcel, Stage, parcel
from mpishard.executor.rounds import Limits, Round, rounds
from mpishard.executor.transport import Bytes, Transport
from mpishard.layout.box import Box
from mpishard.planner.parts import Part
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Step


class Sendrecv(Lowering):
    """For steps in which a rank has few peers: halos, permutations and irregular exchanges."""

    def __init__(self, step: Step, part: Part, communicator: Communicator, adds: bool) -> None:
        super().__init__(step, part, communicator, adds)
        size = step.dtype.itemsize
        chunk = max(1, self.scratch_bytes // CHUNKS_IN_FLIGHT // max(size, 1))
        limits = Limits(chunk, self.scratch_bytes // 2, width=1)
        self._rounds = Repeatable(lambda: rounds(part.sends, part.receives, size, limits))

    def move(self, stage: Stage) -> None:
        nothing = stage.scratch[:0]
        self.keep(stage)
        for sends, receives in self._rounds:
            outboxes, packs = stage.locate(sends, stage.source, in_place=True)
            inboxes, unpacks = stage.locate(receives, stage.target, in_place=not self.adds)
            stage.pack(packs)
            data, receiver = (outboxes[0], sends[0].peer) if sends else (nothing, None)
            into, sender = (inboxes[0], receives[0].peer) if receives else (nothing, None)
            self.communicator.transport.sendrecv(data, receiver, into, sender, self.tag)
            stage.unpack(unpacks)


class GroupCall(Lowering):
    """For collectives. Round k carries chunk k of every message, a rank's own part included."""

    def __init__(self, step: Step, part: Part, communicator: Communicator, adds: bool) -> None:
        super().__init__(step, part, communicator, adds)
        assert step.collective is not None
        self._collective = collective = step.collective
        self._members = communicator.members(collective.mesh, collective.axes) or []
        rank = communicator.rank
        outgoing = {m.peer: m.pieces for m in part.sends} | {rank: part.keeps}
        incoming = {m.peer: m.pieces for m in part.receives} | {rank: part.keeps}
        receivers = self._members if collective.name == "alltoall" else [rank]
        senders = [collective.root] if collective.name == "bcast" else self._members
        self._sources = [[piece.source for piece in outgoing.get(peer, ())] for peer in receivers]
        self._targets = [[piece.target for piece in incoming.get(peer, ())] for peer in senders]
        self._chunk = self.scratch_bytes // (2 * collective.group_size * step.dtype.itemsize)
        self._rounds = Repeatable(self._make_rounds)

    def move(self, stage: Stage) -> None:
        group = self.communicator.subgroup(self._collective.mesh, self._collective.axes)
        if group is None:
            return
        for current in self._rounds:
            stage.pack([copy for each in current.sends for copy in each.copies])
            self._call(group, current, stage.scratch)
            stage.unpack([copy for each in current.receives for copy in each.copies])

    def _call(self, group: Transport, current: Round, scratch: Bytes) -> None:
        name, even = self._collective.name, self._collective.even
        data, into = (scratch[side[0].room.start : side[-1].room.stop] for side in current)
        sent, received = ([each.size for each in side] for side in current)
        if name == "alltoall":
            group.alltoall(data, into, None if even else (sent, received))
        elif name == "allgather":
            group.allgather(data, into, None if even else received)
        else:
            into[: data.size] = data  # Only the root has packed anything.
            group.bcast(into, self._members.index(self._collective.root))

    def _make_rounds(self) -> Iterator[Round]:
        for first in range(0, self._collective.largest if self._members else 0, self._chunk):
            cells = range(first, first + self._chunk)
            sends = self._end_to_end(self._sources, cells, 0)
            yield Round(sends, self._end_to_end(self._targets, cells, sends[-1].room.stop))

    def _end_to_end(self, messages: Sequence[list[Box]], cells: range, offset: int) -> list[Parcel]:
        parcels = []
        for member, boxes in enumerate(messages):
            parcels.append(parcel(member, boxes, cells, self.dtype.itemsize, offset))
            offset = parcels[-1].room.stop
        return parcels
