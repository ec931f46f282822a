"""The primitive that takes an array through the stages of a transform."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.algorithms.pipelined import Pipelined
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, Patchwork
from mpishard.executor.runner import Task
from mpishard.layout.box import index_of, size_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, Frame, Plan, Primitive, Routine
from mpishard.ops.creation.basic import zeros_p
from mpishard.ops.fourier.stages import Stage, after
from mpishard.ops.fourier.sweep import Sweep, grouped
from mpishard.planner.planning import plan
from mpishard.planner.steps import Move, scratch_beside

_MOST_PATCHES = 16
"""With more, dealing out each strip in Python costs more than the packing that it spares."""


def _plan(x: ArraySpec, *, stages: tuple[Stage, ...]) -> Plan:
    def steps() -> list[Move]:
        spec, moves = x, []
        for stage in () if 0 in spec.shape else stages:
            source, spec = spec, spec._replace(sharding=stage.sharding._at(place))
            moves += _moves(source, spec)
            spec = after(spec, stage.passes)
        return moves

    place, last = x.sharding.mesh._place, reduce(lambda spec, s: after(spec, s.passes), stages, x)
    result = last._replace(sharding=stages[-1].sharding._at(place))
    return Plan(result, partial(_routine, x, stages, result), steps)


def _unknown(x: ArraySpec, *, stages: tuple[Stage, ...]) -> str | None:
    kinds = {each.kind for stage in stages for each in stage.passes}
    return next(
        (f"no transform called {kind!r}" for kind in kinds - {"fft", "ifft", "rfft", "irfft"}), None
    )


def _routine(
    spec: ArraySpec, stages: tuple[Stage, ...], result: ArraySpec, place: Place
) -> Routine:
    if 0 in spec.shape:  # Only padding is left to transform.
        return lambda _: zeros_p.run((), {"spec": result})
    steps: list[Sweep | _Transposition] = []
    for stage in stages:
        source, spec = spec, spec._replace(sharding=stage.sharding._at(place))
        steps += (_Transposition(move, Frame.of(spec)) for move in _moves(source, spec))
        groups = list(grouped(spec, stage.passes, place.device))
        for passes in groups:
            source, spec = spec, after(spec, passes)
            twiddle = stage.twiddle if passes is groups[-1] else None
            steps.append(Sweep(source, spec, passes, twiddle))
    match steps:  # A later sweep works in place, which takes less memory.
        case [Sweep() as first, _Transposition() as second, *_] if second.absorb(first):
            del steps[0]
    wrap = Frame.of(result).wrap

    def run(operands: tuple[Any, ...]) -> Block:
        elements = operands[0].local
        for number, step in enumerate(steps):  # Each temporary is freed once the next is made.
            elements = step(elements, number > 0)
        return wrap(elements)

    return run


fft_p = Primitive("fft", _plan, writes=(), aliases=(), refusal=_unknown)
"""The stages must have a pass among them, and their shardings no halo."""


def _moves(source: ArraySpec, target: ArraySpec) -> list[Move]:
    steps = plan(*source, target.sharding, max_scratch=scratch_beside(target)).steps
    return [step for step in steps if isinstance(step, Move) and step.op != "update_halo"]


class _Transposition:
    """Moves a block to another layout."""

    def __init__(self, move: Move, target: Frame) -> None:
        place = target.place
        self._move, self._target, self._buffers = move, target, place.buffers
        self._algorithm = algorithm_for(move, place.communicator, place.device)
        self._keeps, sends, _, _ = move.part(place.rank)
        self._leaving = [piece.source for message in sends for piece in message.pieces]
        self._sweep: Sweep | None = None

    def absorb(self, sweep: Sweep) -> bool:
        """Take over the sweep that comes before, if that pays.

        Its strips then go straight to the new block or into whole messages, so that neither
        packing nor a copy of the rank's own part is left to do.
        """
        # MPI's own all-to-all carries a rank's own part too, so it needs the block in one piece.
        point_to_point = self._move.op == "all_to_all" and isinstance(self._algorithm, Pipelined)
        if point_to_point and sweep.in_strips and len(self._leaving) < _MOST_PATCHES:
            self._sweep = sweep
            sweep.deal_to([*self._leaving, *(piece.source for piece in self._keeps)])
            self._algorithm.drop_keeps()
        return self._sweep is not None

    def __call__(self, x: Array, spare: bool) -> Array:
        target = self._target.allocate()
        source: Array | Patchwork = x
        if self._sweep is not None:
            outbox = self._buffers.empty((sum(map(size_of, self._leaving)),), target.dtype)
            source = Patchwork.over(outbox, self._leaving)
            patches = [source[index_of(box)] for box in self._leaving]
            patches += [target[index_of(piece.target)] for piece in self._keeps]
            self._sweep.into(x, spare, patches)
        Task(self._algorithm, self._buffers, source, target).run()
        return target
