"""The algorithm of a small all-reduce, under either algorithm."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.rounds import Round
from mpishard.executor.algorithms.stage import Stage
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array, Buffers, Elements
from mpishard.executor.transport.interface import Bytes
from mpishard.layout.box import index_of, whole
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


class AllTerms(Algorithm):
    """A small all-reduce in one round: every member gets every term."""

    through_host = True

    def __init__(self, step: Reduce, communicator: Communicator, native: bool) -> None:
        super().__init__(
            step, Part(), communicator
        )  # Listing the messages would take longer than all else.
        self._step, self._native = step, native
        self._members = communicator.members(step.source.mesh, step.source.partial) or []
        self._shape = step.target.padded_shape(communicator.rank)
        self.bytes_received = len(self._members[1:]) * prod(self._shape) * step.dtype.itemsize

    def rounds(self) -> Iterator[Round]:
        return iter(())

    def stage(self, source: Elements, target: Elements, buffers: Buffers, scratch: Bytes) -> Stage:
        """The whole step becomes a list of calls, since at this size Python's time is all there is."""
        stage = super().stage(source, target, buffers, scratch)
        if not self._members:
            stage.extra = [partial(self._gather, scratch, scratch)] if self._native else []
            return stage
        everything, mine = index_of(whole(self._shape)), self._members.index(self.communicator.rank)
        term, result = source[everything], target[everything]
        reduction = self._step.source.reduction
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

    def gathering(self, width: int) -> tuple[Bytes, int, Callable[[], None]]:
        """A row of bytes for each member, this rank's number, and a call that fills the others."""
        wires = np.zeros((len(self._members), width), np.uint8)
        if not self._members:
            return wires, 0, partial(self._gather, wires, wires) if self._native else lambda: None
        mine = self._members.index(self.communicator.rank)
        if len(wires) == 2 and not self._native:
            return wires, mine, self._swap(wires[mine], wires, mine)
        return wires, mine, partial(self._gather, wires[mine], wires)

    def _swap(self, data: Any, wires: Bytes, mine: int) -> Callable[[], None]:
        peer, sendrecv = self._members[1 - mine], self.communicator.transport.sendrecv
        # MPI takes a memoryview in less time than an array.
        data, into = (x.data if type(x) is np.ndarray else x for x in (data, wires[1 - mine]))
        return partial(sendrecv, data, peer, into, peer, self.tag)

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
