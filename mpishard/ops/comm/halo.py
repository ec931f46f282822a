"""Primitives that fill ghost cells, and their adjoint."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpishard.errors import ShardingError
from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.choice import adjoint_for, algorithm_for, posted_for
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.runner import Exchange, Task
from mpishard.layout.box import Index, index_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import scalar_in
from mpishard.ops.core import Block, Spec, check_complete, primitive
from mpishard.ops.core.primitive import no_result
from mpishard.planner.boundary import Boundary, constant_boxes, ghost_boxes, modes_for
from mpishard.planner.planning import halo_step
from mpishard.planner.steps import Move


class _Routine(NamedTuple):
    algorithm: Algorithm
    constant: bool
    """Whether any rank has ghost cells that take a constant."""
    fills: list[Index]


def _complete(x: ArraySpec, *value: Spec, **parameters: Any) -> None:
    check_complete(x)


def _summable(x: ArraySpec, *, boundary: Boundary) -> None:
    if x.dtype.kind not in "biufcm":
        raise ShardingError(
            f"accumulate_halo adds elements, but this array has dtype {x.dtype}.\n"
            "Use it on an array of numbers."
        )
    check_complete(x)


def _steps(x: ArraySpec, *value: Spec, boundary: Boundary, **parameters: Any) -> list[Move]:
    return [halo_step(x.layout, x.dtype, modes_for(boundary, x.layout))] * x.layout.has_halo


def _adjoint_steps(x: ArraySpec, *, boundary: Boundary) -> list[Move]:
    forth = _steps(x, boundary=boundary)
    return [replace(each, pattern=each.pattern._replace(op="accumulate_halo")) for each in forth]


@primitive("update_halo", _complete, _steps, writes=(0,), aliases=())
def update_halo_p(result: None, x: Block, value: Any, *, boundary: Boundary) -> None:
    """`value` is an operand if it may change from call to call, and else a parameter."""
    task = _prepared(x, "update", boundary, value)
    if x.layout.has_halo:
        task.run()


def _at_once(bind: Callable[..., Any], *operands: Any, **parameters: Any) -> Exchange:
    bind(update_halo_p, *operands, **parameters)
    return Exchange(None)


@primitive("start_halo", _complete, _steps, writes=(0,), aliases=(), staged=_at_once, scope="rank")
def start_halo_p(result: None, x: Block, value: Any, *, boundary: Boundary) -> Exchange:
    x.exchange = Exchange(_prepared(x, "start", boundary, value))
    return x.exchange


@primitive("copy_halo", no_result, writes=(0,), aliases=())
def copy_halo_p(result: None, copy: Block, x: Block) -> None:
    """Gives a copy of an array its ghost cells too."""
    copy.padded[...] = x.padded


@primitive("accumulate_halo", _summable, _adjoint_steps, writes=(0,), aliases=())
def accumulate_halo_p(result: None, x: Block, *, boundary: Boundary) -> None:
    routine = _routine(x, "accumulate", boundary)
    x.before_write()
    if x.layout.has_halo:
        _task(x, routine.algorithm, x.padded, x.local).run()
    for box in routine.fills:
        x.padded[box] = 0


def _prepared(x: Block, kind: str, boundary: Boundary, value: Any) -> Task:
    """The exchange, once the constant is in place."""
    routine = _routine(x, kind, boundary)
    constant = _element(scalar_in(value), x.spec.dtype) if routine.constant else None
    x.before_write()
    for box in routine.fills:
        x.padded[box] = x.place.buffers.adopt(constant)
    return _task(x, routine.algorithm, x.local, x.padded)


def _task(x: Block, algorithm: Algorithm, source: Array, target: Array) -> Task:
    return x.recall(x, algorithm) or x.remember(
        x, algorithm, Task(algorithm, x.place.buffers, source, target)
    )


def _routine(x: Block, kind: str, boundary: Boundary) -> _Routine:
    # Anything but a name is checked first, which also makes it hashable.
    if boundary is not None and not isinstance(boundary, str):
        boundary = modes_for(boundary, x.layout)
    return x.place.communicator.routine(
        (kind, x.spec, boundary, x.place), _new_routine, x, kind, boundary
    )


def _new_routine(x: Block, kind: str, boundary: Boundary) -> _Routine:
    communicator, layout, adjoint = x.place.communicator, x.layout, kind == "accumulate"
    modes = modes_for(boundary, layout)
    step = halo_step(layout, x.spec.dtype, modes)
    algorithm = {"update": algorithm_for, "start": posted_for, "accumulate": adjoint_for}[kind](
        step, communicator, x.place.device
    )
    boxes = (ghost_boxes if adjoint else constant_boxes)(layout, modes, communicator.rank)
    fills = list(map(index_of, boxes)) if communicator.rank in layout.blocks else []
    return _Routine(algorithm, "constant" in modes, fills)


def _element(value: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    element = np.empty((), dtype)
    try:
        element[()] = to_host(value) if hasattr(value, "__cuda_array_interface__") else value
    except (TypeError, ValueError, OverflowError) as error:
        raise ShardingError(
            f"value={value!r} cannot be stored in an element of dtype {dtype} ({error}).\n"
            "Pass one value that the array can hold."
        ) from None
    return element
