"""Messages from one rank to another, in which no third rank takes part."""

from typing import Any

import numpy as np

from mpishard.errors import MismatchError, who_has_what
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.executor.sites import user_site
from mpishard.executor.transport.interface import LARGEST_MESSAGE, Bytes
from mpishard.layout.box import Shape
from mpishard.planner.printing import array_text

_TAG = 32_002
_LABEL_BYTES = 256
_LAST_LABEL = np.zeros(_LABEL_BYTES, np.uint8)


class Interrupted(BaseException):
    """Ends a `recv` within `shard_map` when another rank has failed. That rank's error takes over."""


class Mail:
    """One send or receive, as a step that a profile can see."""

    def __init__(self, op: str, communicator: Communicator, peer: int, size: int = 0) -> None:
        self.op, self.communicator, self.bytes_received, self._peer = op, communicator, size, peer

    def send(self, block: Array) -> None:
        """Takes over `block`, a contiguous copy on the host, and returns at once."""
        for chunk in (_label(block.shape, block.dtype), *_chunks(block)):
            self.communicator.transport.send_and_forget(chunk, self._peer, _TAG)

    def receive(self, into: Array) -> None:
        communicator, peer = self.communicator, self._peer
        label = _next_label(communicator, peer, heed_alarm=communicator.check_in is not None)
        if label is None:
            waiting = [(communicator.rank, f"{user_site()}: recv"), (peer, "finished")]
            raise MismatchError(
                f"recv waits for a block that will never come:\n{who_has_what(sorted(waiting))}\n"
                "Every recv needs its send."
            )
        fits = np.array_equal(label, _label(into.shape, into.dtype))
        # A wrong message is taken too, so that the next one is not mistaken for it.
        _take(communicator, peer, label, into if fits else None)
        if not fits:
            sent = label[8:].tobytes().decode(errors="replace").rstrip()
            raise MismatchError(
                f"recv expects {array_text(into.shape, into.dtype)}, but rank {self._peer} sent "
                f"{sent}.\nGive recv a block with the shape and dtype of the one that is sent."
            )


def stop_sending(communicator: Communicator) -> None:
    """Tells every rank that no more letters will come from this one."""
    for peer in range(communicator.size):
        communicator.transport.send_and_forget(_LAST_LABEL, peer, _TAG)


def discard_letters(communicator: Communicator) -> None:
    """Once all ranks have stopped sending, takes what nobody has received. Then they may send again."""
    for peer in range(communicator.size):
        while (label := _next_label(communicator, peer, heed_alarm=False)) is not None:
            _take(communicator, peer, label, None)
    communicator.silent_ranks.clear()


def _next_label(communicator: Communicator, peer: int, heed_alarm: bool) -> Bytes | None:
    """None if the peer has stopped sending."""
    if peer in communicator.silent_ranks:
        return None
    transport, label = communicator.transport, np.empty(_LABEL_BYTES, np.uint8)
    if not heed_alarm:
        transport.wait([transport.irecv(label, peer, _TAG)])
    elif not transport.receive_unless_alarmed(label, peer, _TAG):
        raise Interrupted
    if label.any():
        return label
    communicator.silent_ranks.add(peer)
    return None


def _take(communicator: Communicator, peer: int, label: Bytes, into: Array | None) -> None:
    transport = communicator.transport
    room = np.empty(label[:8].view("<i8")[0], np.uint8) if into is None else into
    transport.wait([transport.irecv(chunk, peer, _TAG) for chunk in _chunks(room)])


def _label(shape: Shape, dtype: np.dtype[Any]) -> Bytes:
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    text = size.to_bytes(8, "little") + array_text(shape, dtype).encode()
    return np.frombuffer(text[:_LABEL_BYTES].ljust(_LABEL_BYTES), np.uint8)


def _chunks(block: Array) -> list[Bytes]:
    data = block.reshape(-1).view(np.uint8) if block.nbytes else np.empty(0, np.uint8)
    return [data[start : start + LARGEST_MESSAGE] for start in range(0, data.size, LARGEST_MESSAGE)]
