"""Messages on a socket: a frame of JSON, and then raw buffers in frames of their own.

The framing and the handshake are those of `multiprocessing.connection`, and only its calls for bytes
are used, so nothing is unpickled.
"""

from __future__ import annotations

import json
import os
import select
import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

import numpy as np

from mpishard.errors import ShardingError
from mpishard.executor.transport.interface import Bytes
from mpishard.planner.units import size_text

MAX_TEXT_BYTES = 64 << 20
MAX_BUFFER_BYTES = 16 << 30
"""Of all buffers of a message together."""
HANDSHAKE_SECONDS = 10
STALL_SECONDS = 60
LARGE_BYTES = 16 << 20
"""From here on, it pays to find out first whether there is room."""
_FRAME_BYTES = 1 << 20

BROKEN = (OSError, EOFError, ValueError, RecursionError, MemoryError)
"""What a lost connection, or garbage on it, can raise."""


def release() -> str:
    """The messages may change from one release to the next, so both ends must have the same."""
    return version("mpishard")


class Message(NamedTuple):
    fields: dict[str, Any]
    buffers: Sequence[Bytes]
    text: bytes

    @classmethod
    def of(cls, fields: dict[str, Any], buffers: Sequence[Bytes] = ()) -> Message:
        text = json.dumps(fields | {"buffers": list(map(len, buffers))}).encode()
        check_size(len(text), MAX_TEXT_BYTES, "text")
        check_size(sum(map(len, buffers)), MAX_BUFFER_BYTES, "plain arrays")
        return cls(fields, buffers, text)

    @classmethod
    def announced(cls, text: bytes) -> Message:
        """With room for the buffers, which are yet to come."""
        fields = json.loads(text.decode())
        sizes = fields.get("buffers") if type(fields) is dict else None
        if sizes == []:
            return cls(fields, (), text)
        if type(sizes) is not list or not all(type(n) is int and n >= 0 for n in sizes):
            raise ValueError("this is no message")
        check_size(sum(sizes), MAX_BUFFER_BYTES, "plain arrays")
        return cls(fields, [np.empty(size, np.uint8) for size in sizes], text)


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise ShardingError(
            f"this would pass {size_text(size)} of {what} between the client and the service, and "
            f"the limit is {size_text(limit)}.\nTake a slice at a time, or use ms.load and ms.save."
        )


class Wire:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._frames = connected, Connection(os.dup(connected.fileno()))
        self._arrival = select.poll()
        self._arrival.register(connected, select.POLLIN)

    def shake_hands(self, key: bytes, *, serving: bool) -> bool:
        """Whether both ends have shown, in time, that they hold the key."""
        turns = (deliver_challenge, answer_challenge)
        deadline = threading.Timer(HANDSHAKE_SECONDS, self.hang_up)
        deadline.daemon = True
        deadline.start()
        try:
            for turn in turns if serving else reversed(turns):
                turn(self._frames, key)
        except (*BROKEN, AuthenticationError, AssertionError):
            return False
        finally:
            deadline.cancel()
        return True

    def give_up_on_stalls(self) -> None:
        """From now on, a peer that falls silent within a message counts as gone."""
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", STALL_SECONDS, 0))

    def send(self, message: Message) -> None:
        self._frames.send_bytes(message.text)
        for buffer in message.buffers:
            for start in range(0, len(buffer), _FRAME_BYTES):
                self._frames.send_bytes(buffer[start : start + _FRAME_BYTES].data)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether a message has begun to arrive, or the peer has gone. It consumes nothing."""
        return bool(self._arrival.poll(seconds and seconds * 1000))

    def receive(self) -> Message:
        message = Message.announced(self._frames.recv_bytes(MAX_TEXT_BYTES))
        for buffer in message.buffers:
            for start in range(0, len(buffer), _FRAME_BYTES):
                buffer.data[start : start + _FRAME_BYTES] = self._frames.recv_bytes(_FRAME_BYTES)
        return message

    def hang_up(self) -> None:
        """Also wakes any thread that waits on it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._frames.close()
        self._socket.close()
