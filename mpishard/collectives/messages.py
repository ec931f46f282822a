"""`send` and `recv`, which only the two ranks concerned call."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mpishard.collectives.group import Axes, Coordinates, Group, group_of
from mpishard.executor.deferral import run_deferred
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.protocols.mail import Mail
from mpishard.executor.runner import observed
from mpishard.layout.mesh import Mesh


def send(block: ArrayLike, mesh: Mesh, axes: Axes, destination: Coordinates = 0) -> Array | None:
    """Send a copy of the block to one member, without waiting for its `recv`. Returns the block."""
    group = group_of(mesh, axes)
    peer = _peer(group, destination, "destination")
    if peer is None:
        return None
    array = group.adopt(block)
    if group.axes:
        mail = Mail("send", group.place.communicator, peer)
        _run(mail, mail.send, np.array(to_host(array), order="C"), group)
    return array


def recv(block: ArrayLike, mesh: Mesh, axes: Axes, source: Coordinates = 0) -> Array | None:
    """The next block that one member has sent here. `block` gives only its shape and dtype."""
    group = group_of(mesh, axes)
    peer = _peer(group, source, "source")
    if peer is None:
        return None
    like = group.adopt(block)
    if not group.axes:
        return like
    communicator, received = group.place.communicator, np.empty(like.shape, like.dtype)
    mail = Mail("recv", communicator, peer, received.nbytes * (peer != communicator.rank))
    _run(mail, mail.receive, received, group)
    return group.place.buffers.adopt(received)


def _run(mail: Mail, action: Callable[[Array], None], block: Array, group: Group) -> None:
    if group.size == 1:  # A letter to oneself is still delivered, but is no step.
        action(block)
    else:
        observed(mail, action, block)


def _peer(group: Group, coordinates: Coordinates, what: str) -> int | None:
    run_deferred()
    position = group.position(coordinates, what)
    members = group.place.communicator.members(group.mesh, group.axes)
    return None if members is None else members[position]
