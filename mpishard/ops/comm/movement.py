"""Primitives that move an array to other ranks."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.errors import ShardingError
from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.client import client
from mpishard.executor.context import Place, place_of, placed_sharding
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.runner import Task
from mpishard.layout.mesh import checked_rank, line, single
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.bind import bind, interpreter, primitive
from mpishard.ops.core.block import Block
from mpishard.ops.core.operands import Spec, spec_of
from mpishard.planner.goal import goal_of
from mpishard.planner.planning import plan
from mpishard.planner.printing import array_text


def _reshard_rule(
    x: Block, out: Block | None = None, *, sharding: Sharding, max_scratch: int | None
) -> ArraySpec:
    shape, dtype, _ = x.spec
    if (
        out
        and out is not x
        and out.place is x.place
        and out.spec.sharding is sharding
        and out.spec.shape == shape
        and out.spec.dtype == dtype
    ):
        return out.spec  # The usual case in a loop.
    result = ArraySpec(shape, dtype, placed_sharding(sharding, x.place))
    if out is not None:
        _check_out(x, out, result)
    return result


@primitive("reshard", _reshard_rule)
def reshard_p(
    result: ArraySpec,
    x: Block,
    out: Block | None = None,
    *,
    sharding: Sharding,
    max_scratch: int | None,
) -> Block:
    if out is not None:
        out.before_write()
        if task := out.recall(x, max_scratch):
            task.run()
            return out
    place = out.place if out else place_of(result.sharding.mesh)
    move, halo, vacant = place.communicator.routine(
        (x.spec, sharding, max_scratch, place), _lowered, x.spec, result, max_scratch, place
    )
    source, target = x.local, out or Block(result)
    buffers = target.place.buffers
    if buffers is not x.place.buffers:
        source = buffers.adopt(source)
    elif out and buffers.overlap(source, out.padded):  # from_local can wrap it twice.
        source = source.copy()
    target.fill_identity(vacant)
    if move is not None:
        task = Task(move, buffers, source, target.local)
        task.run()
        if out and source is x.local and halo is None and not vacant:
            out.remember(x, max_scratch, task)
        del task  # The halo's step may need a larger scratch in place of this one.
    elif source.size and target.local.size:
        target.local[...] = source
    if halo is not None:
        Task(halo, buffers, target.local, target.padded).run()
    return target


def resharded(x: Block, sharding: Sharding, max_scratch: int | None = None) -> Block:
    """For kernels, which are behind the door already."""
    moved: Block = reshard_p.run((x,), {"sharding": sharding, "max_scratch": max_scratch})
    return moved


def _gather_rule(x: Block, *, root: int | None) -> ArraySpec:
    size = x.place.size
    mesh = line(size) if root is None else single(checked_rank(root, size, "root"))
    return ArraySpec(x.spec.shape, x.spec.dtype, Sharding(mesh._at(x.place.on("cpu"))))


@primitive("gather", _gather_rule)
def gather_p(result: ArraySpec, x: Block, *, root: int | None) -> Array | None:
    whole = reshard_p.kernel(result, x, sharding=result.sharding, max_scratch=None)
    return to_host(whole.padded) if root in (None, x.place.rank) else None


def replica(x: Block) -> Any:
    """A replicated array's elements on the host. On a rank, that takes no message and may be a view."""
    return bind(gather_p, x, root=None) if client() and not interpreter.get() else to_host(x.local)


def _item_rule(x: Block) -> ArraySpec:
    return x.spec if is_replicated(x.spec) else _gather_rule(x, root=None)


@primitive("item", _item_rule)
def item_p(result: ArraySpec, x: Block) -> Any:
    """The NumPy scalar in a 0-d array, on every rank."""
    whole = to_host(x.local).copy() if result is x.spec else gather_p.kernel(result, x, root=None)
    if whole.dtype.names:  # NumPy's record is a view. A write to this copy would be lost.
        whole.flags.writeable = False
    return whole[()]


def scalar_in(operand: Any) -> Any:
    """A block's `item`, which is the same on all ranks. Any other operand is a scalar already."""
    return item_p.run((operand,), {}) if type(operand) is Block else operand


def _python_rule(x: Block) -> Spec:
    return spec_of(np.zeros((), x.spec.dtype).item())


@primitive("python_number", _python_rule)
def python_number_p(result: Spec, x: Block) -> Any:
    """Python's number in a 0-d array, on every rank."""
    return scalar_in(x).item()


def _lowered(
    source: ArraySpec, target: ArraySpec, max_scratch: int | None, place: Place
) -> tuple[Algorithm | None, Algorithm | None, tuple[int, ...]]:
    """The step that moves blocks, the one that fills ghost cells, and the newly partial axes."""
    place.buffers.check(target.dtype)
    schedule = plan(*source, target.sharding, max_scratch=max_scratch)
    steps = {
        step.op == "update_halo": algorithm_for(step, place.communicator, place.device)
        for step in schedule.steps
    }
    return steps.get(False), steps.get(True), goal_of(source.layout, target.layout)[1].vacant


def _check_out(x: Block, out: Block, result: ArraySpec) -> None:
    if out is x:
        raise ShardingError(
            "out= is the array that is being resharded, which cannot be done in place.\n"
            "Pass another array, as in ms.empty(x.shape, x.dtype, sharding=target)."
        )
    if result.sharding._mesh._place is out.place and (
        out.spec == result or (out.spec[:2] == result[:2] and out.layout.same_as(result.layout))
    ):
        return
    texts = [
        f"{array_text(spec.shape, spec.dtype)} with {spec.sharding!r} on {spec.sharding.mesh.device}"
        for spec in (result, out.spec)
    ]
    raise ShardingError(
        f"out= must be {texts[0]}, on the same communicator,\nbut is {texts[1]}.\n"
        "Make it with ms.empty(x.shape, x.dtype, sharding=target), or leave it out."
    )
