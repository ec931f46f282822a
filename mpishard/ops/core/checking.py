"""MPISHARD_CHECK=1: puts a call into words that are equal on the ranks which make the same one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.checking import Replica
from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.block import Block
from mpishard.ops.core.interpreter import Interpreter
from mpishard.ops.core.primitive import Primitive
from mpishard.planner.printing import array_text

_SELF_EXPLAINING = int | float | complex | str | bytes | range | np.dtype | Enum | Mesh | Sharding
_LONGEST_TEXT = 400
_STRIP_ELEMENTS = 1 << 16


class Checking(Interpreter):
    """Has the ranks compare each call before it runs."""

    def bind(self, primitive: Primitive, operands: tuple[Any, ...], parameters: Any) -> Any:
        name, communicator = primitive.name, checking_among((*operands, *parameters.values()))
        if communicator is None or (primitive.alone and is_replicated(operands[0].spec)):
            return self.parent.bind(primitive, operands, parameters)
        shared = [each for each in operands if type(each) is Block or not primitive.own_operands]
        announce(communicator, name, shared, parameters)
        found = self.parent.bind(primitive, operands, parameters)
        if primitive.own_operands:  # What it makes of them is compared instead.
            results = found if isinstance(found, tuple) else [found]
            communicator.announce(name, list(_replicas(results, f"result {{}} of {name}")))
        return found


def checking_among(values: Iterable[Any]) -> Communicator | None:
    """The communicator of the first sharded array among them, if that checks calls."""
    for value in values:
        spec = value.spec if type(value) is Block else value
        if isinstance(spec, ArraySpec) and spec.sharding.mesh._place is not None:
            communicator = place_of(spec.sharding.mesh).communicator
            return communicator if communicator.checks else None
    return None


def announce(
    communicator: Communicator, name: str, operands: Sequence[Any], parameters: Mapping[str, Any]
) -> None:
    named = (f"{key}={text(value)}" for key, value in parameters.items())
    call = f"{name}({', '.join([*map(text, operands), *named])})"
    communicator.announce(call, list(_replicas(operands, f"operand {{}} of {name}")))


def text(value: Any) -> str:
    """Never an address, or anything else that differs between processes."""
    whole = _text(value)
    if len(whole) <= _LONGEST_TEXT:
        return whole
    return f"{whole[: _LONGEST_TEXT // 2]}... with checksum {digest(whole)}"


def digest(value: Any) -> str:
    return f"{crc32(ascii(_text(value)).encode()):08x}"


def _text(value: Any) -> str:
    if type(value) is Block:
        value = value.spec
    if isinstance(value, ArraySpec):
        return f"{array_text(value.shape, value.dtype)} in {value.sharding!r}"
    if value is None or value is ... or isinstance(value, _SELF_EXPLAINING | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray) or hasattr(type(value), "__cuda_array_interface__"):
        elements = (
            repr(to_host(value)[()]) if not value.ndim else f"with checksum {_checksum(value)}"
        )
        return f"{array_text(value.shape, value.dtype)} {elements}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, slice):
        return f"slice{_text((value.start, value.stop, value.step))}"
    if isinstance(value, dict):
        return _text(list(value.items()))
    if isinstance(value, partial):
        return _text(value.func) + _text((*value.args, *value.keywords.items()))
    if is_dataclass(value) and not isinstance(value, type):
        return type(value).__name__ + _text([getattr(value, each.name) for each in fields(value)])
    return str(getattr(value, "__name__", type(value).__name__))


def _replicas(values: Sequence[Any], role: str) -> Iterator[Replica]:
    for number, block in enumerate(values):
        if type(block) is not Block or not block.local.size:
            continue
        coords, layout = block.spec.sharding.mesh.coords, block.layout
        if coords is not None and set(layout.spare_axes) - set(layout.partial):
            term = tuple(coords[axis] for axis in layout.partial)
            array = f"{role.format(number)}, {text(block)},"
            yield Replica(array, (block.frame.box, term), _checksum(block.local))


def _checksum(array: Array) -> str:
    checksum = 0
    for part in _meaningful(to_host(array)):
        flags: Any = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
        for strip in np.nditer(part, flags, order="C", buffersize=_STRIP_ELEMENTS):
            elements = np.asarray(strip)
            data = (
                ascii(elements.tolist()).encode()
                if _is_indirect(elements.dtype)
                else elements.tobytes()
            )
            checksum = crc32(data, checksum)
    return f"{checksum:08x}"


def _meaningful(array: Array) -> list[Array]:
    """A record's fields, without the gaps between them."""
    if array.dtype.names:
        return [part for name in array.dtype.names for part in _meaningful(array[name])]
    return [array]


def _is_indirect(dtype: np.dtype[Any]) -> bool:
    """Whether equal values may differ in their bytes, as pointers and padded long doubles do."""
    return dtype.hasobject or dtype.type in (np.longdouble, np.clongdouble)
