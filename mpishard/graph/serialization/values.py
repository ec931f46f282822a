"""Specs, constants and parameters as JSON.

None, bools, integers, finite floats and strings stand for themselves, and a list for a tuple.
Anything else is an object with one field, whose name says what it is.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import to_host
from mpishard.graph.ir.graph import Instruction
from mpishard.graph.serialization.admission import Unsaveable, check_saveable
from mpishard.graph.serialization.vocabulary import FUNCTIONS, RECORDS, TRANSFORMS
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding, checked_shape
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core.operands import WEAK_TYPES, Plain, Spec, spec_of
from mpishard.ops.fourier.stages import Pass
from mpishard.planner.serial import read_dtype, read_sharding, sharding_fields

MAX_DIMENSIONS = 64
MAX_ELEMENT_BYTES = 1 << 20
MAX_ARRAY_BYTES = 1 << 56

_FUNCTION_NAMES = {id(function): name for name, function in FUNCTIONS.items()}
_NUMBERS = {kind.__name__: kind for kind in WEAK_TYPES}


class Writer:
    """Each sharding is stored once, with its device only if that is not the program's."""

    keeps_sites = False

    def __init__(self, device: str) -> None:
        self._device = device
        self._numbers: dict[tuple[Sharding, int, str], int] = {}

    @property
    def shardings(self) -> list[dict[str, Any]]:
        return [
            sharding_fields(sharding) | ({} if device == self._device else {"device": device})
            for sharding, _, device in self._numbers
        ]

    def check(self, each: Instruction) -> None:
        check_saveable(each)

    def spec(self, spec: Spec) -> Any:
        if isinstance(spec, Plain) and spec.weak:
            return spec.weak.__name__
        fields = array_fields(spec.shape, spec.dtype)
        if isinstance(spec, ArraySpec):
            fields["sharding"] = self._sharding(spec.sharding)
        return fields

    def value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
            return value
        if kind is tuple:
            return list(map(self.value, value))
        return dict([self._tagged(value)])

    def _tagged(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if id(value) in _FUNCTION_NAMES:
            return "function", _FUNCTION_NAMES[id(value)]
        if kind is float:
            return "float", repr(value)
        if kind is complex:
            return "complex", self.value((value.real, value.imag))
        if kind is range:
            return "range", [value.start, value.stop, value.step]
        if kind is list or kind in RECORDS.values():
            return kind.__name__, self.value(tuple(value))
        if isinstance(value, Sharding):
            return "sharding", self._sharding(value)
        if isinstance(value, ArraySpec | Plain):
            return "spec", self.spec(value)
        if isinstance(value, np.dtype) or (kind is type and issubclass(value, np.generic)):
            return "dtype", _dtype_fields(np.dtype(value))
        if isinstance(value, np.generic | np.ndarray) or hasattr(value, "__cuda_array_interface__"):
            elements = np.asarray(to_host(value))
            if elements.dtype.hasobject:
                raise Unsaveable("an array of Python objects")
            fields = self.spec(spec_of(elements)) | {
                "base64": b64encode(elements.tobytes()).decode()
            }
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

    def __init__(self, shardings: list[Any], place: Place) -> None:
        self._shardings = [placed(each, place) for each in shardings]

    def check(self, each: Instruction) -> None:
        check_saveable(each)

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
            case "float", "nan" | "inf" | "-inf" as text:
                return float(text)
            case "complex", [real, imaginary]:
                return complex(self.value(real), self.value(imaginary))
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
            case "array", fields:
                return _array(fields)
            case "scalar", fields:
                return _array(fields).reshape(())[()]
            case name, list(items) if name in RECORDS:
                record = RECORDS[name](*self.value(items))
                if isinstance(record, Pass) and record.kind not in TRANSFORMS:
                    raise ValueError(f"there is no transform called {record.kind!r}")
                return record
        raise ValueError(f"{ {tag: content}!r:.100} is no value")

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


def array_fields(shape: Shape, dtype: np.dtype[Any]) -> dict[str, Any]:
    return {"shape": list(map(int, shape)), "dtype": _dtype_fields(dtype)}


def read_array_fields(fields: Any) -> tuple[Shape, np.dtype[Any]]:
    dtype = _dtype(fields["dtype"])
    return _shape(fields["shape"], dtype), dtype


def _dtype_fields(dtype: Any) -> Any:
    try:
        return dtype_to_descr(dtype)
    except ValueError:  # Its fields are out of order, as in a view of some of them.
        listed = [[name, _dtype_fields(kind), at] for name, (kind, at, *_) in dtype.fields.items()]
        return {"fields": listed, "itemsize": dtype.itemsize}


def _dtype(fields: Any) -> np.dtype[Any]:
    if isinstance(fields, dict):
        parts = {name: (_dtype(kind), at) for name, kind, at in fields["fields"]}
        formats, offsets = zip(*parts.values())
        layout: Any = {"names": [*parts], "formats": formats, "offsets": offsets}
        dtype = checked_dtype(layout | {"itemsize": fields["itemsize"]})
    else:
        dtype = read_dtype(fields)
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


def _array(fields: Any) -> np.ndarray[Any, Any]:
    (shape, dtype), data = read_array_fields(fields), b64decode(fields["base64"], validate=True)
    if len(data) != prod(shape) * dtype.itemsize:
        raise ValueError(f"a constant of shape {shape} and dtype {dtype} has {len(data)} bytes")
    return np.ndarray(shape, dtype, bytearray(data))
