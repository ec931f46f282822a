"""One of NumPy's draws, made piece by piece with the values and the final state of a single call."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpishard.ops.core.primitive import record
from mpishard.ops.random.methods import BOUNDED, Method, methods_of, names_in
from mpishard.ops.random.states import Packed, bits_of, new_source, packed, unpack

_STRIP = 1 << 16
"""So many values are drawn at once, and are still in the cache when they are copied."""


@record
class NumpyDraw(NamedTuple):
    """All of a call that is the same each time that a loop makes it."""

    bits: str
    legacy: bool
    method: str
    names: tuple[str, ...]
    """Of the arguments that are operands."""
    options: tuple[tuple[str, Any], ...]
    """The other arguments, except for `size`, `dtype` and `out`."""

    @property
    def signature(self) -> Method:
        return methods_of(self.legacy)[self.method]


class Mark(NamedTuple):
    """A point between two values of a draw. Equal marks are followed by equal values."""

    state: bytes
    spare: bytes = b""
    """The narrow integers that the last word still holds."""

    @property
    def words(self) -> Packed:
        return np.frombuffer(self.state, np.uint64)


def shares_words(method: str, dtype: np.dtype[Any]) -> bool:
    """Whether a word gives several values. NumPy drops those that are left at the end of a call."""
    return method in BOUNDED and dtype.itemsize < 4


class Sampler:
    def __init__(self, draw: NumpyDraw, dtype: np.dtype[Any]) -> None:
        self.draw, self.dtype = draw, dtype
        self._source: Any = new_source(draw.bits, draw.legacy)
        self.bits = bits_of(self._source)
        self._method, accepted = getattr(self._source, draw.method), draw.signature.options
        self._options = dict(draw.options) | ({"dtype": dtype} if "dtype" in accepted else {})
        self._takes_out = "out" in names_in(accepted)
        self._spare = np.empty(0, dtype)

    def tell(self) -> Mark:
        return Mark(packed(self._source).tobytes(), self._spare.tobytes())

    def seek(self, mark: Mark) -> None:
        unpack(self._source, mark.words)
        self._spare = np.frombuffer(mark.spare, self.dtype)

    def fill(self, out: NDArray[Any], values: Any) -> None:
        """`out` is contiguous. `values` are the operands, which broadcast to it if they vary."""
        arguments: dict[str, Any] = dict(zip(self.draw.names, values)) | self._options
        if self._takes_out:
            self._method(**arguments, size=out.shape, out=out)
        elif self.draw.signature.gives_rows:
            out[...] = self._method(**arguments, size=out.shape[:-1])
        elif varies(self.draw, values):
            out[...] = self._method(**arguments, size=out.shape)
        else:
            method = self._narrow if shares_words(self.draw.method, self.dtype) else self._method
            flat = out.reshape(-1)
            for start in range(0, out.size, _STRIP):
                strip = flat[start : start + _STRIP]
                strip[...] = method(**arguments, size=len(strip))

    def discard(self, count: int, values: Any) -> None:
        for start in range(0, count, _STRIP):
            self.fill(np.empty(min(_STRIP, count - start), self.dtype), values)

    def _narrow(
        self, low: Any, high: Any = None, *, size: int, dtype: Any, endpoint: bool = False
    ) -> NDArray[Any]:
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        choices = high - low + bool(endpoint)
        if choices == 1:
            return np.full(size, low, dtype)
        width = 1 if dtype.kind == "b" else 8 * dtype.itemsize
        parts, missing = [self._spare], size - len(self._spare)
        while missing > 0:  # It takes no word that might not be needed.
            words = self._method(1 << 32, size=-(-missing * width // 32), dtype=np.uint32)
            offsets = _accepted(words.astype("<u4", copy=False), width, choices, self.draw.legacy)
            parts.append(offsets.astype(dtype) + dtype.type(low))
            missing -= len(offsets)
        found = np.concatenate(parts)
        self._spare = found[size:]
        return found[:size]


def varies(draw: NumpyDraw, values: Any) -> bool:
    """Whether the distribution may differ from one element to the next."""
    return draw.signature.broadcasts and any(getattr(each, "shape", ()) for each in values)


def _accepted(words: Any, width: int, choices: int, masked: bool) -> Any:
    """The numbers below `choices` that the words' pieces give, from the lowest bits on."""
    if width == 1:
        return np.unpackbits(words.view(np.uint8), bitorder="little")
    pieces = words.view(f"<u{width // 8}")
    if masked:
        pieces = pieces & ((1 << (choices - 1).bit_length()) - 1)
        return pieces if choices.bit_count() == 1 else pieces.compress(pieces < choices)
    scaled = pieces.astype(f"u{width // 4}") * choices  # Lemire's method
    if biased := (1 << width) % choices:
        scaled = scaled.compress(scaled.astype(pieces.dtype) >= biased)
    return scaled >> width
