"""Schedules as JSON. docs/plans.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

import mpishard.codec as codec
from mpishard.errors import whole_numbers
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, checked_shape
from mpishard.layout.spec import checked_dtype
from mpishard.planner.boundary import Modes, modes_for
from mpishard.planner.patterns import Pattern
from mpishard.planner.reduce import Reduce
from mpishard.planner.route import Route
from mpishard.planner.steps import Move, checked_scratch

FORMAT = codec.Format("mpishard.schedule", 1)


MAX_RANKS = 1 << 20

_MOVES = ("all_slice", "all_gather", "all_to_all", "permute", "exchange", "update_halo")
_REDUCTIONS = ("all_reduce", "reduce_scatter")


def dumps(
    shape: Shape,
    dtype: np.dtype[Any],
    source: Sharding,
    target: Sharding,
    steps: Sequence[Move | Reduce],
    boundary: Modes | None,
) -> str:
    ends = {"source": sharding_fields(source), "target": sharding_fields(target)}
    way = {"boundary": boundary, "steps": list(map(_from_step, steps))}
    return json.dumps(FORMAT.header | codec.array_fields(shape, dtype) | ends | way)


def loads(text: str | bytes) -> tuple[Any, ...]:
    """The arguments of `dumps`."""
    writers = "Schedule.to_json() or `mpishard plan --json`"
    return FORMAT.read(text, _schedule, "a schedule", writers)


def _schedule(fields: Any) -> tuple[Any, ...]:
    shape = checked_shape(fields["shape"])
    dtype = checked_dtype(codec.read_dtype(fields["dtype"]))
    source, target = read_sharding(fields["source"]), read_sharding(fields["target"])
    source._layout(shape)  # Raises if it does not fit.
    layout = target._layout(shape)
    boundary = None if fields["boundary"] is None else modes_for(fields["boundary"], layout)
    steps = tuple(_step(each, shape, dtype) for each in fields["steps"])
    return shape, dtype, source, target, steps, boundary


def _from_step(step: Move | Reduce) -> dict[str, Any]:
    fields: dict[str, Any] = {"op": step.op, "max_scratch": step.max_scratch}
    if isinstance(step, Reduce):
        layouts = {"source": step.source, "shares": step.shares, "target": step.target}
    else:
        layouts = {"source": step.route.source, "target": step.route.target}
        fields |= step.pattern._asdict() | {"boundary": step.route.modes}
    return fields | {name: _from_layout(layout) for name, layout in layouts.items()}


def _step(fields: Any, shape: Shape, dtype: np.dtype[Any]) -> Move | Reduce:
    op, limit = fields["op"], checked_scratch(fields["max_scratch"])
    if op not in _MOVES + _REDUCTIONS:
        raise ValueError(f"there is no step called {op!r}")
    source, target = _layout(fields["source"], shape), _layout(fields["target"], shape)
    if op in _REDUCTIONS:
        step = Reduce(source, _layout(fields["shares"], shape), target, dtype, limit)
        if step.op != op or not source.partial:
            raise ValueError(f"a step is called {op}, but its layouts do not make it one")
        return step
    axes, joined, split = (whole_numbers(fields[name], name) for name in Pattern._fields[1:])
    if max(axes, default=-1) >= len(source.mesh.shape):
        raise ValueError(f"a step runs over the axes {axes}, but its mesh is {source.mesh!r}")
    modes = None if fields["boundary"] is None else modes_for(fields["boundary"], target)
    return Move(Pattern(op, axes, joined, split), Route(source, target, modes), dtype, limit)


def _from_layout(layout: Layout) -> dict[str, Any]:
    """A layout is stored as the sharding that spells out its cuts."""

    def named(axes: tuple[int, ...]) -> list[str]:
        return [layout.mesh.names[axis] for axis in axes]

    sharding = Sharding(
        layout.mesh,
        *map(named, layout.axes),
        halo=layout.halo,
        cuts=dict(enumerate(layout.offsets)),
        partial=named(layout.partial),
        reduction=layout.reduction,
    )
    return sharding_fields(sharding) | {"vacant": named(layout.vacant)}


def _layout(fields: Any, shape: Shape) -> Layout:
    layout = read_sharding(fields)._layout(shape)
    vacant = tuple(layout.mesh.names.index(name) for name in fields["vacant"])
    if len(set(vacant) & set(layout.spare_axes) - set(layout.partial)) != len(vacant):
        raise ValueError(f"the axes {fields['vacant']} are vacant, but are in use or repeated")
    return replace(layout, vacant=vacant)


def sharding_fields(sharding: Sharding) -> dict[str, Any]:
    mesh = sharding.mesh
    ranks = mesh.ranks if mesh._lists_ranks else None
    return {
        "mesh": {"shape": mesh.shape, "names": mesh.names, "ranks": ranks},
        "axes": sharding.axes,
        "halo": sharding.halo,
        "cuts": sharding.cuts,
        "partial": sharding.partial,
        "reduction": sharding.reduction,
    }


def read_sharding(fields: Any) -> Sharding:
    grid = fields["mesh"]
    count = prod(whole_numbers(grid["shape"], "a mesh's shape", least=1))
    if count > MAX_RANKS:
        raise ValueError(f"a mesh has {count} ranks, and the limit is {MAX_RANKS}")
    return Sharding(
        Mesh(grid["shape"], grid["names"], ranks=grid["ranks"]),
        *fields["axes"],
        halo=fields["halo"],
        cuts={int(dim): rule for dim, rule in fields["cuts"].items()},
        partial=fields["partial"],
        reduction=fields["reduction"],
    )
