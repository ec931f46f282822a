"""Compiles a function without running it, for arrays or for their descriptions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.absent import absent_ranks
from mpishard.executor.context import Place, current, place_of, placed_sharding
from mpishard.executor.deferral import run_deferred
from mpishard.graph.jit.program import Program
from mpishard.graph.runtime.cache import CachedFunction
from mpishard.graph.serialization.interface import Source, interface_of
from mpishard.graph.trace.calls import Trace, traced
from mpishard.graph.trace.guards import is_number
from mpishard.graph.trace.signature import is_plain_array
from mpishard.graph.trace.trees import flatten, mapped
from mpishard.layout import spec
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape, checked_sharding
from mpishard.layout.splits import everybody, rank_count
from mpishard.ops.core.stack import pushed, require_values


class ArraySpec(spec.ArraySpec):
    """An array's shape, dtype and sharding, which stand for the array in `jit(f).lower`.

    The sharding may be on a bare `Mesh` of any size; lowering then needs no MPI.
    """

    __slots__ = ()

    def __new__(cls, shape: ShapeLike, dtype: DTypeLike, sharding: Sharding) -> ArraySpec:
        sample = np.empty(0, spec.checked_dtype(dtype))  # As in `zeros`, "U" gets a length.
        sizes = checked_shape(shape) + sample.shape[1:]
        checked_sharding(sharding)._layout(sizes)  # Raises if it does not fit the shape.
        return tuple.__new__(cls, (sizes, sample.dtype, sharding))


def lowered(
    function: CachedFunction, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Program:
    require_values("lower cannot be called", "Call it outside the compiled function.")
    run_deferred()
    with pushed(None), _ranks_for(flatten((arguments, keywords))[0]) as place:
        call = mapped(lambda leaf: _placed(leaf, place), (arguments, keywords))
        trace = _traced(function, *call)
        graph, interface, unsaveable = trace.graph, interface_of(trace, call), None
        if trace.captured:
            unsaveable = "a captured sharded array, which could be an argument"
        elif trace.results.changes_containers:
            unsaveable = "a change to a list, dict or dataclass, whose new items it could return"

        elif not all(is_current for _, is_current in trace.results.writes):
            unsaveable = "a write to a reshaped copy of an argument, which that would not get"

        def run(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            interface.matched(graph, (arguments, keywords), {})
            return function(*arguments, **keywords)

        name = getattr(function, "__name__", "function")
        return Program(Source(name, graph, interface, place, unsaveable), run)


@contextmanager
def _ranks_for(leaves: list[Any]) -> Iterator[Place]:
    """Those of the arguments; or if their meshes are all bare, as many absent ones."""
    meshes = [mesh for mesh in map(_mesh_of, leaves) if mesh]
    running = [mesh for mesh in meshes if mesh._place]
    if running or not meshes:
        yield place_of(running[0] if running else current().default_mesh)
        return
    with absent_ranks(max(map(rank_count, meshes))) as place:
        place.context.chosen_mesh = everybody(meshes[0]._at(place))
        yield place


def _traced(compiled: CachedFunction, arguments: Sequence[Any], keywords: dict[str, Any]) -> Trace:
    """Where only a real array or number will do, those are fixed."""
    try:
        return traced(compiled._function, arguments, keywords)
    except (TypeError, AttributeError):
        leaves, _ = flatten((tuple(arguments), keywords))
        arrays = [n for n, leaf in enumerate(leaves) if is_plain_array(leaf)]
        numbers = [n for n, leaf in enumerate(leaves) if is_number(leaf)]
        for fixed in filter(None, (arrays, numbers and arrays + numbers)):
            with suppress(TypeError, AttributeError, ValueError):
                return traced(compiled._function, arguments, keywords, fixed=fixed)
        raise


def _mesh_of(leaf: Any) -> Mesh | None:
    if isinstance(leaf, ShardedArray | spec.ArraySpec):
        return leaf.sharding.mesh
    return leaf.mesh if isinstance(leaf, Sharding) else leaf if isinstance(leaf, Mesh) else None


def _placed(leaf: Any, place: Place) -> Any:
    if not isinstance(leaf, spec.ArraySpec):
        return leaf
    return spec.ArraySpec(leaf.shape, leaf.dtype, placed_sharding(leaf.sharding, place))
