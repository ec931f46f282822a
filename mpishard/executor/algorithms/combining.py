"""The pipelined algorithm of a reduction, and the trading of shares that may follow one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.chunks import chunk
from mpishard.executor.algorithms.pipelined import Pipelined
from mpishard.executor.algorithms.rounds import Round
from mpishard.executor.algorithms.stage import Stage, StagedRound
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array, Buffers, Elements
from mpishard.executor.memory.temporaries import small_ufunc_buffers
from mpishard.executor.transport.interface import Bytes
from mpishard.layout.box import Box, index_of, relative, stretch, whole
from mpishard.layout.reductions import REDUCTIONS
from mpishard.planner.parts import Part
from mpishard.planner.reduce import Reduce


class Accumulating(Pipelined):
    """Each chunk of a share takes in all its terms while it is in the cache.

    The first term to arrive lands in the result itself, and the rank's own is read from the source.
    """

    def __init__(self, step: Reduce, part: Part, communicator: Communicator) -> None:
        super().__init__(step, part._replace(keeps=()), communicator, on_host=False)
        self._limits = self._limits._replace(chunks_first=True)
        self._reduction, self._term_count = step.source.reduction, step.term_count
        own = {piece.target: piece.source for piece in part.keeps}
        seen = Counter(own.keys())
        self._arrivals: dict[int, tuple[int, Box | None]] = {}
        """For each peer: the terms that come before its own, and where they are if not in the result."""
        for peer, _, (piece,) in sorted(part.receives, key=lambda message: message.turn):
            self._arrivals[peer] = seen[piece.target], own.pop(piece.target, None)
            seen[piece.target] += 1

    def staged(self, rounds: Iterable[Round], stage: Stage) -> Iterator[StagedRound]:
        size = self.dtype.itemsize
        for sends, receives in rounds:
            outboxes, packs = stage.locate(sends, stage.source, in_place=True)
            inboxes, sums = [], []
            for each in receives:
                before, own = self._arrivals[each.peer]
                inbox, pairs = stage.locate(
                    [each], stage.target, in_place=bool(own is not None or not before)
                )
                inboxes += inbox
                held = views = [stage.target[copy.box] for copy in each.copies]
                if own is not None:
                    elements = range(each.stretch.start // size, each.stretch.stop // size)
                    held = [
                        stage.source[copy.box] for copy in chunk(0, [own], elements, size, 0).copies
                    ]
                arrived = [wire for _, wire in pairs] or views
                sums += [(before, *arrays) for arrays in zip(held, arrived, views)]
            yield StagedRound(outboxes, inboxes, packs, sums)

    def unpack(self, pairs: list[Any], buffers: Buffers) -> None:
        combine = getattr(buffers.xp, REDUCTIONS[self._reduction].ufunc)
        averages = self._reduction == "average"
        # Only one rank would see an error, and might raise alone.
        with small_ufunc_buffers(all="ignore"):
            for before, held, wire, view in pairs:
                arrived = buffers.fetch(wire)
                if not before and arrived is view:
                    continue
                if not before:
                    view[...] = arrived
                elif averages and self.dtype.itemsize == 2:
                    _running_mean(held, before, arrived, view)
                else:
                    combine(held, arrived, out=view)
                    if averages and before + 1 == self._term_count:
                        view /= self._term_count


def _running_mean(mean: Array, count: int, term: Array, into: Array) -> None:
    """For float16, whose sum may not fit. In short stretches, to keep the wide temporaries small."""
    for first in range(0, into.size, 8192):
        for box in map(index_of, stretch(whole(into.shape), first, min(first + 8192, into.size))):
            into[box] = (mean[box].astype("f4") * count + term[box]) / (count + 1)


class ThenSpread(Algorithm):
    """Reduces each rank's share into its place in the result, and then trades the shares."""

    def __init__(self, step: Reduce, reduce: Algorithm, spread: Algorithm) -> None:
        communicator = reduce.communicator
        super().__init__(step, Part(), communicator)
        self._reduce, self._spread = reduce, spread
        spread.drop_keeps()  # A rank's own share is in place.
        self.through_host = reduce.through_host
        self.bytes_received = reduce.bytes_received + spread.bytes_received
        self.scratch_bytes = max(reduce.scratch_bytes, spread.scratch_bytes)
        self.kept_rounds = None if None in (reduce.kept_rounds, spread.kept_rounds) else []
        rank = communicator.rank
        share = relative(step.shares.box(rank), step.target.box(rank))
        self._share = index_of(share if rank in step.shares.blocks else ())

    def stage(self, source: Elements, target: Elements, buffers: Buffers, scratch: Bytes) -> Stage:
        stage, share = Stage(source, target, self.dtype, buffers, scratch), target[self._share]
        stage.extra = (
            self._reduce.stage(source, share, buffers, scratch),
            self._spread.stage(share, target, buffers, scratch),
        )
        return stage

    def run(self, stage: Stage) -> None:
        self._reduce.run(stage.extra[0])
        self._spread.run(stage.extra[1])
