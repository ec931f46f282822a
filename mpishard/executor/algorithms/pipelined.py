"""The pipelined algorithm: cache-sized chunks, point to point, packed while others travel."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from mpishard.executor.algorithms import single_copy
from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.rounds import Limits, Round, chunk_size_for, room_in, rounds
from mpishard.executor.algorithms.stage import Stage, StagedRound
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Buffers, Pairs
from mpishard.executor.transport.interface import LARGEST_MESSAGE, Request
from mpishard.planner.parts import Message, Part
from mpishard.planner.steps import Step

_WIDTH = 32  # All 26 neighbours of a block at once, but never thousands of messages.
_TURN = attrgetter("turn")


class _PointToPoint(Algorithm):
    def post(self, current: StagedRound, buffers: Buffers) -> list[Request]:
        """Start a round that has been packed."""
        transport, tag, requests = self.communicator.transport, self.tag, []
        buffers.synchronize()
        # Receives go first, so that eager sends do not pile up in the library.
        for into, peer in current.inboxes:
            requests.append(transport.irecv(into, peer, tag))
        for data, peer in current.outboxes:
            requests.append(transport.isend(data, peer, tag))
        return requests


class Pipelined(_PointToPoint):
    def __init__(
        self,
        step: Step,
        part: Part,
        communicator: Communicator,
        adds: bool = False,
        *,
        on_host: bool,
    ) -> None:
        """Single copies and strips suit only plain copies between host blocks."""
        super().__init__(step, part, communicator, adds)
        size = step.dtype.itemsize
        neighbours = communicator.neighbours if on_host and not adds else {}
        self._near_sends, self._far_sends = _near_and_far(part.sends, size, neighbours)
        self._near_receives, self._far_receives = _near_and_far(part.receives, size, neighbours)
        at_once = sum(message.elements for message in part.sends + part.receives) * size
        self.scratch_bytes = min(self.scratch_bytes, 2 * at_once)
        strips = on_host and step.op == "update_halo"
        self._limits = Limits(
            chunk_size_for(step), room_in(self.scratch_bytes, size), _WIDTH, strips
        )

    def rounds(
        self, sends: Sequence[Message] = (), receives: Sequence[Message] = ()
    ) -> Iterator[Round]:
        """For the messages that always go in chunks, and these too."""
        sends, receives = [*self._far_sends, *sends], [*self._far_receives, *receives]
        return rounds(sends, receives, self.dtype.itemsize, self._limits)

    def move(self, stage: Stage) -> None:
        todo, keeps, buffers = stage.rounds, stage.keeps, stage.buffers
        if self._near_sends or self._near_receives:
            sends, receives = single_copy.transfer(
                self._near_sends,
                self._near_receives,
                stage,
                self.communicator,
                self.tag,
                meanwhile=lambda: self.copy(stage.keeps),
            )
            keeps = []
            if sends or receives:
                todo = self.staged(self.rounds(sends, receives), stage)
        wait = self.communicator.transport.wait
        earlier: list[Request] = []
        unpacks: Pairs = []
        for current in todo:
            buffers.pack(current.packs)
            if earlier and buffers.device != "cpu":
                wait(earlier)  # Before `post` waits for the GPU, so that its copies run meanwhile.
                earlier = []
            requests = self.post(current, buffers)
            if keeps:
                self.copy(keeps)
                keeps = []
            if self._limits.strips:  # Unpack each strip while its lines are still in the cache.
                wait(requests)
                self.unpack(current.unpacks, buffers)
                continue
            if earlier:  # With two rounds under way, the link never stands still.
                wait(earlier)
            if unpacks:
                self.unpack(unpacks, buffers)
            earlier, unpacks = requests, current.unpacks
        if keeps:
            self.copy(keeps)
        if earlier:
            wait(earlier)
            self.unpack(unpacks, buffers)
            buffers.synchronize()  # The next step may use the scratch from another stream.


class Posted(_PointToPoint):
    """A step that is posted whole at its start, so that its end needs no call from another rank."""

    in_place = False  # The user may write the block, and read its ghost cells, meanwhile.

    def __init__(
        self, step: Step, part: Part, communicator: Communicator, adds: bool = False
    ) -> None:
        super().__init__(step, part, communicator, adds)
        self._part = part
        self.scratch_bytes = (
            sum(m.elements for m in part.sends + part.receives) * self.dtype.itemsize
        )

    def rounds(self) -> Iterator[Round]:
        size = self.dtype.itemsize
        limits = Limits(max(1, LARGEST_MESSAGE // max(size, 1)), self.scratch_bytes, sys.maxsize)
        return rounds(self._part.sends, self._part.receives, size, limits)

    def start(self, stage: Stage) -> list[Request]:
        self.copy(stage.keeps)
        stage.buffers.synchronize()  # `finish` may be called from another stream.
        requests = []
        for only in stage.rounds:
            stage.buffers.pack(only.packs)
            requests = self.post(only, stage.buffers)
        self.communicator.transport.detach(requests)
        return requests

    def finish(self, requests: list[Request], stage: Stage) -> None:
        self.communicator.transport.wait(requests)
        for only in stage.rounds:
            stage.buffers.unpack(only.unpacks)
            stage.buffers.synchronize()
        self.copy(stage.echoes)


def _near_and_far(
    messages: Sequence[Message], itemsize: int, neighbours: Mapping[int, int]
) -> tuple[list[Message], list[Message]]:
    near: list[Message] = []
    far: list[Message] = []
    for message in sorted(messages, key=_TURN):
        (near if single_copy.is_candidate(message, itemsize, neighbours) else far).append(message)
    return near, far
