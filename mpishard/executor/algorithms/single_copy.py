"""Within a node, a receiver takes a large message straight from the sender's block.

The sender offers its box's address and strides, and leaves the box alone until the answer comes.
Only the receiver sees the strides at both ends, so it decides; what it declines goes in chunks.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mpishard.executor.algorithms.stage import Stage
from mpishard.executor.communicator import Communicator
from mpishard.executor.transport import peer_memory
from mpishard.layout.box import index_of
from mpishard.planner.parts import Message

# Below these, the two extra messages and the kernel's cost per row outweigh the copies saved.
_LEAST_MESSAGE = 256 << 10
_LEAST_ROW = 4 << 10


def is_candidate(message: Message, itemsize: int, neighbours: Mapping[int, int]) -> bool:
    """Both ends of a message give the same answer."""
    return (
        message.peer in neighbours
        and len(message.pieces) == 1
        and message.elements * itemsize >= _LEAST_MESSAGE
    )


def transfer(
    sends: Sequence[Message],
    receives: Sequence[Message],
    stage: Stage,
    communicator: Communicator,
    tag: int,
    meanwhile: Callable[[], None],
) -> tuple[list[Message], list[Message]]:
    """Move what can be read directly. Returns the sends and the receives that are left."""
    transport, neighbours = communicator.transport, communicator.neighbours
    views = [stage.target[index_of(message.pieces[0].target)] for message in receives]
    offers = [np.empty(1 + view.ndim, np.int64) for view in views]
    offered = [
        transport.irecv(offer.view(np.uint8), message.peer, tag)
        for message, offer in zip(receives, offers)
    ]
    given, taken = np.zeros((len(sends), 1), np.uint8), np.zeros((len(receives), 1), np.uint8)
    pending = []
    for message, answer in zip(sends, given):
        view = stage.source[index_of(message.pieces[0].source)]
        offer = np.array([view.ctypes.data, *view.strides], np.int64)
        pending.append(transport.isend(offer.view(np.uint8), message.peer, tag))
        pending.append(transport.irecv(answer, message.peer, tag))
    meanwhile()
    for message, view, offer, request, answer in zip(receives, views, offers, offered, taken):
        transport.wait([request])
        address, *strides = offer.tolist()
        _, row = peer_memory.row_length(view.shape, view.itemsize, view.strides, strides)
        if row >= _LEAST_ROW:
            peer_memory.read(neighbours[message.peer], address, strides, view)
            answer[0] = True
        pending.append(transport.isend(answer, message.peer, tag))
    transport.wait(pending)
    return (
        [message for message, answer in zip(sends, given) if not answer[0]],
        [message for message, answer in zip(receives, taken) if not answer[0]],
    )
