"""Brings host arrays to the GPU without waiting for it, and those that come again only once."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape

LARGEST_KEPT, MOST_BYTES, _MOST_ARRAYS = 32 << 20, 128 << 20, 256


class _Contents(NamedTuple):
    stream: int
    """Another stream could run ahead of the upload."""
    dtype: np.dtype[Any]
    shape: Shape
    data: bytes

    def __hash__(self) -> int:
        """Of a sample, since hashing all bytes takes longer than uploading them."""
        return hash((self.shape, self.data[:: len(self.data) // 512 | 1]))


class Uploads:
    """Arrays are known by their elements, since the host may write them at any time."""

    def __init__(self, xp: Any) -> None:
        self._xp, self._bytes = xp, 0
        self._kept: OrderedDict[_Contents, tuple[Array, object]] = OrderedDict()

    def copy_of(self, host: Any) -> Any:
        """A new array. The host's may be written as soon as this returns."""
        xp = self._xp
        if not host.ndim:  # As a kernel's argument. CuPy's `asarray` loses the sign of a zero.
            xp.copyto(cell := xp.empty((), host.dtype), host[()])
            return cell
        if host.nbytes > LARGEST_KEPT:
            return xp.asarray(host, order="C", blocking=True)
        stream = xp.cuda.get_current_stream()
        key = _Contents(stream.ptr, host.dtype, host.shape, host.tobytes())
        if (entry := self._kept.pop(key, None)) is None:
            # The entry holds the stream, so that no new one gets its address.
            entry = xp.asarray(np.frombuffer(key.data, host.dtype).reshape(host.shape)), stream
            self._bytes += host.nbytes
        self._kept[key] = entry
        while self._bytes > MOST_BYTES or len(self._kept) > _MOST_ARRAYS:
            self._bytes -= len(self._kept.popitem(last=False)[0].data)
        return entry[0].copy()
