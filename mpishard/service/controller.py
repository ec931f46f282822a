"""Makes rank 0 the client of its own job. It takes its part in each request, and the others follow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from mpishard.errors import ServiceError
from mpishard.executor.context import current, simulated
from mpishard.executor.transport.interface import Bytes
from mpishard.service.conversation import Conversation
from mpishard.service.interrupts import Interrupts
from mpishard.service.link import Link
from mpishard.service.remote import Remote
from mpishard.service.wire import Message

if TYPE_CHECKING:
    from mpishard.executor.transport.workers import Workers


def follow(workers: Workers) -> None:
    """What every rank but 0 does, until the controller is done."""
    current().world  # noqa: B018
    Conversation(workers, None).hold()


@contextmanager
def controlling(workers: Workers) -> Iterator[Remote]:
    """On rank 0. Whoever makes the result the current context drives all ranks."""
    link = InlineLink(workers)
    remote = Remote(link)
    try:
        yield remote
        if not link.ended:
            remote.flush()  # For the warnings of the last calls.
    finally:
        link.close()


class InlineLink(Link):
    """It is the client's link and the conversation's channel at once."""

    def __init__(self, workers: Workers) -> None:
        rank = current()
        super().__init__(rank.world.size, shares_files=True)
        self._as_rank = Context()
        """The variables of a rank, without the script's `errstate` and interpreter."""
        self._as_rank.run(simulated.set, rank)
        self._conversation = Conversation(workers, self)
        self.elements = self._conversation.elements
        self._inbox: Message | None = None
        self._on_send: Callable[[Message], None]
        self._interrupts: Interrupts

    def request(
        self,
        fields: dict[str, Any],
        buffers: Sequence[Bytes],
        read: Callable[[Message], Any],
        answer: Callable[[dict[str, Any], Any], Message],
    ) -> tuple[dict[str, Any], Any]:
        """Ctrl-C takes effect only in `answer`, between the trips of a loop, and at the end."""
        replies: list[Message] = []
        failures: list[BaseException] = []

        def on_send(message: Message) -> None:
            if "call" not in message.fields:
                replies.append(message)
                return
            try:
                found = as_client.run(
                    interrupts.allowed_during, lambda: answer(message.fields, read(message))
                )
            except BaseException as error:
                failures.append(error)
                found = Message.of({})
            self._inbox, self._on_send, self._interrupts = found, on_send, interrupts

        as_client = copy_context()
        if not fields.get("for_rank_0"):  # Or rank 0's block could be the script's own array.
            buffers = [each.copy() for each in buffers]
        with self.lock, Interrupts() as interrupts:
            if self.ended:
                raise ServiceError(self.ended)
            self._inbox, self._on_send, self._interrupts = (
                self._message(fields, buffers),
                on_send,
                interrupts,
            )
            self._as_rank.copy().run(self._conversation.take_turn)
            if failures:
                raise failures.pop()
            return replies[0].fields, read(replies.pop())

    def close(self) -> None:
        with self.lock, Interrupts():
            if not self.ended:
                super().close()
                self._as_rank.copy().run(self._conversation.take_turn)

    def receive(self) -> Message | None:
        message, self._inbox = self._inbox, None
        return message

    def send(self, message: Message) -> None:
        self._on_send(message)

    def has_news(self) -> bool:
        return self._interrupts.is_pending
