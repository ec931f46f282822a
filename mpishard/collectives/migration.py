"""`exchange`: each row goes to a member of its own."""

import numpy as np
from numpy.typing import ArrayLike

from mpishard.collectives.group import Axes, Group, blocks_of, group_of
from mpishard.errors import MismatchError, ShardingError, who_has_what
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.protocols.counted import CountedExchange
from mpishard.executor.protocols.handshake import Found, handshake
from mpishard.layout.mesh import Mesh


def exchange(
    rows: ArrayLike | None, mesh: Mesh, axes: Axes, destinations: ArrayLike
) -> Array | None:
    """Send row i to the member at position `destinations[i]`: that is how particles migrate.

    Returns the rows received, in the senders' order and then in their own. Over all axes, in order, of
    a mesh made without `ranks=`, positions are ranks, so `Sharding.owner` gives the destinations.
    """
    group = group_of(mesh, axes)
    group.announce("exchange")
    if group.size == 1:
        return None if group.mesh.coords is None else _checked(group, rows, destinations)[0]
    communicator = group.communicator()
    if communicator is None:
        return None
    array: Array = np.empty(0)
    members: Array = np.empty(0)

    def describe() -> Found:
        nonlocal array, members
        array, members = _checked(group, rows, destinations)
        return array.shape[1:], array.dtype

    row_shapes, _ = blocks_of(handshake(communicator, ("exchange",), describe))
    if len(set(row_shapes)) > 1:
        raise MismatchError(
            f"the members' rows differ in shape:\n{who_has_what(enumerate(row_shapes), 'member')}\n"
            "Give all the same shape after the first axis, also where there are no rows."
        )
    buffers, counts = group.place.buffers, np.bincount(members, minlength=group.size).tolist()
    sorted_rows = array.take(buffers.adopt(np.argsort(members, kind="stable")), axis=0)
    return CountedExchange(communicator, buffers, counts).forth(sorted_rows)


def _checked(group: Group, rows: ArrayLike | None, destinations: ArrayLike) -> tuple[Array, Array]:
    array, members = group.adopt(rows), to_host(destinations)
    if (
        not array.ndim
        or members.shape != array.shape[:1]
        or (members.size and members.dtype.kind not in "iu")
    ):
        raise ShardingError(
            f"exchange was given rows of shape {array.shape}, and destinations of shape "
            f"{members.shape} and dtype {members.dtype}.\nGive one integer for each row."
        )
    strays = members[(members < 0) | (members >= group.size)]
    if strays.size:
        raise ShardingError(
            f"a row is bound for member {strays[0]}, but the group has {group.size} members.\n"
            f"Give positions in the group, from 0 to {group.size - 1}."
        )
    # NumPy sorts integers of up to 16 bits by radix, several times faster.
    return array, members.astype(np.min_scalar_type(group.size))
