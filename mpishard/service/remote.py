"""The interpreter that sends each call to the resident ranks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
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
from mpishard.executor.memory.buffers import Array
from mpishard.executor.sites import user_site
from mpishard.graph.ir.graph import Graph
from mpishard.graph.record.exposure import Exposure
from mpishard.graph.record.recorder import Recorder
from mpishard.graph.serialization.admission import Unsaveable, admit
from mpishard.graph.serialization.graphs import graph_fields
from mpishard.layout.slicing import BasicIndex
from mpishard.layout.splits import is_replicated
from mpishard.ops.comm.movement import gather_p, item_p
from mpishard.ops.core import ERRSTATE, ArrayValue, Block, Interpreter, Primitive
from mpishard.ops.core.complaints import warn
from mpishard.ops.core.interpreter import Eager
from mpishard.ops.core.operands import bytes_of
from mpishard.service.failures import read_failure
from mpishard.service.handles import Handle, Held, Root
from mpishard.service.interrupts import Interrupts
from mpishard.service.link import Link
from mpishard.service.programs import Sent
from mpishard.service.values import Reader, Writer
from mpishard.service.wire import LARGE_BYTES, MAX_BUFFER_BYTES, Message, check_size


class Remote(Client, Interpreter):
    """The ranks as a client sees them. A recorder stands above it, so it is sent whole programs."""

    def __init__(self, link: Link) -> None:
        Client.__init__(self, link.rank_count)
        Interpreter.__init__(self, Eager())
        self.interpreter, self.link = Recorder(self, Exposure(None)), link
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

    def flush(self) -> None:
        self.interpreter.flush()

    @property
    def is_recording(self) -> bool:
        return bool(self.interpreter.is_recording)

    def read(self, value: Any, index: BasicIndex) -> Array:
        found: Array = self._of_elements("read", value, index)
        return found

    def write(self, value: Any, index: BasicIndex, elements: Array) -> None:
        self._latest_element = {}
        self._of_elements("write", value, index, elements)

    def _of_elements(self, verb: str, value: Handle, *arguments: Any) -> Any:
        self.flush()
        held, link = value.held, self.link
        if held.link is not link or link.ended:
            value.check_current()
        if link.elements is None:
            writer = Writer(self._refer)
            fields = {
                "verb": verb,
                "arguments": writer.value((held.name, *arguments)),
                "alone": True,
            }
            return self._converse(fields, writer)
        with link.lock, Interrupts():
            return getattr(link.elements, verb)(held.name, *arguments)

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
        sent = Sent(graph)
        writer = Writer(sent.refer)
        with _explained():
            fields = {"verb": "compile", "graph": graph_fields(graph, writer)}
        program = self._converse(fields, writer)

        def run(inputs: Any, takes_over: bool = False) -> list[Any]:
            plain = {n: each for n, each in enumerate(inputs) if type(each) is np.ndarray}
            given = inputs if takes_over else list(inputs)
            outputs, written = self._ask("run", program, given, program=sent, let_go=given.clear)
            for number, elements in written.items():
                plain[number][...] = elements
            return list(outputs)

        return run

    @contextmanager
    def recording(self, events: list[Event]) -> Iterator[Callable[[str], None]]:
        held = self._ask("begin_profile")
        self._profiles[held.name] = events
        try:
            yield lambda path: self._ask("save_profile", held, path)
            self.flush()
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

    def _ask(
        self,
        verb: str,
        *arguments: Any,
        program: Sent | None = None,
        let_go: Any = None,
        **fields: Any,
    ) -> Any:
        """`let_go` is called once the arguments are written down."""
        self.flush()
        if self.link.shares_files and verb != "enter_folder":
            self._share_folder()
        writer = Writer(self._refer)
        with _explained():
            fields |= {"verb": verb, "arguments": writer.value(arguments)}
        return self._converse(fields, writer, program, let_go)

    def _share_folder(self) -> None:
        """It goes by the inode, since a folder may be deleted and made anew under its name."""
        try:
            status = os.stat(".")
            if (folder := (status.st_dev, status.st_ino)) != self._folder:
                self._ask("enter_folder", os.getcwd())
                self._folder = folder
        except (FileNotFoundError, PermissionError):
            pass  # Only a relative path needs it.

    def _converse(
        self,
        fields: dict[str, Any],
        writer: Writer,
        program: Sent | None = None,
        let_go: Any = None,
    ) -> Any:
        if (size := sum(map(len, writer.buffers))) >= LARGE_BYTES and not self.link.elements:
            self._ask("find_room", size)
        self._latest_element, profiles = {}, self._profiles.copy()
        fields |= {"site": user_site(), "profiles": list(profiles)}
        if ERRSTATE.get(None) is not None:  # NumPy's other actions would call into this process.
            actions = np.geterr().items()
            fields["errstate"] = {k: v if v in ("ignore", "raise") else "warn" for k, v in actions}
        with self.link.lock:  # Another thread's request must not take along what is dropped here.
            if let_go:
                let_go()
            reply, value = self.link.request(
                fields,
                writer.buffers,
                self._value,
                partial(self._answer, program.kept if program else {}),
            )
        for events in profiles.values():
            events += (Event(*each) for each in reply.get("events", ()))
        for each in reply.get("warnings", ()):
            text, site = str(warning := read_failure(each)), each["site"]
            warn(text, type(warning), program.site_of(text, site) if program else site)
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


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unsaveable as error:
        raise needs_a_rank(error.args[0]) from None
