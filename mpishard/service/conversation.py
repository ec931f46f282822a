"""The ranks' side of the talk with one client. Rank 0 listens and answers, and all of them act."""

from __future__ import annotations

import sys
import traceback
import warnings
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mpishard.errors import numbered
from mpishard.executor.context import current
from mpishard.executor.events import Event
from mpishard.executor.protocols.locks import drop_all
from mpishard.executor.sites import replayed_site, replaying
from mpishard.graph.runtime.executable import Executable
from mpishard.graph.serialization.values import named
from mpishard.launch.abort import end_job
from mpishard.ops.core import Block
from mpishard.service.elements import Elements
from mpishard.service.failures import failure_fields
from mpishard.service.session import Recording, Session
from mpishard.service.values import Writer, spec_fields
from mpishard.service.wire import Message

if TYPE_CHECKING:
    from mpishard.executor.transport.workers import Workers

_PATIENCE_SECONDS = 20
"""How long a rank that has failed alone waits for the others, which may be waiting for it."""
_ALWAYS = [("always", None, Warning, None, 0)]


class Channel(Protocol):
    """Rank 0's end of the way to the client."""

    def receive(self) -> Message | None:
        """None if the client has gone."""

    def send(self, message: Message) -> None: ...

    def has_news(self) -> bool:
        """Whether the client has given up the request that is under way."""


class Abandoned(Exception):
    """In the midst of a program, the client has interrupted it, failed in a callback, or gone."""


class Conversation:
    def __init__(self, workers: Workers, channel: Channel | None) -> None:
        self._workers, self._channel, self._context = workers, channel, current()
        self._session, self._serials = Session(self._call_back), count()
        self.elements = Elements(workers, self._session.held)
        self._warnings: list[dict[str, Any]] = []
        self._context.before_trip = self._heed_interrupt

    def hold(self) -> None:
        """Returns when the client has gone, and its arrays with it."""
        while self.take_turn():
            pass

    def take_turn(self) -> bool:
        """Answers one request, unless the client has gone."""
        if request := self._next():
            self._answer(request)
            return True
        drop_all()
        self._session.held.clear()
        self._session.tidy()
        return False

    def _next(self) -> Message | None:
        while (message := self._channel and self._channel.receive()) and "alone" in message.fields:
            self._answer_alone(message)
        if not (
            text := self._workers.announce(message.text if message else b"", self.elements.serve)
        ):
            return None
        message = message or Message.announced(text)
        shared = not message.fields.get("for_rank_0")
        self._workers.share(message.buffers if shared else ())
        self._session.reader.buffers = message.buffers if shared or self._channel else None
        return message

    def _answer_alone(self, request: Message) -> None:
        assert self._channel
        reader, verbs = (
            self._session.reader,
            {"read": self.elements.read, "write": self.elements.write},
        )
        reader.buffers = request.buffers
        try:
            name, index, *values = reader.value(request.fields["arguments"])
            self._session.check_selection(name, index, *values)
            found = named(verbs, request.fields["verb"], "request")(name, index, *values)
            reply = self._message(0, {}, found)
        except Exception as error:
            reply = Message.of({"error": failure_fields(error)})
        self._channel.send(reply)

    @replaying
    def _answer(self, request: Message) -> None:
        fields, held, made = request.fields, self._session.held, dict[str, Any]()
        site = fields.get("site")  # noqa: F841  # Profiles and messages name the client's line.
        events: list[Event] = []
        serial, failure, outer = next(self._serials), None, self._context.observers[:]
        # `catch_warnings` would make a script in this process show its own warnings again.
        usual = warnings.filters, warnings.showwarning
        warnings.filters, warnings.showwarning = _ALWAYS, self._note_warning
        try:
            self._context.observers[:] = [events.append] if fields.get("profiles") else []
            with np.errstate(**fields.get("errstate", {})):
                result = self._session.perform(fields)
            for name in fields.get("profiles", ()):
                held[name].events += events
            reply = self._message(serial, made, result, events=events)
        except Exception as error:
            failure = error
        finally:
            warnings.filters, warnings.showwarning = usual
        self._context.observers[:] = outer
        self._session.reader.buffers = ()
        if report := self._report(failure):
            if "error" in report:
                made, reply = {}, Message.of(report)
            else:
                reply = Message.of(reply.fields | report, reply.buffers)
        del failure  # Its traceback holds this frame, and so the operands.
        held.update(made)
        if self._channel:
            self._channel.send(reply)

    def _note_warning(self, message: Any, *place: Any, **where: Any) -> None:
        """The client's own filters decide on it."""
        sites = (replayed_site(frame) for frame, _ in traceback.walk_stack(sys._getframe()))
        site = next(filter(None, sites), None)
        if (fields := failure_fields(message) | {"site": site}) not in self._warnings:
            self._warnings.append(fields)

    def _message(self, serial: int, made: dict[str, Any], value: Any, **fields: Any) -> Message:
        """What cannot be sent goes into `made`, under the same names on all ranks."""

        def refer(each: Any) -> tuple[str, Any] | None:
            if type(each) not in (Block, Executable, Recording):
                return None
            made[name := f"{serial}.{len(made)}"] = each
            if type(each) is not Block:
                return "held", [name]
            root = each.owner or each
            return "held", [name, spec_fields(each.spec), id(root), root.borrowed]

        writer = Writer(refer)
        return Message.of({"value": writer.value(value), "made": [*made], **fields}, writer.buffers)

    def _report(self, failure: Exception | None) -> dict[str, Any]:
        """All ranks' warnings, and the first one's error."""
        note, self._warnings = self._warnings, []
        try:
            if not self._workers.anybody(
                bool(failure or note), _PATIENCE_SECONDS if failure else inf
            ):
                return {}
        except TimeoutError as error:
            end_job(f"{''.join(traceback.format_exception(failure))}The job ends: {error}\n")
        notes = self._context.world.agree(lambda: (note, failure and failure_fields(failure)))
        distinct = {repr(each): each for warned, _ in notes for each in warned}
        report: dict[str, Any] = {"warnings": list(distinct.values())}
        if failed := [rank for rank, (_, error) in enumerate(notes) if error]:
            report["error"] = notes[failed[0]][1]
            if len(failed) < len(notes):
                report["error"]["notes"].append(f"This happened on {numbered('rank', failed)}.")
        return report

    def _heed_interrupt(self) -> None:
        if self._workers.anybody(bool(self._channel and self._channel.has_news())):
            raise Abandoned

    def _call_back(self, name: str, method: str, arguments: tuple[Any, ...]) -> Any:
        """Has the client call an object of its own. Meanwhile, it may make requests as ever."""
        made: dict[str, Any] = {}
        question = self._message(next(self._serials), made, arguments, call=[name, method])
        self._session.held.update(made)
        if self._channel:
            self._channel.send(question)
        while (message := self._next()) and "verb" in message.fields:
            self._answer(message)
        if not message or "value" not in message.fields:
            raise Abandoned
        return self._session.reader.value(message.fields["value"])
