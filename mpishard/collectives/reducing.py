"""The collectives that combine blocks. Each converts to `dtype` first, and then reduces in it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpishard.collectives.group import Axes, Coordinates, Group, blocks_of, group_of, integer
from mpishard.executor.deferral import run_deferred
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.handshake import RIDER_BYTES, Rider
from mpishard.executor.runner import observed
from mpishard.layout.mesh import Mesh
from mpishard.layout.reductions import REDUCTIONS, checked_reduction
from mpishard.planner import group_steps as steps


def all_reduce(
    block: ArrayLike | None,
    mesh: Mesh,
    axes: Axes,
    reduction: str = "sum",
    dtype: DTypeLike | None = None,
) -> Array | None:
    """The elementwise reduction of all members' blocks, with the same bits on each."""
    # Solvers reduce a few numbers in every iteration, so look for a prepared call first.
    place: Any = getattr(mesh, "_place", None)
    term: Any = block
    key: Any
    try:
        key = (
            mesh._key,
            tuple(axes) if type(axes) is list else axes,
            reduction,
            dtype,
            type(term),
            term.shape,
            term.dtype,
            place,
        )
        rider = None if place.communicator.check_in else place.communicator.prepared.get(key)
    except (AttributeError, TypeError):
        key = rider = None
    if rider is None:
        group = group_of(mesh, axes)
        rider = _rider(group, block, checked_reduction(reduction), dtype)
        if rider is None:
            return group.run(steps.all_reduce, block, reduction, dtype=dtype)
        # Assigning a scalar checks its range, where astype wraps.
        if key is not None and isinstance(
            block, np.ndarray | np.generic if dtype is None else np.ndarray
        ):
            place.communicator.prepare(key, rider)
        else:
            term = group.adopt(block, dtype)
    run_deferred()
    result: Array | None = observed(rider, rider.run, term)
    if result is None:
        steps.all_reduce(blocks_of(rider.findings()), reduction)  # Raises, and says what differs.
    return result


def reduce_scatter(
    block: ArrayLike | None,
    mesh: Mesh,
    axes: Axes,
    scatter_axis: int = 0,
    reduction: str = "sum",
    dtype: DTypeLike | None = None,
) -> Array | None:
    """On member k, the k-th of equal pieces of the reduction."""
    axis, reduction = integer(scatter_axis, "scatter_axis"), checked_reduction(reduction)
    return group_of(mesh, axes).run(steps.reduce_scatter, block, axis, reduction, dtype=dtype)


def reduce(
    block: ArrayLike | None,
    mesh: Mesh,
    axes: Axes,
    root: Coordinates = 0,
    reduction: str = "sum",
    dtype: DTypeLike | None = None,
) -> Array | None:
    """As `all_reduce` on the root, and None elsewhere."""
    group = group_of(mesh, axes)
    member, reduction = group.position(root, "root"), checked_reduction(reduction)
    return group.run(steps.reduce, block, member, reduction, dtype=dtype)


def _rider(
    group: Group, block: ArrayLike | None, reduction: str, dtype: DTypeLike | None
) -> Rider | None:
    """The short way, if it is open to this call. Members that agree on the call all take it."""
    if group.place.communicator.check_in or group.place.communicator.checks:
        return None
    communicator = group.communicator() if group.size > 1 else None
    large = getattr(block, "size", 0) > RIDER_BYTES
    if large or communicator is None or communicator.algorithm or group.place.device != "cpu":
        return None
    try:
        term = group.adopt(block, dtype)
    except (TypeError, ValueError):
        return None  # The long way raises it on all members.
    if not 0 < term.nbytes <= RIDER_BYTES or term.dtype.kind not in REDUCTIONS[reduction].kinds:
        return None
    key = Rider, reduction, term.shape, term.dtype
    return communicator.routine(
        key, Rider, communicator, ("all_reduce", reduction), reduction, term
    )
