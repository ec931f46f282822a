"""Chooses a step's lowering, and runs it. Every step passes through `_observed`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from mpishard.executor.buffers import Buffers, Cells
from mpishard.executor.communicator import Communicator
from mpishard.executor.events import Event
from mpishard.executor.lowering import Lowering
from mpishard.executor.native import GroupCall, Sendrecv
from mpishard.executor.pipelined import Pipelined, Posted
from mpishard.executor.sites import user_site
from mpishard.executor.stage import Stage
from mpishard.planner.parts import Part
from mpishard.planner.steps import Step

# MPI's collectives take log(n) messages for small pieces, where point to point takes n.
_LARGE_GROUP = 8
_SMALL_PIECE = 16 << 10


def lower(step: Step, communicator: Communicator, adjoint: bool = False) -> Lowering:
    """This rank's part in a step. The adjoint sends each cell back, and adds it to its source."""
    part = _part(step, communicator)
    kind: type[Lowering] = Pipelined
    if _runs_natively(step, communicator.algorithm) and step.scratch_bytes:
        kind = GroupCall if step.collective else Sendrecv
    lowering = kind(step, part.reversed() if adjoint else part, communicator, adjoint)
    if adjoint:
        lowering.op = "accumulate_halo"
    return lowering


def lower_posted(step: Step, communicator: Communicator) -> Posted:
    return Posted(step, _part(step, communicator), communicator, False)


class Task:
    """A lowered step, tied to its blocks."""

    __slots__ = ("lowering", "stage")

    def __init__(self, lowering: Lowering, buffers: Buffers, source: Cells, target: Cells) -> None:
        # Other steps may run while a posted one is under way, so it cannot share their scratch.
        get = buffers.allocate if isinstance(lowering, Posted) else buffers.scratch
        self.lowering = lowering
        self.stage = lowering.stage(source, target, buffers, get(lowering.scratch_bytes))

    @property
    def repeatable(self) -> bool:
        return self.lowering.kept_rounds is not None

    def run(self) -> None:
        _observed(self.lowering, self.lowering.run, self.stage)


class Exchange:
    """A halo exchange under way. Made by `start_halo`."""

    def __init__(self, task: Task) -> None:
        lowering = task.lowering
        assert isinstance(lowering, Posted)
        self._task: Task | None = task
        self._finish = partial(lowering.finish, lowering.start(task.stage))
        # MPI writes to the scratch even if the user drops this object.
        lowering.communicator.in_flight.add(self)

    def wait(self) -> None:
        """Return once the ghost cells are filled. Calling it again does nothing."""
        task = self._task
        if task is not None:
            _observed(task.lowering, self._finish, task.stage)
            task.lowering.communicator.in_flight.remove(self)
            self._task = None


def _observed(lowering: Lowering, action: Callable[[Stage], Any], stage: Stage) -> None:
    observers = lowering.communicator.observers
    if not observers:
        action(stage)
        return
    start = perf_counter()
    action(stage)
    event = Event(lowering.op, lowering.bytes_received, perf_counter() - start, user_site(), start)
    for observe in observers:
        observe(event)


def _part(step: Step, communicator: Communicator) -> Part:
    return step.part(communicator.rank) if step.dtype.itemsize else Part()


def _runs_natively(step: Step, forced: str | None) -> bool:
    """Decided from facts that are equal on all ranks, so that all decide alike."""
    if forced or step.collective is None:
        return forced == "native"
    small = step.collective.largest * step.dtype.itemsize <= _SMALL_PIECE
    return step.collective.group_size > _LARGE_GROUP and (small or step.collective.name == "bcast")
