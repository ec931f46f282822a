"""The collectives that only move elements."""

from numpy.typing import ArrayLike

from mpishard.collectives.group import Axes, Coordinates, axis_numbers, group_of, integer
from mpishard.errors import ShardingError
from mpishard.executor.memory.buffers import Array
from mpishard.layout.mesh import Mesh
from mpishard.planner import group_steps as steps


def all_gather(
    block: ArrayLike | None, mesh: Mesh, axes: Axes, gather_axis: int = 0
) -> Array | None:
    """All members' blocks, concatenated. Their lengths along `gather_axis` may differ."""
    return group_of(mesh, axes).run(steps.all_gather, block, integer(gather_axis, "gather_axis"))


def all_slice(block: ArrayLike | None, mesh: Mesh, axes: Axes, slice_axis: int = 0) -> Array | None:
    """On member k, the k-th of equal pieces of its own block. No data moves."""
    return group_of(mesh, axes).run(steps.all_slice, block, integer(slice_axis, "slice_axis"))


def all_to_all(
    block: ArrayLike | None, mesh: Mesh, axes: Axes, split_axis: int = 0, concat_axis: int = 0
) -> Array | None:
    """On member k, the k-th of equal pieces of every member's block, concatenated."""
    split, concat = integer(split_axis, "split_axis"), integer(concat_axis, "concat_axis")
    return group_of(mesh, axes).run(steps.all_to_all, block, split, concat)


def broadcast(
    block: ArrayLike | None, mesh: Mesh, axes: Axes, root: Coordinates = 0
) -> Array | None:
    """The root's block. The other members' are ignored, and may be None."""
    group = group_of(mesh, axes)
    member = group.position(root, "root")
    return group.run(steps.broadcast, block, member, only_from=member)


def gather(
    block: ArrayLike | None, mesh: Mesh, axes: Axes, gather_axis: int = 0, root: Coordinates = 0
) -> Array | None:
    """As `all_gather` on the root, and None elsewhere."""
    group = group_of(mesh, axes)
    return group.run(
        steps.gather, block, integer(gather_axis, "gather_axis"), group.position(root, "root")
    )


def scatter(
    block: ArrayLike | None, mesh: Mesh, axes: Axes, scatter_axis: int = 0, root: Coordinates = 0
) -> Array | None:
    """On member k, the k-th of equal pieces of the root's block. The others' may be None."""
    group = group_of(mesh, axes)
    member = group.position(root, "root")
    return group.run(
        steps.scatter, block, integer(scatter_axis, "scatter_axis"), member, only_from=member
    )


def shift(
    block: ArrayLike | None,
    mesh: Mesh,
    axes: Axes,
    shift_axis: str | int,
    offset: int = 1,
    rotate: bool = False,
) -> Array | None:
    """The block from `offset` steps back along the mesh axis `shift_axis`, as in `numpy.roll`.

    Without `rotate`, members that have nobody so far back get None.
    """
    if not set(group_of(mesh, axes).axes) >= set(along := axis_numbers(mesh, [shift_axis])):
        raise ShardingError(
            f"shift_axis={shift_axis!r} is not among axes={axes!r}.\n"
            "Add it there, or shift along one of those."
        )
    return group_of(mesh, along).run(steps.shift, block, integer(offset, "offset"), bool(rotate))
