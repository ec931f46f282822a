"""What all of mpishard's JSON formats share: their header, and how they spell numbers and arrays.

None, bools, strings and ordinary numbers stand for themselves. Any other leaf is an object with one
field, its tag.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from math import isfinite, prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from mpishard.errors import ShardingError, whole_number, whole_numbers

T = TypeVar("T")

MAX_CHARACTERS = 64 << 20
MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError),
    *(StopIteration, SyntaxError, TypeError, ValueError),
)
"""What reading a faulty text can raise."""
_LARGEST_EXACT = 2**53  # Other readers of JSON round what is larger.


class Format(NamedTuple):
    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def checked(self, fields: Any) -> dict[str, Any]:
        """Raises `ValueError` unless this mpishard can read what has this header."""
        match fields:
            case {"version": int(n)} if n > self.version and fields.get("format") in (
                None,
                self.name,
            ):
                raise NewerVersion(
                    f"its format has version {n}, and this mpishard reads up to {self.version}: "
                    "upgrade it"
                )
            case {"format": self.name}:
                whole_number(fields["version"], "its version", least=1)
                return dict(fields)
        raise ValueError(f'it is not an object with "format": "{self.name}"')

    def read(self, text: str | bytes, make: Callable[[Any], T], what: str, writer: str) -> T:
        """What `make` makes of the fields, with one kind of error for any fault in the text."""
        try:
            if len(text) > MAX_CHARACTERS:
                raise ValueError(
                    f"it has {len(text)} characters, and the limit is {MAX_CHARACTERS}"
                )
            # Given bytes, json sees to a byte order mark.
            return make(self.checked(json.loads(text.encode() if isinstance(text, str) else text)))
        except MALFORMED as error:
            raise ShardingError(
                f"cannot read {what} from this text: {cause(error):.500}\n"
                f"Give the whole of what {writer} wrote."
            ) from None


class NewerVersion(ValueError):
    """The text may well be whole, but is from a later release."""


def cause(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else str(error)


def leaf(value: Any) -> Any:
    """For None, a string, bytes or one of Python's numbers."""
    kind = type(value)
    if kind is int and abs(value) > _LARGEST_EXACT:
        return {"int": hex(value)}
    if kind is float and not isfinite(value):
        return {"float": repr(value)}
    if kind is complex:
        return {"complex": [leaf(value.real), leaf(value.imag)]}
    return {"bytes": b64encode(value).decode()} if kind is bytes else value


def read_leaf(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    match list(node.items()):
        case [("int", str(text))]:
            return int(text, 16)
        case [("float", "nan" | "inf" | "-inf" as text)]:
            return float(text)
        case [("complex", [real, imaginary])]:
            return complex(read_leaf(real), read_leaf(imaginary))
        case [("bytes", str(text))]:
            return b64decode(text, validate=True)
    raise ValueError(f"{node!r:.100} is no value")


def array_fields(shape: tuple[int, ...], dtype: np.dtype[Any], data: Any = None) -> dict[str, Any]:
    """With `data`, the bytes of its elements in C order, `read_array` can make the array again."""
    fields = {"shape": list(map(int, shape)), "dtype": dtype_fields(dtype)}
    return fields if data is None else fields | {"base64": b64encode(data).decode()}


def read_array(fields: Any) -> np.ndarray[Any, Any]:
    shape, dtype = whole_numbers(fields["shape"], "an array's shape"), read_dtype(fields["dtype"])
    data = b64decode(fields["base64"], validate=True)
    if dtype.hasobject or len(data) != prod(shape) * dtype.itemsize:
        raise ValueError(f"an array of shape {shape} and dtype {dtype} has {len(data)} bytes")
    return np.ndarray(shape, dtype, bytearray(data))


def dtype_fields(dtype: Any) -> Any:
    try:
        return dtype_to_descr(dtype) if dtype.names else dtype.str
    except ValueError:  # Its fields are out of order, as in a view of some of them.
        listed = [[name, dtype_fields(kind), at] for name, (kind, at, *_) in dtype.fields.items()]
        return {"fields": listed, "itemsize": dtype.itemsize}


def read_dtype(fields: Any) -> np.dtype[Any]:
    if not isinstance(fields, dict):
        return descr_to_dtype(_descr(fields))
    names, kinds, offsets = zip(*fields["fields"])
    layout: Any = {"names": names, "formats": list(map(read_dtype, kinds)), "offsets": offsets}
    dtype: np.dtype[Any] = np.dtype(layout | {"itemsize": fields["itemsize"]})
    return dtype


def _descr(value: Any) -> Any:
    """JSON has turned the tuples of a structured dtype into lists."""
    if isinstance(value, str):
        return value
    return [
        (name if isinstance(name, str) else tuple(name), _descr(kind), *map(tuple, shape))
        for name, kind, *shape in value
    ]
