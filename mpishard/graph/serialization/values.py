"""Specs, constants and parameters as JSON. A list stands for a tuple, and leaves are `codec`'s."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

import mpishard.codec as codec
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import to_host
from mpishard.graph.serialization.admission import Unsaveable
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding, checked_shape
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core import WEAK_TYPES, Plain, Spec, spec_of
from mpishard.ops.core.primitive import RECORDS
from mpishard.ops.loops.scalar import FUNCTIONS, scalar_op
from mpishard.planner.serial import read_sharding, sharding_fields

MAX_DIMENSIONS = 64
MAX_ELEMENT_BYTES = 1 << 20
MAX_ARRAY_BYTES = 1 << 56

_NUMBERS = {kind.__name__: kind for kind in WEAK_TYPES}


class Writer:
    """Each sharding is stored once, with its device only if that is not the program's."""

    keeps_sites = False
    scopes: tuple[str, ...] = ("program",)

    def __init__(self, device: str) -> None:
        self._device = device
        self._numbers: dict[tuple[Sharding, int, str], int] = {}

    @property
    def shardings(self) -> list[dict[str, Any]]:
        return [
            sharding_fields(sharding) | ({} if device == self._device else {"device": device})
            for sharding, _, device in self._numbers
        ]

    def spec(self, spec: Spec) -> Any:
        if isinstance(spec, Plain) and spec.weak:
            return spec.weak.__name__
        fields = codec.array_fields(spec.shape, spec.dtype)
        if isinstance(spec, ArraySpec):
            fields["sharding"] = self._sharding(spec.sharding)
        return fields

    def value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind in (float, complex):
            return codec.leaf(value)
        if kind is tuple:
            return list(map(self.value, value))
        return dict([self._tagged(value)])

    def _tagged(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if name := scalar_op(value).name:
            return "function", name
        if kind is range:
            return "range", [value.start, value.stop, value.step]
        if kind is list or kind in RECORDS.values():
            return kind.__name__, self.value(tuple(value))
        if isinstance(value, Sharding):
            return "sharding", self._sharding(value)
        if isinstance(value, ArraySpec | Plain):
            return "spec", self.spec(value)
        if isinstance(value, np.dtype) or (kind is type and issubclass(value, np.generic)):
            return "dtype", codec.dtype_fields(np.dtype(value))
        if isinstance(value, np.generic | np.ndarray) or hasattr(value, "__cuda_array_interface__"):
            elements = np.asarray(to_host(value))
            if elements.dtype.hasobject:
                raise Unsaveable("an array of Python objects")
            fields = codec.array_fields(elements.shape, elements.dtype, elements.tobytes())
            return "scalar" if isinstance(value, np.generic) else "array", fields
        if callable(value):
            raise Unsaveable(f"the Python function {getattr(value, '__name__', kind.__name__)}")
        raise Unsaveable(f"a Python object of type {kind.__name__}")

    def _sharding(self, sharding: Sharding) -> Any:
        place = sharding.mesh._place
        # Equal shardings may differ in trailing entries, and so in the arrays that they fit.
        key = sharding, sharding._least_ndim, place.device if place else self._device
        return self._numbers.setdefault(key, len(self._numbers))


class Reader:
    """Puts every sharding on the ranks of `place`."""

    scopes = Writer.scopes

    def __init__(self, shardings: list[Any], place: Place) -> None:
        self._shardings = [placed(each, place) for each in shardings]

    def spec(self, fields: Any) -> Spec:
        if isinstance(fields, str):
            return spec_of(named(_NUMBERS, fields, "type of number")())
        shape, dtype = read_array_fields(fields)
        if "sharding" not in fields:
            return Plain(shape, dtype)
        spec = ArraySpec(shape, dtype, self._sharding(fields["sharding"]))
        spec.layout  # noqa: B018  # Raises if the sharding does not fit the shape.
        return spec

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.value, value))
        if not isinstance(value, dict):
            return value
        if len(value) != 1:
            raise ValueError(f"{value!r:.100} is no value")
        return self._untagged(*next(iter(value.items())))

    def _untagged(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "function", name:
                return named(FUNCTIONS, name, "function")
            case "range", [start, stop, step]:
                return range(start, stop, step)
            case "list", list(items):
                return list(self.value(items))
            case "sharding", number:
                return self._sharding(number)
            case "spec", fields:
                return self.spec(fields)
            case "dtype", fields:
                return _dtype(fields)
            case "array" | "scalar", fields:
                read_array_fields(fields)  # Raises beyond the limits.
                array = codec.read_array(fields)
                return array if tag == "array" else array.reshape(())[()]
            case name, list(items) if name in RECORDS:
                return RECORDS[name](*self.value(items))
        return codec.read_leaf({tag: content})

    def _sharding(self, number: Any) -> Any:
        return numbered(self._shardings, number, "sharding")


def named(table: dict[str, Any], name: Any, what: str) -> Any:
    if not isinstance(name, str) or name not in table:
        raise ValueError(f"there is no {what} called {name!r:.100}")
    return table[name]


def numbered(table: Sequence[Any], number: Any, what: str) -> Any:
    if type(number) is not int or not 0 <= number < len(table):
        raise ValueError(f"{what} {number!r:.100} is used, but only {len(table)} are defined there")
    return table[number]


def placed(fields: Any, place: Place) -> Sharding:
    if fields.get("device") not in (None, "cpu", "cuda"):
        raise ValueError(f"there is no device called {fields['device']!r}")
    return read_sharding(fields)._at(place.on(fields.get("device") or place.device))


def read_array_fields(fields: Any) -> tuple[Shape, np.dtype[Any]]:
    dtype = _dtype(fields["dtype"])
    return _shape(fields["shape"], dtype), dtype


def _dtype(fields: Any) -> np.dtype[Any]:
    dtype = checked_dtype(codec.read_dtype(fields))
    if dtype.itemsize > MAX_ELEMENT_BYTES:
        raise ValueError(
            f"an element has {dtype.itemsize} bytes, and the limit is {MAX_ELEMENT_BYTES}"
        )
    return dtype


def _shape(lengths: Any, dtype: np.dtype[Any]) -> Shape:
    shape = checked_shape(lengths)
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"an array has {len(shape)} dimensions, and the limit is {MAX_DIMENSIONS}")
    if prod(max(length, 1) for length in (*shape, dtype.itemsize)) > MAX_ARRAY_BYTES:
        raise ValueError(f"an array has shape {shape}, and the limit is {MAX_ARRAY_BYTES} bytes")
    return shape
