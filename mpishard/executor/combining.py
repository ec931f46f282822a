"""The lowerings of a reduction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.buffers import Array, Buffers, Cells
from mpishard.executor.communicator import Communicator
from mpishard.executor.lowering import Lowering
from mpishard.executor.native import GroupCall
from mpishard.executor.parcels import parcel
from mpishard.executor.pipelined import Pipelined
from mpishard.executor.rounds import Round
from mpishard.executor.stage import Stage, StagedRound
from mpishard.executor.transport import Bytes, Transport
from mpishard.layout.box import Box, index_of, relative, stretch, whole
from mpishard.layout.reductions import REDUCTIONS
from mpishard.planner.parts import Part
from mpishard.planner.reduce import Reduce


def folding(reduction: str, rows: Array) -> Callable[[], Array]:
    """Combines the rows in one fixed way, so that every rank gets the same bits."""
    ufunc = getattr(np, REDUCTIONS[reduction].ufunc)
    if reduction == "average":
        return partial(rows.mean, 0)
    if len(rows) == 2:
        return partial(ufunc, rows[0, ...], rows[1, ...])
    # Left alone, NumPy would widen small integers and count booleans.
    kept = rows.dtype.type if rows.dtype.kind in "biu" else None
    return partial(ufunc.reduce, rows, 0, kept, initial=None)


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
                    cells = range(each.stretch.start // size, each.stretch.stop // size)
                    held = [
                        stage.source[copy.box] for copy in parcel(0, [own], cells, size, 0).copies
                    ]
                arrived = [wire for _, wire in pairs] or views
                sums += [(before, *arrays) for arrays in zip(held, arrived, views)]
            yield StagedRound(outboxes, inboxes, packs, sums)

    def unpack(self, pairs: list[Any], buffers: Buffers) -> None:
        combine = getattr(buffers.xp, REDUCTIONS[self._reduction].ufunc)
        averages = self._reduction == "average"
        with np.errstate(all="ignore"):  # Only one rank would see it, and might raise alone.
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


class AllTerms(Lowering):
    """A small all-reduce in one round: every member gets every term."""

    through_host = True

    def __init__(self, step: Reduce, part: Part, communicator: Communicator, native: bool) -> None:
        super().__init__(step, Part(receives=part.receives), communicator)
        self._step, self._native = step, native
        self._members = communicator.members(step.source.mesh, step.source.partial) or []
        self._shape = step.target.padded_shape(communicator.rank)

    def rounds(self) -> Iterator[Round]:
        return iter(())

    def stage(self, source: Cells, target: Cells, buffers: Buffers, scratch: Bytes) -> Stage:
        """The whole step becomes a list of calls, since at this size Python's time is all there is."""
        stage = super().stage(source, target, buffers, scratch)
        if not self._members:
            stage.extra = [partial(self._gather, scratch, scratch)] if self._native else []
            return stage
        everything, mine = index_of(whole(self._shape)), self._members.index(self.communicator.rank)
        term, result, reduction = (
            source[everything],
            target[everything],
            self._step.source.reduction,
        )
        rows: Array = np.ndarray((len(self._members), *self._shape), self.dtype, scratch)
        wires = scratch[: rows.nbytes].reshape(len(rows), rows.nbytes // len(rows))
        data, fold = buffers.expose(term), folding(reduction, rows)
        pair = len(rows) == 2 and not self._native
        if (
            pair
            and data is not None
            and buffers.expose(result) is not None
            and reduction != "average"
        ):
            terms = (term, rows[1, ...]) if mine == 0 else (rows[0, ...], term)
            combine = partial(getattr(np, REDUCTIONS[reduction].ufunc), *terms, out=result)
            stage.extra = [self._swap(data, wires, mine), combine]
        else:
            stage.extra = [
                partial(buffers.pack, [(term, rows[mine, ...])]),
                buffers.synchronize,
                partial(self._gather, wires[mine], wires)
                if not pair
                else self._swap(wires[mine], wires, mine),
                lambda: buffers.unpack([(np.asarray(fold(), self.dtype, order="C"), result)]),
                buffers.synchronize,
            ]
        return stage

    def run(self, stage: Stage) -> None:
        for call in stage.extra:
            call()

    def _swap(self, data: Bytes, wires: Bytes, mine: int) -> Callable[[], None]:
        peer, tag = self._members[1 - mine], self.tag
        return partial(
            self.communicator.transport.sendrecv, data, peer, tag, wires[1 - mine], peer, tag
        )

    def _gather(self, data: Bytes, wires: Bytes) -> None:
        communicator, source, tag = self.communicator, self._step.source, self.tag
        if self._native:
            if group := communicator.subgroup(source.mesh, source.partial):
                group.transport.allgather(data.copy(), wires.reshape(-1), None)
            return
        transport = communicator.transport
        peers = [
            (wire, peer) for wire, peer in zip(wires, self._members) if peer != communicator.rank
        ]
        requests = [transport.irecv(into, peer, tag) for into, peer in peers]
        transport.wait(requests + [transport.isend(data, peer, tag) for _, peer in peers])


def mpi_operand(step: Reduce) -> tuple[np.dtype[Any], str] | None:
    """The type and operation with which MPI gives NumPy's answer, equal on all replicas; if any."""
    dtype, reduction = step.dtype, step.source.reduction
    name = REDUCTIONS[reduction].ufunc
    if not dtype.isnative:
        return None
    if dtype.kind == "b":
        on_bits = {
            "add": "bitwise_or",
            "maximum": "bitwise_or",
            "multiply": "bitwise_and",
            "minimum": "bitwise_and",
        }
        return np.dtype("u1"), on_bits.get(name, name)
    if dtype.kind in "iu":
        if reduction not in ("sum", "product"):
            # Some MPIs compare unsigned longs as signed.
            return None if reduction in ("max", "min") and dtype.kind == "u" else (dtype, name)
        # Unsigned arithmetic wraps by C's rules; but Open MPI saturates types narrower than this.
        return (np.dtype(f"u{dtype.itemsize}"), name) if dtype.itemsize >= 4 else None
    # MPI's max and min mishandle NaN, and it promises no two ranks or groups the same rounding.
    sums = (dtype.char in "fdFD" and name == "add") or (dtype.char in "fd" and name == "multiply")
    alone = not step.undivided and step.source.spare_axes == step.source.partial
    return (dtype, name) if sums and alone else None


class ReduceCall(GroupCall):
    """MPI's Reduce_scatter into the shares; or its Allreduce of whole blocks, where that is exact."""

    through_host = True  # Not every CUDA-aware MPI reduces on the GPU.

    def __init__(self, step: Reduce, part: Part, communicator: Communicator, entire: bool) -> None:
        super().__init__(step, part, communicator)
        operand, rank = mpi_operand(step), communicator.rank
        assert operand is not None
        self._operand, self._entire = operand, entire
        self._divisor = step.term_count if step.source.reduction == "average" else None
        if entire:
            self._sources = self._targets = [[whole(step.target.padded_shape(rank))]]
            self._largest = step.target.largest_block
            self._chunk = self.scratch_bytes // (2 * self.dtype.itemsize)
        else:
            self._targets = [[piece.target for piece in part.keeps]]

    def _call(self, group: Transport, current: StagedRound, scratch: Bytes) -> None:
        dtype, name = self._operand
        counts = [data.size // dtype.itemsize for data, _ in current.outboxes]
        data, into = (
            scratch[: sum(counts) * dtype.itemsize].view(dtype),
            current.inboxes[0][0].view(dtype),
        )
        group.reduce(data, into, name, None if self._entire else counts)
        if self._divisor:
            with np.errstate(all="ignore"):
                into /= self._divisor


class ThenSpread(Lowering):
    """Reduces each rank's share into its place in the result, and then trades the shares."""

    def __init__(self, step: Reduce, reduce: Lowering, spread: Lowering) -> None:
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

    def stage(self, source: Cells, target: Cells, buffers: Buffers, scratch: Bytes) -> Stage:
        stage, share = Stage(source, target, self.dtype, buffers, scratch), target[self._share]
        stage.extra = (
            self._reduce.stage(source, share, buffers, scratch),
            self._spread.stage(share, target, buffers, scratch),
        )
        return stage

    def run(self, stage: Stage) -> None:
        self._reduce.run(stage.extra[0])
        self._spread.run(stage.extra[1])
