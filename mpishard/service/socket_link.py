"""The client's end of the wire: one request at a time, and never half of one, even on Ctrl-C."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from mpishard.errors import LaunchError, ServiceError
from mpishard.executor.transport.interface import Bytes
from mpishard.service.address import Address
from mpishard.service.interrupts import Interrupts
from mpishard.service.link import Link
from mpishard.service.wire import BROKEN, HANDSHAKE_SECONDS, Message, Wire, release

T = TypeVar("T")

_TIDY_SECONDS = 0.5
_INTERRUPT, _NO_ANSWER = Message.of({"interrupt": True}), Message.of({})


class SocketLink(Link):
    def __init__(self, address: Address, last_words: Callable[[], str]) -> None:
        self._wire, rank_count = _admitted(address)
        super().__init__(rank_count, shares_files=isinstance(address.where, str))
        self._last_words = last_words

        self._loose_ends: deque[Message] = deque()
        """One message for each request that was given up. It makes the ranks leave that, and reply."""
        self._is_untidy, self._last_use = False, 0.0
        threading.Thread(target=self._tidy_when_idle, name="mpishard client", daemon=True).start()

    def request(
        self,
        fields: dict[str, Any],
        buffers: Sequence[Bytes],
        read: Callable[[Message], Any],
        answer: Callable[[dict[str, Any], Any], Message] = lambda *_: _NO_ANSWER,
    ) -> tuple[dict[str, Any], Any]:
        """Ctrl-C takes effect only in `answer`, and while waiting."""
        with self.lock, Interrupts() as interrupts:
            self._settle(interrupts)
            message = self._message(fields, buffers)
            while "call" in (reply := self._trade(message, interrupts)).fields:
                try:
                    message = interrupts.allowed_during(answer, reply.fields, read(reply))
                    self._settle(interrupts)
                except BaseException:
                    self._loose_ends.append(_NO_ANSWER)
                    raise
            return reply.fields, read(reply)

    def close(self) -> None:
        super().close()
        self._wire.hang_up()
        with self.lock:
            self._wire.close()

    def leave_to_parent(self) -> None:
        super().leave_to_parent()
        self._wire.close()

    def _trade(self, message: Message, interrupts: Interrupts) -> Message:
        self._transfer(self._wire.send, message)
        self._is_untidy = True
        try:
            interrupts.allowed_during(self._wire.wait)
        except BaseException:
            self._loose_ends.appendleft(_INTERRUPT)
            raise
        self._last_use = time.monotonic()
        return self._transfer(self._wire.receive)

    def _transfer(self, action: Callable[..., T], *arguments: Message) -> T:
        """Whatever stops a message halfway ends the connection."""
        if not self.ended:
            try:
                return action(*arguments)
            except BaseException as error:
                self._wire.hang_up()
                self.ended = self.ended or (
                    "the connection to the service is lost, and its arrays with it: the service was "
                    f"stopped, or a rank has died.\n{self._last_words()}"
                )
                if not isinstance(error, BROKEN):
                    raise
        raise ServiceError(self.ended)

    def _settle(self, interrupts: Interrupts) -> None:
        """Hears out the replies to requests that were given up, and drops what they made."""
        while self._loose_ends:
            fields = self._trade(self._loose_ends.popleft(), interrupts).fields
            self.dropped += fields.get("made", ())
            if "call" in fields:
                self._loose_ends.appendleft(_NO_ANSWER)

    def _tidy_when_idle(self) -> None:
        while not self.ended:
            time.sleep(_TIDY_SECONDS)
            is_idle = time.monotonic() - self._last_use > _TIDY_SECONDS
            if is_idle and (self._is_untidy or self.dropped) and self.lock.acquire(blocking=False):
                with suppress(ServiceError):
                    self.request({"verb": "tidy", "arguments": []}, (), lambda _: None)
                self._is_untidy = False
                self.lock.release()


def _admitted(address: Address) -> tuple[Wire, int]:
    try:
        wire = Wire(address.dial())
    except OSError as error:
        raise ServiceError(
            f"no service answers at {address}: {error}.\nIf it has ended, start it again. From "
            "another machine, serve with --port and forward that port with ssh -L."
        ) from None
    try:
        greeting: dict[str, Any] = {}
        with suppress(*BROKEN):
            if wire.shake_hands(address.key.encode(), serving=False) and wire.wait(
                HANDSHAKE_SECONDS
            ):
                greeting = wire.receive().fields
        _check_welcome(address, greeting)
    except BaseException:
        wire.close()
        raise
    wire.give_up_on_stalls()
    return wire, greeting["ranks"]


def _check_welcome(address: Address, greeting: dict[str, Any]) -> None:
    if not greeting:
        raise ServiceError(
            f"what listens at {address} has not accepted the key, or has not answered.\n"
            "Each start of a service makes a new key: use the connection file of the running one."
        )
    if greeting["release"] != release():
        raise LaunchError(
            f"the service runs mpishard {greeting['release']}, and this is {release()}.\n"
            "Install the same release on both sides."
        )
    if greeting["busy"]:
        raise ServiceError(
            f"the service at {address} is busy: it serves one client at a time.\n"
            "Close the other connection, which may be this process's own, or start another service."
        )
