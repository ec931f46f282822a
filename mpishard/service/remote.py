"""The interpreter that sends each call to the resident ranks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mpishard.errors import ServiceError, ShardingError
from mpishard.executor.client import Client, needs_a_rank
from mpishard.executor.communicator import Communicator
from mpishard.executor.context import Place
from mpishard.executor.events import Event
from mpishard.executor.sites import user_site
from mpishard.graph.ir.graph import Graph
from mpishard.graph.serialization.admission import Unsaveable, admit
from mpishard.graph.serialization.graphs import graph_fields
from mpishard.layout.splits import is_replicated
from mpishard.ops.comm.movement import gather_p, item_p
from mpishard.ops.core import ERRSTATE, ArrayValue, Block, Interpreter, Primitive
from mpishard.ops.core.complaints import warn
from mpishard.ops.core.interpreter import Eager
from mpishard.ops.core.operands import bytes_of
from mpishard.service.failures import read_failure
from mpishard.service.handles import Handle, Held, Root
from mpishard.service.link import Link
from mpishard.service.values import Reader, Writer
from mpishard.service.wire import LARGE_BYTES, MAX_BUFFER_BYTES, Message, check_size


class Remote(Client, Interpreter):
    """The ranks as a client sees them. `shares_files` says that its folders are theirs too."""

    def __init__(self, link: Link, shares_files: bool) -> None:
        Client.__init__(self, link.rank_count)
        Interpreter.__init__(self, Eager())
        self.interpreter = self
        self.link, self._shares_files = link, shares_files
        self._folder: tuple[int, int] | None = None
        self._reader = Reader(self.place(), self._resolve)
        self._roots: WeakValueDictionary[int, Root] = WeakValueDictionary()
        self._profiles: dict[str, list[Event]] = {}
        self._latest_element: dict[Any, Any] = {}
        """Saves a reduction or `x[i, j]` its second round trip. Any other request may outdate it."""

    def bind(self, primitive: Primitive, operands: tuple[Any, ...], parameters: Any) -> Any:
        if primitive.scope == "client" or (primitive is gather_p and type(operands[0]) is Block):
            return self.parent.bind(primitive, operands, parameters)
        if primitive.scope == "rank" and primitive.staged:
            return primitive.staged(self._send, *operands, **parameters)
        if primitive is gather_p:  # Whatever its root, the client gets it, by way of rank 0.
            size = bytes_of(gather_p.plan(operands[0].spec, **parameters).result)
            check_size(size, MAX_BUFFER_BYTES, "plain arrays")
            np.empty(size, np.uint8)  # Later, a lack of room would cost the connection.
            return self._ask("bind", gather_p.name, operands, {"root": 0})[0]
        if primitive is item_p and getattr(operands[0], "held", None) in self._latest_element:
            return self._latest_element.pop(operands[0].held)
        return self._send(primitive, *operands, **parameters)

    def require_rank(self, what: str) -> None:
        raise needs_a_rank(what)

    def value_type(self) -> type[ArrayValue]:
        return Handle

    def plain_root(self) -> int:
        return 0

    def _send(self, primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
        with _explained():
            admit(primitive, operands, parameters, Writer.scopes)
        scattered = primitive.own_operands and not is_replicated(parameters["spec"])
        result, scalar = self._ask(
            "bind", primitive.name, operands, parameters, for_rank_0=scattered
        )
        self._latest_element = {} if scalar is None else {result.held: scalar}
        return result

    def compile(self, graph: Graph, here: Any) -> Any:
        kept = {str(id(each)): each for each in _staying(graph)}
        writer = Writer(lambda each: ("kept", str(id(each))) if str(id(each)) in kept else None)
        with _explained():
            fields = {"verb": "compile", "graph": graph_fields(graph, writer)}
        program = self._converse(fields, writer, {})

        def run(inputs: Sequence[Any]) -> list[Any]:
            outputs, written = self._ask("run", program, tuple(inputs), kept=kept)
            for number, elements in written.items():
                inputs[number][...] = elements
            return list(outputs)

        return run

    @contextmanager
    def recording(self, events: list[Event]) -> Iterator[Callable[[str], None]]:
        held = self._ask("begin_profile")
        self._profiles[held.name] = events
        try:
            yield lambda path: self._ask("save_profile", held, path)
        finally:
            del self._profiles[held.name]

    def place_on(self, communicator: Communicator, device: str) -> Place:
        if device != "cpu" and device not in communicator.places:
            self._ask("use_device", device)
        return super().place_on(communicator, device)

    def refusal(self) -> Exception:
        return ServiceError(self.link.ended) if self.link.ended else needs_a_rank("this call")

    def _attached(self, comm: Any) -> Communicator:
        raise needs_a_rank("make_mesh with comm=")

    def _ask(self, verb: str, *arguments: Any, kept: Any = None, **fields: Any) -> Any:
        if self._shares_files and verb != "enter_folder":
            self._share_folder()
        writer = Writer(self._refer)
        with _explained():
            fields |= {"verb": verb, "arguments": writer.value(arguments)}
        return self._converse(fields, writer, kept)

    def _share_folder(self) -> None:
        """It goes by the inode, since a folder may be deleted and made anew under its name."""
        try:
            status = os.stat(".")
            if (folder := (status.st_dev, status.st_ino)) != self._folder:
                self._ask("enter_folder", os.getcwd())
                self._folder = folder
        except (FileNotFoundError, PermissionError):
            pass  # Only a relative path needs it.

    def _converse(self, fields: dict[str, Any], writer: Writer, kept: dict[str, Any]) -> Any:
        if (size := sum(map(len, writer.buffers))) >= LARGE_BYTES:
            self._ask("find_room", size)
        self._latest_element, profiles = {}, self._profiles.copy()
        fields |= {"site": user_site(), "profiles": list(profiles)}
        if ERRSTATE.get(None) is not None:  # NumPy's other actions would call into this process.
            actions = np.geterr().items()
            fields["errstate"] = {k: v if v in ("ignore", "raise") else "warn" for k, v in actions}
        reply, value = self.link.request(
            fields, writer.buffers, self._value, partial(self._answer, kept)
        )
        for events in profiles.values():
            events += (Event(*each) for each in reply.get("events", ()))
        for warning in map(read_failure, reply.get("warnings", ())):
            warn(str(warning), type(warning))
        if "error" in reply:
            raise read_failure(reply["error"])
        return value

    def _answer(self, kept: dict[str, Any], question: dict[str, Any], arguments: Any) -> Message:
        name, method = question["call"]
        known = getattr(kept[name], method) if method in ("tell", "seek") else kept[name]
        writer = Writer(self._refer)
        return Message.of({"value": writer.value(known(*arguments))}, writer.buffers)

    def _value(self, message: Message) -> Any:
        self._reader.buffers = message.buffers
        try:
            return self._reader.value(message.fields.get("value"))
        finally:
            self._reader.buffers = ()

    def _refer(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, Handle):
            value.check_current()
            return "held", value.held.name
        if type(value) is Block:
            raise ShardingError(
                "this array was made before ms.connect, so the service does not have it.\n"
                "Make it again, or send it with ms.shard(x.gather())."
            )
        return ("held", value.name) if type(value) is Held else None

    def _resolve(self, tag: str, fields: Any) -> Any:
        held = Held(self.link, fields[0])
        if len(fields) == 1:
            return held
        _, spec, root, borrowed = fields
        shared = self._roots.setdefault(root, Root(borrowed))
        return Handle(held, self._reader.spec(spec), shared)  # type: ignore[arg-type]


def _staying(graph: Graph) -> Iterator[Any]:
    """The callbacks and generators of a program, which the ranks reach by calling back."""
    for each in graph.walk():
        if each.primitive.scope == "client":
            yield from (value for value in each.parameters.values() if not isinstance(value, int))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unsaveable as error:
        raise needs_a_rank(error.args[0]) from None
