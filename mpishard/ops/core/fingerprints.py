"""Each array has a fingerprint of its history, which is equal on ranks that made the same calls.

It covers the primitives, their parameters, and the values of their plain operands. It leaves out what
may differ in a sound program: the line, what is written through `.local`, and a float's last bits.
A call's fingerprint goes into the tags of its messages, so the data of different calls never meet.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import gcd
from threading import get_ident
from types import NoneType
from typing import Any
from zlib import crc32

import numpy as np

from mpishard.errors import MismatchError
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import to_host
from mpishard.executor.sites import user_site
from mpishard.executor.transport.interface import Envelope
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.block import Block

_SAMPLE = 4096
"""Of a larger plain array, about this many elements count by themselves, and the rest in sums."""
_COLUMNS = 4093  # A prime seldom meets a period of the data.
_COMMON = frozenset(map(np.dtype, "?ilLfd"))
_INTEGERS = frozenset({int, bool, np.int64, np.uint64})
_TEXTS = frozenset({str, NoneType, *map(type, _COMMON)})
_ROUNDING = {"d": (np.uint64, np.uint64(1 << 31), 32), "f": (np.uint32, np.uint32(1 << 9), 10)}
_ROUNDING |= {"D": _ROUNDING["d"], "F": _ROUNDING["f"]}
_SUMMED = {"d": ("u8", 36), "D": ("u8", 36), "f": ("u4", 18), "F": ("u4", 18)}
"""The words in which floats are summed, and the bits of a sum that many roundings may reach."""


def fingerprint(value: Any) -> int:
    """Of an operand or a parameter. Python's own hash of a string differs between processes."""
    kind = type(value)
    if kind is Block:
        mark: int = value.fingerprint
        return mark if value.owner is None else hash((mark, value.owner.fingerprint))
    if kind is float or kind is np.float64:
        value = float(value)
        if abs(value) < 1e6:  # The clock's readings are larger, and differ only in their last bits.
            spread = value * 4097.0
            value = spread - (spread - value)
        return hash(value * np.pi) if value == value else 1  # -1 and -2 would have one hash.
    if kind in _INTEGERS:
        return 2 * int(value)
    if kind in _TEXTS:
        return _of_text(value)
    if kind is tuple or kind is list:
        return hash(tuple(map(fingerprint, value)))
    if kind is ArraySpec:
        return hash((value.shape, _of_text(value.dtype), crc32(value.sharding._text.encode())))
    if kind is np.ndarray and value.dtype in _COMMON and value.ndim > 0 and value.size <= _SAMPLE:
        return _of_bytes(value.tobytes(), value.dtype.char)
    if kind is range:  # Equal ranges may be spelled differently.
        length = len(value)
        return hash((length, length and 2 * value.start, length > 1 and 2 * value.step))
    if isinstance(value, (np.ndarray, np.generic)):
        return _of_elements(value)
    if kind is Sharding:
        return crc32(value._text.encode())
    if isinstance(value, (tuple, list)):
        return hash(tuple(map(fingerprint, value)))
    if kind is complex:
        return fingerprint((value.real, value.imag))
    if isinstance(value, (str, np.dtype)):
        return _of_text(value)
    return _of_text(getattr(value, "__name__", kind.__name__))


@lru_cache(maxsize=4096, typed=True)
def _of_text(value: Any) -> int:
    return crc32(ascii(value).encode())


def _of_elements(array: Any) -> int:
    dtype = array.dtype
    if dtype.char == "d" and not array.ndim:
        return fingerprint(float(array))
    if dtype.names:  # Without the gaps between the fields.
        return fingerprint([array[name] for name in dtype.names])
    if dtype.hasobject:
        return 0
    if dtype.char in "gG" or not dtype.isnative:
        with np.errstate(all="ignore"):
            array = array.astype({"g": "d", "G": "D"}.get(dtype.char) or dtype.newbyteorder("="))
    if array.size <= _SAMPLE:
        return _of_bytes(array.tobytes(), array.dtype.char)
    sample = array.flat[:: array.size // _SAMPLE | 1]
    return hash((_of_bytes(sample.tobytes(), array.dtype.char), _of_sums(array)))


def _of_sums(array: Any) -> int:
    """Notices a single stray element, in one pass at the speed of memory."""
    stored = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    word, ignored = _SUMMED.get(array.dtype.char) or (f"u{gcd(array.itemsize, 8)}", 0)
    sums, done = np.zeros(_COLUMNS, word), 0
    for chunk in np.nditer(stored, ["external_loop", "buffered"], order="C", buffersize=1 << 18):
        bits = np.ascontiguousarray(chunk).view(word)
        cut = bits.size // _COLUMNS * _COLUMNS
        own = bits[:cut].reshape(-1, _COLUMNS).sum(0, word)
        own[: bits.size - cut] += bits[cut:]
        sums += np.roll(own, done)
        done += bits.size
    return crc32((sums + (1 << ignored >> 1)) >> ignored)


@lru_cache(maxsize=64)
def _of_bytes(data: bytes, kind: str) -> int:
    if rounding := _ROUNDING.get(kind):
        return crc32((np.frombuffer(data, rounding[0]) + rounding[1]) >> rounding[2])
    return crc32(data)


class Stamped:
    """A routine that keeps its results' and its written operands' fingerprints."""

    __slots__ = (
        "_envelope",
        "_steps",
        "_written",
        "identity",
        "is_new",
        "is_simple",
        "place",
        "routine",
    )

    def __init__(
        self,
        routine: Callable[[Any], Any],
        identity: int,
        place: Any,
        written: Sequence[int],
        communicates: bool,
    ) -> None:
        self.routine, self.identity, self.place, self._written = routine, identity, place, written
        self._envelope: Envelope | None = None
        if communicates and place and place.communicator.compares:
            transport = place.communicator.transport
            self._envelope, self._steps = transport.envelope, transport.wait_log.open
        self.is_new = False
        """Whether it makes an array from no other, or from a template."""
        self.is_simple = False
        """Whether all there is to do is to mark the result."""

    def __call__(self, operands: Sequence[Any], mark: int) -> Any:
        """`mark` is a hash of the identity and the operands' fingerprints."""
        left = None
        try:
            if (envelope := self._envelope) is None:
                found = self.routine(operands)
            else:
                with envelope.lock:
                    if self._steps:
                        _refuse_within(self._steps)
                    outer, others = envelope.stamp, envelope.operands
                    try:
                        envelope.stamp, envelope.operands = mark + 3 * outer, operands
                        found = self.routine(operands)
                    finally:
                        envelope.stamp, envelope.operands = outer, others
            left = mark
        except Exception as error:  # Most are raised on all ranks alike.
            left = None if isinstance(error, MemoryError | MismatchError) else mark
            raise
        finally:
            for number in self._written:  # Half written, an array is like no other rank's.
                root = operands[number].owner or operands[number]
                root.fingerprint = mark + 1 + self.place.rank if left is None else left
        if type(found) is Block:
            found.fingerprint = mark
        elif found is not None and isinstance(found, tuple | list):
            for number, each in enumerate(found):
                if type(each) is Block:
                    each.fingerprint = mark + number
        return found


def numbered(place: Place, identity: int) -> int:
    """Tells apart arrays that are made alike, since they may be filled through `.local`."""
    made = place.communicator.made
    made[identity % len(made)] += 1
    return hash((identity, made[identity % len(made)]))


def check_replicas(block: Block, source: str) -> None:
    """For blocks that the ranks bring along themselves."""
    layout, communicator = block.layout, block.place.communicator
    if communicator.checks or not (
        communicator.compares and {*layout.spare_axes} - {*layout.partial}
    ):
        return
    coords = block.spec.sharding.mesh.coords
    share = coords and (block.frame.box, tuple(coords[axis] for axis in layout.partial))
    found = communicator.agree(lambda: (share, fingerprint(to_host(block.local))))
    firsts: dict[Any, int] = {}
    for rank, (held, contents) in enumerate(found):
        if held and found[first := firsts.setdefault(held, rank)][1] != contents:
            raise MismatchError(
                f"{user_site()}: {source} is replicated, but its contents differ between ranks: "
                f"{first} and {rank} hold the same block of {block.spec.sharding!r}.\nFor values "
                "that differ, split a dimension over the mesh, or make the array partial. Else look "
                "for an unseeded generator or the clock."
            )


def _refuse_within(steps: Sequence[Any]) -> None:
    if any(name and thread == get_ident() for name, _, thread in steps):
        raise MismatchError(
            f"{user_site()}: this call comes in the midst of another, as from a signal's handler.\n"
            "Let the handler set a flag, and act on that between calls."
        )
