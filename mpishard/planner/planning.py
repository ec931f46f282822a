"""From two shardings to a schedule."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.errors import whole_number
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape, checked_sharding
from mpishard.layout.spec import checked_dtype
from mpishard.planner.boundary import Boundary, Modes, modes_for
from mpishard.planner.patterns import Pattern, pattern_of
from mpishard.planner.route import Route
from mpishard.planner.schedule import Schedule
from mpishard.planner.steps import Move, check_scratch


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

    Each rank receives exactly the bytes that it needs and lacks. `max_scratch` bounds the bytes
    that a rank may use beyond its source and result. Where only the halo differs, or `boundary`
    is given, the schedule ends by filling the target's ghost cells.
    """
    shape = checked_shape(shape)
    have, want = (checked_sharding(sharding)._layout(shape) for sharding in (source, target))
    only_halo = have.halo != want.halo and have.without_halo().same_as(want.without_halo())
    modes = modes_for(boundary, want) if boundary is not None or only_halo else None
    return _plan(
        shape,
        checked_dtype(dtype),
        source._at(None),
        target._at(None),
        checked_scratch(max_scratch),
        modes,
    )


def halo_step(
    layout: Layout, dtype: np.dtype[Any], modes: Modes, max_scratch: int | None = None
) -> Move:
    return Move(Pattern("update_halo"), Route(layout, layout, modes), dtype, max_scratch)


def checked_scratch(max_scratch: Any) -> int | None:
    if max_scratch is None:
        return None
    if isinstance(max_scratch, float) and max_scratch.is_integer():
        max_scratch = int(max_scratch)  # People write 4e6.
    return whole_number(max_scratch, "max_scratch, in bytes,")


@lru_cache(maxsize=128)
def _plan(
    shape: Shape,
    dtype: np.dtype[Any],
    source: Sharding,
    target: Sharding,
    max_scratch: int | None,
    modes: Modes | None,
) -> Schedule:
    steps = tuple(_steps(source._layout(shape), target._layout(shape), dtype, modes, max_scratch))
    check_scratch(max_scratch, max((step.least_scratch for step in steps), default=0))
    return Schedule(shape, dtype, source, target, steps)


def _steps(
    source: Layout,
    target: Layout,
    dtype: np.dtype[Any],
    modes: Modes | None,
    max_scratch: int | None,
) -> Iterator[Move]:
    have, want = _on_one_mesh(source.without_halo(), target.without_halo())
    if have != want:
        route = Route(have, want)
        if pattern := pattern_of(route):
            yield Move(pattern, route, dtype, max_scratch)
    if modes is not None and target.has_halo:
        yield halo_step(target, dtype, modes, max_scratch)


def _on_one_mesh(source: Layout, target: Layout) -> tuple[Layout, Layout]:
    """Both layouts in terms of one mesh where that can be done, so that collectives show."""
    if moved := target.on(source.mesh):
        return source, moved
    return source.on(target.mesh) or source, target
