"""What every rank does for one client: its calls, on the arrays and programs that it holds."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mpishard.executor.context import current
from mpishard.executor.diagnostics.trace import save_trace
from mpishard.executor.events import Event
from mpishard.graph.passes import compiled
from mpishard.graph.runtime.executable import Executable
from mpishard.graph.serialization.admission import admit
from mpishard.graph.serialization.graphs import read_graph
from mpishard.graph.serialization.interface import written_inputs
from mpishard.graph.serialization.values import named
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.comm.movement import item_p
from mpishard.ops.core import Block, Frame, Plan, spec_of
from mpishard.ops.core.operands import bytes_of
from mpishard.ops.core.primitive import PRIMITIVES
from mpishard.service.values import Reader
from mpishard.service.wire import LARGE_BYTES

_MOST_PROGRAMS = 64


class Kept:
    """Stands for a function or a random generator's counter, which has stayed in the client."""

    def __init__(self, name: str, call_back: Callable[..., Any]) -> None:
        self._name, self._call_back = name, call_back

    def __call__(self, *arguments: Any) -> Any:
        return self._call_back(self._name, "__call__", arguments)

    def tell(self) -> Any:
        return self._call_back(self._name, "tell", ())

    def seek(self, *arguments: Any) -> None:
        self._call_back(self._name, "seek", arguments)


class Session:
    def __init__(self, call_back: Callable[..., Any]) -> None:
        self._context, self._call_back = current(), call_back
        self.held: dict[str, Any] = {}
        """Blocks, programs and profiles, by the names that the client knows them by."""
        self._kept: dict[str, Kept] = {}
        self._written = lru_cache(_MOST_PROGRAMS)(lambda program: written_inputs(program.graph))

        self._context.place().buffers.work_in_strips = {}
        self.reader = Reader(self._context.place(), self._resolve)
        self._verbs: dict[str, Callable[..., Any]] = {
            "bind": self._bind,
            "compile": self._compile,
            "run": self._run,
            "find_room": lambda size: np.empty(size, np.uint8).size,
            "use_device": self._use_device,
            "enter_folder": os.chdir,
            "begin_profile": Recording,
            "save_profile": self._save_profile,
            "tidy": self.tidy,
        }

    def perform(self, request: dict[str, Any]) -> Any:
        """What the client has dropped may be an argument, which is then freed after its last use."""
        try:
            verb = named(self._verbs, request["verb"], "request")
            arguments = (
                (request["graph"],)
                if "graph" in request
                else self.reader.value(request["arguments"])
            )
        finally:
            for name in request.get("dropped", ()):
                self.held.pop(name, None)
        return verb(*arguments)

    def check_selection(self, name: Any, index: Any, values: Any = None) -> None:
        """Once the owners are told, nothing may fail."""
        shape, dtype, _ = named(self.held, name, "array").spec
        ends = ([*entry[:1], *entry[-1:]] if type(entry) is range else [entry] for entry in index)
        inside = (
            type(at) is int and 0 <= at < n
            for each, n in zip(ends, shape, strict=True)
            for at in each
        )
        lengths = tuple(len(entry) for entry in index if type(entry) is range)
        if not (
            all(inside)
            and (values is None or (values.dtype == dtype and values.shape in ((), lengths)))
        ):
            raise ValueError(f"the selection {index!r:.100} does not fit an array of shape {shape}")

    def tidy(self) -> None:
        """Gives the memory of dropped arrays back to the system."""
        for place in self._context.world.places.values():
            place.buffers.drop_scratch()
            place.buffers.pool.clear()

    def _resolve(self, tag: str, name: Any) -> Any:
        if tag == "held":
            return named(self.held, name, "array")
        return self._kept.setdefault(name, Kept(name, self._call_back))

    def _bind(self, name: str, operands: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        """The result; and if that is a single element, the scalar, which the client may ask for next."""
        primitive = named(PRIMITIVES, name, "primitive")
        admit(primitive, operands, parameters, self.reader.scopes)
        if not (primitive.effects or primitive.aliases):
            self._find_room(primitive.plan(*map(spec_of, operands), **parameters))
        result = primitive.run(operands, parameters)
        if type(result) is not Block or result.spec.shape:
            return result, None
        # An element picked by index must be fetched from its rank, which a profile would count.
        is_due = is_replicated(result.spec) or (primitive.alone and not self._context.observers)
        return result, item_p.run((result,), {}) if is_due else None

    def _find_room(self, plan: Plan) -> None:
        """If one rank has no room for its block, the others must not begin to send."""
        for spec in plan.results:
            if isinstance(spec, ArraySpec) and bytes_of(spec) >= LARGE_BYTES and plan.find_steps():
                buffers, shape = (frame := Frame.of(spec)).place.buffers, frame.shape
                self._context.world.on_every_rank(partial(buffers.empty, shape, spec.dtype))

    def _compile(self, fields: Any) -> Executable:
        self._kept = {}  # The graph holds them from here on.
        return Executable(compiled(read_graph(fields, self.reader)))

    def _run(self, program: Executable, inputs: list[Any]) -> Any:
        """The outputs, and the plain inputs that it has written, by their positions."""
        plain = {n: each for n, each in enumerate(inputs) if type(each) is np.ndarray}
        outputs = program(inputs, takes_over=True)
        return outputs, {n: each for n, each in plain.items() if self._written(program)[n]}

    def _use_device(self, device: str) -> None:
        self._context.place(device=device)

    def _save_profile(self, recording: Recording, path: str) -> None:
        save_trace(path, recording.events, self._context.world)


class Recording:
    """This rank's part of a client's profile."""

    def __init__(self) -> None:
        self.events: list[Event] = []
