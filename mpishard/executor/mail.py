"""Messages from one rank to another, in which no third rank takes part."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.errors import MismatchError
from mpishard.executor.buffers import Array
from mpishard.executor.communicator import Communicator
from mpishard.executor.transport import Bytes
from mpishard.layout.box import Shape
from mpishard.planner.printing import array_text

_TAG = 32_002
_LABEL_BYTES = 256
_LARGEST_PARCEL = 1 << 30  # Some MPIs take no count of 2^31 or more.


class Mail:
    """One send or receive, as a step that a profile can see."""

    def __init__(self, op: str, communicator: Communicator, peer: int, size: int = 0) -> None:
        self.op, self.communicator, self.bytes_received, self._peer = op, communicator, size, peer

    def send(self, block: Array) -> None:
        """Takes over `block`, a contiguous copy on the host, and returns at once."""
        for parcel in (_label(block.shape, block.dtype), *_parcels(block)):
            self.communicator.transport.send_and_forget(parcel, self._peer, _TAG)

    def receive(self, into: Array) -> None:
        transport = self.communicator.transport
        label, expected = np.empty(_LABEL_BYTES, np.uint8), _label(into.shape, into.dtype)
        transport.wait([transport.irecv(label, self._peer, _TAG)])
        fits = np.array_equal(label, expected)
        # A wrong message is taken too, so that the next one is not mistaken for it.
        room = into if fits else np.empty(label[:8].view("<i8")[0], np.uint8)
        transport.wait([transport.irecv(parcel, self._peer, _TAG) for parcel in _parcels(room)])
        if not fits:
            sent = label[8:].tobytes().decode(errors="replace").rstrip()
            raise MismatchError(
                f"recv expects {array_text(into.shape, into.dtype)}, but rank {self._peer} sent "
                f"{sent}.\nGive recv a block with the shape and dtype of the one that is sent."
            )


def _label(shape: Shape, dtype: np.dtype[Any]) -> Bytes:
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    text = size.to_bytes(8, "little") + array_text(shape, dtype).encode()
    return np.frombuffer(text[:_LABEL_BYTES].ljust(_LABEL_BYTES), np.uint8)


def _parcels(block: Array) -> list[Bytes]:
    data = block.reshape(-1).view(np.uint8) if block.nbytes else np.empty(0, np.uint8)
    return [data[start : start + _LARGEST_PARCEL] for start in range(0, data.size, _LARGEST_PARCEL)]
