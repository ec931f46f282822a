"""The primitives that draw NumPy's own stream. Each rank draws its block, so no value travels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard.executor.communicator import Communicator
from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import to_host
from mpishard.layout.box import index_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Frame, Plan, Primitive, Routine, Spec, check_complete
from mpishard.ops.creation.basic import given
from mpishard.ops.random.aligning import drawn_at_once
from mpishard.ops.random.methods import UNIFORM, methods_of, names_in
from mpishard.ops.random.rescaling import rescaled
from mpishard.ops.random.runs import Run, on_host, runs_of
from mpishard.ops.random.sampler import Mark, NumpyDraw, Sampler, varies
from mpishard.ops.random.states import BIT_GENERATORS, JUMPING, skip_uniforms
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims


def can_jump(draw: NumpyDraw) -> bool:
    """Whether the place of each value in the stream is known beforehand."""
    return draw.method in UNIFORM and draw.bits in JUMPING


def _check(draw: NumpyDraw, values: Sequence[Spec]) -> None:
    """A file or a socket may ask for anything."""
    method = methods_of(draw.legacy).get(draw.method)
    known = {*method.names, *names_in(method.options)} - {"out"} if method else None
    if (
        known is None
        or draw.bits not in BIT_GENERATORS
        or len(values) != len(draw.names)
        or not known.issuperset([*draw.names, *dict(draw.options)])
    ):
        raise ValueError(f"{draw} with {len(values)} operands is none of NumPy's draws.")


def _plan_uniform(state: Spec, *values: Spec, spec: ArraySpec, draw: NumpyDraw) -> Plan:
    def prepare(_: Any) -> Routine:
        frame, sampler = Frame.of(result), Sampler(draw, result.dtype)
        mine = [run for run in runs if run.rank == frame.place.rank]

        def run(operands: tuple[Any, ...]) -> Any:
            out, (state, *values) = frame.new(), operands
            values = [
                np.broadcast_to(x, result.shape)[index_of(frame.box)] if np.ndim(x) else x
                for x in values
            ]
            with on_host(out) as block:
                for each in mine:
                    sampler.seek(Mark(state.tobytes()))
                    skip_uniforms(sampler.bits, each.start, result.dtype)
                    sampler.fill(each.of(block), each.parameters(values, block))
            return out

        return run

    _check(draw, values)
    if not can_jump(draw) or any(isinstance(each, ArraySpec) for each in values):
        raise ValueError(f"the ranks cannot jump ahead in {draw}.")
    result = given(spec=spec)
    runs = runs_of(result)
    return Plan(result, prepare)


def _plan_draw(out: ArraySpec, state: Spec, *values: Spec, draw: NumpyDraw) -> Plan:
    def prepare(_: Any) -> Routine:
        place, sampler = place_of(divided.mesh), Sampler(draw, out.dtype)
        fetches = [Fetch(divided, n, place) for n in range(1, len(spread))]

        def run(operands: tuple[Any, ...]) -> Any:
            target, state, *values = operands
            if fetches:
                values = [to_host(f(x)) if _has_dims(x) else x for f, x in zip(fetches, values)]
            target.before_write()
            with on_host(target) as block:
                work = place.communicator, sampler, Mark(state.tobytes()), runs, block, values
                last = (at_once and at_once(*work)) or _drawn_in_turn(*work)
            return last.words.copy()

        return run

    _check(draw, values)
    check_complete(out)
    runs, ndim, varying = runs_of(out), len(out.shape), varies(draw, values)
    spread = (out, *values) if varying else (out,)
    dims = [broadcast_dims(len(spec.shape), ndim) for spec in spread]
    divided = partition(draw.method, Rule(dims, [range(ndim)], [out.dtype]), spread, lead=0)
    at_once = None
    if len({run.rank for run in runs}) > 1 and draw.bits in JUMPING:
        at_once = rescaled if varying else None if draw.signature.gives_rows else drawn_at_once
    return Plan(state, prepare, lambda: divided.steps, may_raise=True)


def _has_dims(operand: Any) -> bool:
    return bool(getattr(operand, "spec", None) or np.ndim(operand))


def _drawn_in_turn(
    group: Communicator,
    sampler: Sampler,
    mark: Mark,
    runs: Sequence[Run],
    block: NDArray[Any],
    values: Sequence[Any],
) -> Mark:
    """The state is handed from each run to the next, which takes as long as NumPy does."""

    def draw(run: Run, start: Mark) -> Mark | None:
        if run.rank != group.rank:
            return None
        sampler.seek(start)
        share = run.parameters(values, block) if varies(sampler.draw, values) else values
        sampler.fill(run.of(block), share)
        return sampler.tell()

    for run in runs:
        mark = group.agree(partial(draw, run, mark), "a random draw")[run.rank] or mark
    return mark


numpy_uniform_p = Primitive("numpy_uniform", _plan_uniform, writes=(), aliases=())
"""A new array, from a packed state and plain parameters. The caller moves its own state on."""
numpy_draw_p = Primitive(
    "numpy_draw",
    _plan_draw,
    writes=(0,),
    aliases=(),
    needs_values="a draw from one of NumPy's generators",
    scope="service",
)
"""Fills its first operand, from a packed state and the parameters. Gives the state afterwards."""
