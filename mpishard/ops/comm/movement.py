"""Primitives that move an array to other ranks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard.errors import ShardingError
from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place, place_of, placed_sharding
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.runner import Task
from mpishard.layout.mesh import checked_rank, line, single
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core import (
    ArrayValue,
    Block,
    Frame,
    Plan,
    Primitive,
    Routine,
    Spec,
    primitive,
    spec_of,
)
from mpishard.planner.goal import goal_of
from mpishard.planner.planning import plan
from mpishard.planner.printing import array_text
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move


def _plan_reshard(
    x: ArraySpec, out: ArraySpec | None = None, *, sharding: Sharding, max_scratch: int | None
) -> Plan:
    result = ArraySpec(x.shape, x.dtype, placed_sharding(sharding, place_of(x.sharding.mesh)))
    if out is not None:
        _check_out(out, result)
    return Plan(
        None if out else result,
        lambda _: partial(_reshard, result, max_scratch),
        partial(moves, x, result, max_scratch),
    )


reshard_p = Primitive("reshard", _plan_reshard, writes=(1,), aliases=())
"""Into the second operand, if there is one."""


def moves(
    x: ArraySpec, target: ArraySpec, max_scratch: int | None = None
) -> tuple[Move | Reduce, ...]:
    return plan(*x, target.sharding, max_scratch=max_scratch).steps


def _reshard(result: ArraySpec, max_scratch: int | None, operands: tuple[Block, ...]) -> Any:
    x, out = operands[0], operands[1] if len(operands) > 1 else None
    if out is not None:
        out.before_write()
        if task := out.recall(x, max_scratch):
            return task.run()
    source, target = x.local, out or Block(result)
    place, buffers = target.place, target.place.buffers
    move, halo, vacant = place.communicator.routine(
        (x.spec, result, max_scratch, place), _algorithms, x.spec, result, max_scratch, place
    )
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
    return None if out else target


def _algorithms(
    source: ArraySpec, target: ArraySpec, max_scratch: int | None, place: Place
) -> tuple[Algorithm | None, Algorithm | None, tuple[int, ...]]:
    """The step that moves blocks, the one that fills ghost cells, and the newly partial axes."""
    place.buffers.check(target.dtype)
    steps = {
        step.op == "update_halo": algorithm_for(step, place.communicator, place.device)
        for step in moves(source, target, max_scratch)
    }
    return steps.get(False), steps.get(True), goal_of(source.layout, target.layout)[1].vacant


def resharded(x: Block, sharding: Sharding, max_scratch: int | None = None) -> Block:
    """For kernels, which no interpreter sees."""
    moved: Block = reshard_p.run((x,), {"sharding": sharding, "max_scratch": max_scratch})
    return moved


def _gathered(x: ArraySpec, *, root: int | None) -> ArraySpec:
    place = place_of(x.sharding.mesh)
    mesh = line(place.size) if root is None else single(checked_rank(root, place.size, "root"))
    return ArraySpec(x.shape, x.dtype, Sharding(mesh._at(place.on("cpu"))))


@primitive(
    "gather",
    _gathered,
    lambda x, root: moves(x, _gathered(x, root=root)),
    writes=(),
    aliases=(),
    needs_values="gather()",
    scope="service",
)
def gather_p(result: ArraySpec, x: Block, *, root: int | None) -> Array | None:
    # Ranks that exchange no elements must have this same array too.
    if x.place.communicator.compares and (root is not None or is_replicated(x.spec)):
        x.place.communicator.agree(lambda: None)
    whole = _reshard(result, None, (x,))
    return to_host(whole.padded) if root in (None, x.place.rank) else None


def _everywhere(x: ArraySpec) -> ArraySpec:
    return x if is_replicated(x) else _gathered(x, root=None)


def _to_everywhere(x: ArraySpec) -> Any:
    return () if is_replicated(x) else moves(x, _everywhere(x))


def _staged_item(bind: Callable[..., Any], x: ArrayValue) -> Any:
    """A scalar stays an array without dimensions."""
    found = bind(reshard_p, x, sharding=_everywhere(x.spec).sharding, max_scratch=None)
    found.is_scalar = found.is_plain = True
    return found


def _plan_item(x: ArraySpec) -> Plan:
    result = _everywhere(x)
    return Plan(result, lambda _: _item_routine(x, result), partial(_to_everywhere, x))


def _item_routine(x: ArraySpec, result: ArraySpec) -> Routine:
    host = place_of(result.sharding.mesh)
    move = None if result == x else _algorithms(x, result, None, host)[0]
    if move is None:
        return lambda operands: _element(operands[0].replica())
    # The element goes through two cells that stay, so that one task serves every call.
    source, target = np.zeros(Frame.of(x).shape, x.dtype), np.zeros(result.shape, x.dtype)
    new_task = partial(Task, move, host.buffers, source, target, own_scratch=True)
    kept = None if move.kept_rounds is None else new_task()

    def run(operands: tuple[Any, ...]) -> Any:
        source[...] = to_host(operands[0].local)
        (kept or new_task()).run()
        return _element(target)

    return run


def _element(cell: Array) -> Any:
    whole = cell.copy()
    if whole.dtype.names:  # NumPy's record is a view. A write to this copy would be lost.
        whole.flags.writeable = False
    return whole[()]


item_p = Primitive(
    "item", _plan_item, writes=(), aliases=(), alone=True, staged=_staged_item, scope="service"
)
"""The NumPy scalar in a 0-d array, on every rank."""


def scalar_in(operand: Any) -> Any:
    """A block's `item`, which is the same on all ranks. Any other operand is a scalar already."""
    return item_p.run((operand,), {}) if type(operand) is Block else operand


def _staged_number(bind: Callable[..., Any], x: ArrayValue) -> Any:
    return bind(python_number_p, x).as_number()


@primitive(
    "python_number",
    lambda x: spec_of(np.zeros((), x.dtype).item()),
    _to_everywhere,
    writes=(),
    aliases=(),
    alone=True,
    staged=_staged_number,
)
def python_number_p(result: Spec, x: Block) -> Any:
    """Python's number in a 0-d array, on every rank."""
    return scalar_in(x).item()


def _check_out(out: ArraySpec, result: ArraySpec) -> None:
    alike = out == result or (out[:2] == result[:2] and out.layout.same_as(result.layout))
    if alike and result.sharding.mesh._place is out.sharding.mesh._place:
        return
    texts = [
        f"{array_text(spec.shape, spec.dtype)} with {spec.sharding!r} on {spec.sharding.mesh.device}"
        for spec in (result, out)
    ]
    raise ShardingError(
        f"out= must be {texts[0]}, on the same communicator,\nbut is {texts[1]}.\n"
        "Make it with ms.empty(x.shape, x.dtype, sharding=target), or leave it out."
    )
