"""From two shardings to a schedule."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.errors import ShardingError
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape
from mpishard.layout.reductions import check_reducible
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape, checked_sharding
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.planner.boundary import Boundary, Modes, modes_for
from mpishard.planner.goal import goal_of
from mpishard.planner.patterns import Pattern, pattern_of
from mpishard.planner.reduce import Reduce
from mpishard.planner.route import Route
from mpishard.planner.schedule import Schedule
from mpishard.planner.steps import Move, check_scratch, checked_scratch, scratch_beside


def plan(
    shape: ShapeLike,
    dtype: DTypeLike,
    source: Sharding,
    target: Sharding,
    *,
    max_scratch: int | None = None,
    boundary: Boundary = None,
) -> Schedule:
    """The schedule that takes an array from `source` to `target`. Needs no MPI and no data.

    Unless terms are to be reduced, each rank receives exactly the bytes that it needs and lacks.
    `max_scratch` bounds the bytes that a rank may use beyond its source and result. Where only the
    halo differs, or `boundary` is given, the schedule ends by filling the target's ghost cells.
    """
    shape, dtype = checked_shape(shape), checked_dtype(dtype)
    have, want = (checked_sharding(sharding)._layout(shape) for sharding in (source, target))
    for sharding in (source, target):
        if sharding.partial:
            check_reducible(sharding.reduction, dtype)
    only_halo = have.halo != want.halo and have.without_halo().same_as(want.without_halo())
    modes = modes_for(boundary, want) if boundary is not None or only_halo else None
    if modes and "constant" in modes and want.partial:
        raise ShardingError(
            f"boundary='constant' would put the constant into every term of {target!r}.\n"
            "Reduce first, by planning to a sharding without partial=."
        )
    limit = checked_scratch(max_scratch)
    return _plan(shape, dtype, source._at(None), target._at(None), limit, modes)


def halo_step(
    layout: Layout, dtype: np.dtype[Any], modes: Modes, max_scratch: int | None = None
) -> Move:
    layout = layout.complete()  # Each term fills its own ghost cells, as each replica does.
    return Move(Pattern("update_halo"), Route(layout, layout, modes), dtype, max_scratch)


def window_step(
    source: Layout,
    target: Layout,
    windows: tuple[tuple[range, ...], ...],
    dtype: np.dtype[Any],
    modes: Modes | None = None,
) -> Move:
    """Gives the holders of each block of `target` its window, in a buffer apart from the source."""
    route = Route(source.without_halo(), target, modes, windows)
    return Move(Pattern("update_halo"), route, dtype, None)


def travelling_step(source: ArraySpec, target: ArraySpec) -> Move | Reduce | None:
    """The step of a move within an operation. None if every rank has its elements already."""
    have, want = source.layout, target.layout
    if source.sharding._partial:
        check_reducible(source.sharding._reduction, source.dtype)
    if not have.partial and _holds(have, want):
        return None
    step = _step(have, want, checked_dtype(source.dtype), limit := scratch_beside(target))
    if step:
        check_scratch(limit, step.least_scratch)
    return step if isinstance(step, Reduce) or source.dtype.itemsize else None


def _holds(source: Layout, target: Layout) -> bool:
    """Whether each rank's block of the target lies within its block of the source."""
    if (source.offsets == target.offsets and source.grid is target.grid) or 0 in source.shape:
        return True
    for rank, wanted in target.blocks.items():
        held = source.blocks.get(rank)
        lacks = held is None
        for dim, block in enumerate(wanted):
            start, stop = target.offsets[dim][block : block + 2]
            if start == stop:
                break
            if held and not lacks:
                low, high = source.offsets[dim][held[dim] : held[dim] + 2]
                lacks = start < low or high < stop
        else:
            if lacks:
                return False
    return True


@lru_cache(maxsize=128)
def _step(
    source: Layout, target: Layout, dtype: np.dtype[Any], max_scratch: int | None
) -> Move | Reduce | None:
    have, want = goal_of(source, target)
    if have.partial:
        return Reduce.between(have, want, dtype, max_scratch)
    if have != want and (pattern := pattern_of(route := Route(have, want))):
        return Move(pattern, route, dtype, max_scratch)
    return None


@lru_cache(maxsize=128)
def _plan(
    shape: Shape,
    dtype: np.dtype[Any],
    source: Sharding,
    target: Sharding,
    max_scratch: int | None,
    modes: Modes | None,
) -> Schedule:
    layout = target._layout(shape)
    step = _step(source._layout(shape), layout, dtype, max_scratch)
    steps: list[Move | Reduce] = [step] if step else []
    if modes is not None and layout.has_halo:
        steps.append(halo_step(layout, dtype, modes, max_scratch))
    check_scratch(max_scratch, max((step.least_scratch for step in steps), default=0))
    return Schedule(shape, dtype, source, target, tuple(steps), modes)
