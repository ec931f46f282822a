"""The native algorithm: each round is one call of MPI's Allgather(v), Alltoall(v), Bcast or Sendrecv."""

from collections.abc import Iterator, Sequence

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.chunks import Chunk, chunk
from mpishard.executor.algorithms.rounds import Limits, Round, chunk_size_for, room_in, rounds
from mpishard.executor.algorithms.stage import Stage, StagedRound
from mpishard.executor.communicator import Communicator
from mpishard.executor.transport.interface import Bytes, Transport
from mpishard.layout.box import Box
from mpishard.planner.parts import Part
from mpishard.planner.steps import Step


class Sendrecv(Algorithm):
    """For steps in which a rank has few peers: halos, permutations and irregular exchanges."""

    def __init__(
        self, step: Step, part: Part, communicator: Communicator, adds: bool = False
    ) -> None:
        super().__init__(step, part, communicator, adds)
        room = room_in(self.scratch_bytes, self.dtype.itemsize)
        self._part, self._limits = part, Limits(chunk_size_for(step), room, width=1)

    def rounds(self) -> Iterator[Round]:
        return rounds(self._part.sends, self._part.receives, self.dtype.itemsize, self._limits)

    def move(self, stage: Stage) -> None:
        transport, tag = self.communicator.transport, self.tag
        nobody = stage.scratch[:0], transport.nobody
        self.copy(stage.keeps)
        for outboxes, inboxes, packs, unpacks in stage.rounds:
            stage.buffers.pack(packs)
            stage.buffers.synchronize()
            data, receiver = outboxes[0] if outboxes else nobody
            into, sender = inboxes[0] if inboxes else nobody
            transport.sendrecv(data, receiver, into, sender, tag)
            self.unpack(unpacks, stage.buffers)
        stage.buffers.synchronize()


class GroupCall(Algorithm):
    """For collectives. Round k carries chunk k of every message, a rank's own part included."""

    in_place = False

    def __init__(
        self, step: Step, part: Part, communicator: Communicator, adds: bool = False
    ) -> None:
        super().__init__(step, part, communicator, adds)
        assert step.collective is not None
        self._collective = collective = step.collective
        self._members = communicator.members(collective.mesh, collective.axes) or []
        rank = communicator.rank
        outgoing = {m.peer: m.pieces for m in part.sends} | {rank: part.keeps}
        incoming = {m.peer: m.pieces for m in part.receives} | {rank: part.keeps}
        receivers = self._members if collective.name in ("alltoall", "reduce_scatter") else [rank]
        senders = [collective.root] if collective.name == "bcast" else self._members
        self._sources = [[piece.source for piece in outgoing.get(peer, ())] for peer in receivers]
        self._targets = [[piece.target for piece in incoming.get(peer, ())] for peer in senders]
        self._largest = collective.largest
        self._chunk_size = self.scratch_bytes // (2 * collective.group_size * step.dtype.itemsize)

    def rounds(self) -> Iterator[Round]:
        for first in range(0, self._largest if self._members else 0, self._chunk_size):
            elements = range(first, first + self._chunk_size)
            sends = self._end_to_end(self._sources, elements, 0)
            # A broadcast sends and receives in one buffer, which only the root has packed.
            start = 0 if self._collective.name == "bcast" else sends[-1].room.stop
            yield Round(sends, self._end_to_end(self._targets, elements, start))

    def move(self, stage: Stage) -> None:
        group = self.communicator.subgroup(self._collective.mesh, self._collective.axes)
        if group is None:
            return
        for current in stage.rounds:
            stage.buffers.pack(current.packs)
            stage.buffers.synchronize()
            self._call(group.transport, current, stage.scratch)
            self.unpack(current.unpacks, stage.buffers)
        stage.buffers.synchronize()

    def _call(self, group: Transport, current: StagedRound, scratch: Bytes) -> None:
        name, even = self._collective.name, self._collective.even
        sent = [data.size for data, _ in current.outboxes]
        received = [into.size for into, _ in current.inboxes]
        data, into = scratch[: sum(sent)], scratch[sum(sent) :][: sum(received)]
        if name == "alltoall":
            group.alltoall(data, into, None if even else (sent, received))
        elif name == "allgather":
            group.allgather(data, into, None if even else received)
        else:
            group.bcast(current.inboxes[0][0], self._members.index(self._collective.root))

    def _end_to_end(
        self, messages: Sequence[list[Box]], elements: range, offset: int
    ) -> list[Chunk]:
        chunks = []
        for member, boxes in enumerate(messages):
            chunks.append(chunk(member, boxes, elements, self.dtype.itemsize, offset))
            offset = chunks[-1].room.stop
        return chunks
