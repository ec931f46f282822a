"""What a call takes and gives, as JSON and raw buffers.

It is the notation of saved programs, with more kinds of values. Shardings and specs travel as
strings, so that either end can look up those that it has met before.
"""

import json
import sys
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from mpishard.codec import array_fields
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import to_host
from mpishard.executor.transport.interface import Bytes
from mpishard.graph.serialization import values
from mpishard.graph.serialization.values import numbered
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Spec
from mpishard.ops.creation.basic import Suggested
from mpishard.ops.loops.special import scipy_ufuncs
from mpishard.planner.serial import sharding_fields

_MOST_KNOWN = 1024
_INLINE_BYTES = 128


class Writer(values.Writer):
    """For one message. `refer` gives the tag and fields of what stays at this end, else None."""

    keeps_sites = True
    scopes = ("program", "service", "client")

    def __init__(self, refer: Callable[[Any], tuple[str, Any] | None]) -> None:
        self._refer = refer
        self.buffers: list[Bytes] = []

    def spec(self, spec: Spec) -> Any:
        return spec_fields(spec) if isinstance(spec, ArraySpec) else super().spec(spec)

    def _tagged(self, value: Any) -> tuple[str, Any]:
        if reference := self._refer(value):
            return reference
        kind = type(value)
        if kind is dict:
            return "dict", self.value(tuple(value.items()))
        if kind is slice:
            return "slice", self.value((value.start, value.stop, value.step))
        if kind is bytes:
            return "bytes", self._buffer(np.frombuffer(value, np.uint8))
        if isinstance(value, np.dtype) and value.hasobject:  # As `file_info` may report.
            return "pointers", "T" if value.kind == "T" else "O"
        if isinstance(value, date | timedelta) and not getattr(value, "tzinfo", None):
            time = np.array(value, "M8" if isinstance(value, date) else "m8")
            if time.item() == value:  # One of pandas's may have nanoseconds.
                return "time", self.value(time)
        if value is ...:
            return "ellipsis", None
        if isinstance(value, np.generic | np.ndarray) or hasattr(value, "__cuda_array_interface__"):
            elements = np.asarray(to_host(value), order="C")
            if elements.dtype.hasobject:
                return "objects", self.value((elements.shape, tuple(elements.ravel().tolist())))
            described = _array_text(elements.shape, elements.dtype)
            return "cells", [described, self._buffer(elements), isinstance(value, np.generic)]
        if kind is np.ufunc and "scipy.special" in sys.modules:
            names = [name for name, each in scipy_ufuncs().items() if each is value]
            if names:
                return "scipy", names[0]
        return super()._tagged(value)

    def _buffer(self, elements: Any) -> int | str:
        if elements.nbytes <= _INLINE_BYTES:  # A frame of its own would take longer.
            return str(elements.tobytes().hex())
        self.buffers.append(np.ndarray(elements.nbytes, np.uint8, elements))
        return len(self.buffers) - 1

    def _sharding(self, sharding: Sharding) -> str:
        return _sharding_text(sharding)


class Reader(values.Reader):
    """For one connection. `resolve` is the other end's `refer`, backwards."""

    scopes = Writer.scopes

    def __init__(self, place: Place, resolve: Callable[[str, Any], Any]) -> None:
        self._resolve = resolve
        self._placed = lru_cache(_MOST_KNOWN)(lambda text: values.placed(json.loads(text), place))
        self._array_spec = lru_cache(_MOST_KNOWN)(self._read_array_spec)
        self.buffers: Sequence[Bytes] | None = ()
        """Those of the message at hand; None on a rank that has no use for them."""

    def spec(self, fields: Any) -> Spec:
        return self._array_spec(*fields) if isinstance(fields, list) else super().spec(fields)

    def _untagged(self, tag: str, fields: Any) -> Any:
        match tag:
            case "held" | "kept":
                return self._resolve(tag, fields)
            case "dict":
                return dict(self.value(fields))
            case "slice":
                return slice(*self.value(fields))
            case "bytes":
                return bytes(_bytes(self.buffers or (), fields))
            case "pointers" if fields in ("T", "O"):
                return np.dtype(fields)
            case "time":
                return self.value(fields).item()
            case "objects":
                shape, items = self.value(fields)
                return np.fromiter(items, object).reshape(shape)
            case "ellipsis":
                return ...
            case "cells":
                return None if self.buffers is None else _elements(self.buffers, *fields)
            case "scipy" if fields in scipy_ufuncs():
                return scipy_ufuncs()[fields]
        return super()._untagged(tag, fields)

    def _sharding(self, text: Any) -> Sharding:
        return self._placed(text)

    def _read_array_spec(self, kind: str, array: str, sharding: str) -> ArraySpec:
        made = Suggested if kind == "suggested" else ArraySpec
        return made(*_read_array(array), self._sharding(sharding))


def spec_fields(spec: ArraySpec) -> list[str]:
    kind = "suggested" if type(spec) is Suggested else "given"
    return [kind, _array_text(spec.shape, spec.dtype), _sharding_text(spec.sharding)]


def _sharding_text(sharding: Sharding) -> str:
    place = sharding.mesh._place
    # Without its place, so that the cache keeps no connection alive.
    spelling = sharding._least_ndim, sharding.mesh._lists_ranks  # Which `==` does not see.
    return _bare_text(sharding._at(None), spelling, place.device if place else None)


@lru_cache(_MOST_KNOWN)
def _bare_text(sharding: Sharding, spelling: tuple[int, bool], device: str | None) -> str:
    return json.dumps(sharding_fields(sharding) | {"device": device})


@lru_cache(_MOST_KNOWN)
def _array_text(shape: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    return json.dumps(array_fields(shape, dtype))


@lru_cache(_MOST_KNOWN)
def _read_array(text: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    return values.read_array_fields(json.loads(text))


def _bytes(buffers: Sequence[Bytes], data: int | str) -> Any:
    return bytearray.fromhex(data) if isinstance(data, str) else numbered(buffers, data, "buffer")


def _elements(buffers: Sequence[Bytes], array: str, data: int | str, is_scalar: bool) -> Any:
    elements: Any = np.ndarray(*_read_array(array), _bytes(buffers, data))
    elements.flags.writeable = not is_scalar  # A record is a view, and a write to it would be lost.
    return elements[()] if is_scalar else elements
