"""Rank 0's socket. It admits one client at a time, and keeps strangers out of that client's way."""

import errno
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from mpishard.errors import LaunchError
from mpishard.service.address import Address
from mpishard.service.wire import BROKEN, Message, Wire, release

MOST_HANDSHAKES = 64
_SEAT_SECONDS = 2  # Time for the ranks to clear up after a client that has just left.


class Server:
    def __init__(self, where: str | tuple[str, int], rank_count: int) -> None:
        self._listener, where = _listening(where)
        self.address = Address(where, secrets.token_hex(32), socket.gethostname())
        self._greeting = {"release": release(), "ranks": rank_count}
        self._strangers: dict[Wire, None] = {}
        self._seat = threading.Lock()
        self._admitted: SimpleQueue[Wire | None] = SimpleQueue()
        self._client: Wire | None = None
        threading.Thread(target=self._accept, daemon=True).start()

    def next_client(self) -> bool:
        """Sees the last one out, and waits for another. False once the server is closed."""
        if self._client:
            self._client.close()
            self._seat.release()
        self._client = self._admitted.get()
        return self._client is not None

    def receive(self) -> Message | None:
        """None if the client has gone, or has sent what is no message."""
        assert self._client
        try:
            while True:
                self._client.wait()
                if "interrupt" not in (message := self._client.receive()).fields:
                    return message
        except BROKEN:
            self._client.hang_up()
            return None

    def has_news(self) -> bool:
        """While a client waits for a reply, that can only be its interrupt, or its going."""
        assert self._client
        return self._client.wait(0)

    def send(self, message: Message) -> None:
        assert self._client
        try:
            self._client.send(message)
        except OSError:
            self._client.hang_up()

    def close(self) -> None:
        """Any thread or signal handler may call it."""
        self._admitted.put(None)
        if self._client:
            self._client.hang_up()

    def _accept(self) -> None:
        while True:
            try:
                wire = Wire(self._listener.accept()[0])
            except OSError:  # The caller has hung up already, or no file descriptor is free.
                time.sleep(0.01)
                continue
            self._strangers[wire] = None
            for oldest in list(self._strangers)[:-MOST_HANDSHAKES]:
                oldest.hang_up()
            threading.Thread(target=self._greet, args=(wire,), daemon=True).start()

    def _greet(self, wire: Wire) -> None:
        has_key = wire.shake_hands(self.address.key.encode(), serving=True)
        del self._strangers[wire]
        seated = has_key and self._seat.acquire(timeout=_SEAT_SECONDS)
        if has_key:
            with suppress(OSError):
                wire.give_up_on_stalls()
                wire.send(Message.of(self._greeting | {"busy": not seated}))
        if seated:
            self._admitted.put(wire)
        else:
            wire.close()


def _listening(where: str | tuple[str, int]) -> tuple[socket.socket, str | tuple[str, int]]:
    """The socket, and the address at which a client finds it."""
    try:
        if isinstance(where, str):
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(where)
            os.chmod(where, 0o600)
            listener.listen()
            return listener, where
        family, *_, resolved = socket.getaddrinfo(*where, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(resolved, family=family)
    except OSError as error:
        advice = "Set TMPDIR to a short path." if isinstance(where, str) else "Try --port 0."
        if not isinstance(where, str) and error.errno != errno.EADDRINUSE:
            advice = "Give --host an address of rank 0's machine, and --port one above 1023."
        raise LaunchError(f"cannot listen on {where}: {error}.\n{advice}") from None
    host, port = listener.getsockname()[:2]
    return listener, (socket.gethostname() if host in ("0.0.0.0", "::") else host, port)
