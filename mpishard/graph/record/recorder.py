"""The interpreter that puts calls off for as long as nobody could tell."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import numpy as np

from mpishard.executor.deferral import deferred
from mpishard.graph.record.calls import Call, site_of
from mpishard.graph.record.cuts import Cuts
from mpishard.graph.record.exposure import Exposure
from mpishard.graph.record.pending import pending_type
from mpishard.graph.record.recording import Recording
from mpishard.ops.core import (
    ERRSTATE,
    WEAK_TYPES,
    ArrayValue,
    Interpreter,
    Primitive,
    current_interpreter,
)
from mpishard.ops.core.primitive import exact
from mpishard.ops.core.stack import on_top


def recorded(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """Calls the function. Once it has returned or raised, its calls have been run or passed on."""
    if isinstance(current_interpreter(), Recorder):  # A controller records everything anyway.
        return function(*arguments, **keywords)
    exposure = Exposure(recorded.__code__, function, arguments, keywords)
    recorder = Recorder(current_interpreter(), exposure)
    top, hook = on_top.set(recorder), deferred.set(recorder.flush)
    try:
        return function(*arguments, **keywords)
    finally:
        on_top.reset(top)
        deferred.reset(hook)
        recorder.finish()


class Recorder(Interpreter):
    def __init__(self, parent: Interpreter, exposure: Exposure) -> None:
        super().__init__(parent)
        self._exposure: Any = exposure
        self._kind = parent.value_type()
        self._pending = pending_type(self._kind)
        self._recording: Recording | None = None
        self._cuts = Cuts()
        self._lock = RLock()
        """Another thread may need a pending value."""

        self._outer_filters = warnings.filters
        self._note_settings()

    def bind(self, primitive: Primitive, operands: tuple[Any, ...], parameters: Any) -> Any:
        with self._lock:
            if ERRSTATE.get(None) is not self._errstate or warnings.filters != self._filters:
                self.flush()
                self._note_settings()
            may_wait = self._exposure and primitive.scope == "program" and not primitive.staged
            if not (may_wait and (call := self._call(primitive, operands, parameters))):
                self.flush()
            elif (site := site_of(call, recorded.__code__)).keeps_out(call):
                operands[0].compute()
                (operands[0].owner or operands[0]).compute()
            else:
                if (recording := self._recording) is None or recording.ends_before(call, site):
                    self.flush()
                    recording = self._recording = Recording(
                        self.parent, call.place, self.flush, self._exposure, self._cuts
                    )
                found = recording.add(call, site, operands)
                # Settings may differ between ranks, so even such a call goes through a recording.
                # `catch_warnings` has its own filters, and must see the warnings before it ends.
                if (
                    recording.is_urgent
                    or not self.defers
                    or warnings.filters is not self._outer_filters
                ):
                    self.flush()
                return found
        return self.parent.bind(primitive, operands, parameters)

    @property
    def is_recording(self) -> bool:
        return self._recording is not None

    def flush(self) -> None:
        with self._lock:
            if recording := self._recording:
                self._recording = None
                if warnings.filters == self._filters:
                    recording.run()
                else:
                    with _filtered_by(self._filters):
                        recording.run()

    def finish(self) -> None:
        """A copy of the context, as in a thread, may still lead here."""
        self._exposure = None
        self.flush()

    def _call(
        self, primitive: Primitive, operands: tuple[Any, ...], parameters: Any
    ) -> Call | None:
        """None unless it can wait."""
        key: list[Any] = [Call, primitive]
        array = None
        integers: tuple[int, ...] = ()
        for each in operands:
            kind = type(each)
            if kind is self._pending or kind is self._kind:
                key.append((array := each).frame)
            elif kind in WEAK_TYPES:
                key.append(kind)
                integers += (each,) * (kind is int)
            elif isinstance(each, ArrayValue):
                return None
            else:
                key.append((kind, each.shape, each.dtype))
        for item in parameters.items():
            key.append(item if type(item[1]) in primitive.own_keys else (item[0], exact(item[1])))
        place = (
            array.place if array else (made := parameters.get("spec")) and made.sharding.mesh._place
        )
        if place is None or place.communicator.checks:
            return None
        try:
            call: Call | None = place.communicator.prepared.get(tuple(key))
        except TypeError:
            return None
        if call is None:
            call = Call(primitive, operands, parameters, place, self._kind)
            if call.is_data:  # Else its parameters may be anything, which this would keep alive.
                place.communicator.prepare(tuple(key), call)
        if not call.can_wait or (integers and not all(map(call.integers.__contains__, integers))):
            return None
        return call

    def _note_settings(self) -> None:
        """A floating-point error that raises, or calls back, must do so at its own line."""
        self._errstate, self._filters = ERRSTATE.get(None), list(warnings.filters)
        actions = {"warn"} if self._errstate is None else set(np.geterr().values()) - {"ignore"}
        self.defers = not actions or (actions == {"warn"} and not _warnings_raise())


@contextmanager
def _filtered_by(filters: list[Any]) -> Iterator[None]:
    """For calls that were made before the filters changed."""
    with warnings.catch_warnings():
        warnings.filters = list(filters)
        yield


def _warnings_raise() -> bool:
    for action, message, category, module, _ in warnings.filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module)):
            return action == "error"
    return False
