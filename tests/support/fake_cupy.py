"""A strict stand-in for CuPy, so that the device path is tested where there is no GPU.

Like CuPy, it refuses to turn into NumPy unasked and to mix with host arrays. An upload is finished
only when the stream is synchronised: if its host memory changes before then, that is an error.
"""

import sys
import threading
from types import SimpleNamespace

import numpy as np

_stream = threading.local()


def _inner(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with a device array")
    return value._memory if isinstance(value, ndarray) else value


def _synchronize():
    for host, seen in vars(_stream).pop("uploads", ()):
        assert host.tobytes() == seen, "host memory changed during an upload"


class ndarray:
    def __init__(self, memory):
        self._memory = memory

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "ndim", "nbytes", "itemsize", "strides"):
            return getattr(self._memory, name)
        if name in ("view", "reshape", "copy", "astype", "sum", "transpose"):
            return lambda *args, **options: ndarray(getattr(self._memory, name)(*args, **options))
        raise AttributeError(name)

    __cuda_array_interface__ = property(lambda self: self._memory.__array_interface__)
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._memory.flags.c_contiguous))
    T = property(lambda self: ndarray(self._memory.T))

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getitem__(self, index):
        return ndarray(self._memory[index])

    def __setitem__(self, index, value):
        self._memory[index] = _inner(value)

    def __iadd__(self, other):
        self._memory += _inner(other)
        return self

    def __itruediv__(self, other):
        self._memory /= _inner(other)
        return self

    def take(self, indices, axis):
        return ndarray(self._memory.take(_inner(indices), axis))

    def get(self, out=None):
        _synchronize()
        if out is None:
            return self._memory.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._memory
        return out

    def set(self, host):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        vars(_stream).setdefault("uploads", []).append((host, host.tobytes()))
        self._memory[...] = host


def empty(shape, dtype=float):
    return ndarray(np.empty(shape, dtype))


def zeros(shape, dtype=float):
    return ndarray(np.zeros(shape, dtype))


def asarray(value, blocking=False):
    if isinstance(value, ndarray):
        return value
    uploaded = empty(np.shape(value), np.asarray(value).dtype)
    uploaded.set(np.asarray(value))
    if blocking:
        _synchronize()
    return uploaded


def ascontiguousarray(value):
    return ndarray(np.ascontiguousarray(_inner(value)))


def add(a, b, out):
    np.add(_inner(a), _inner(b), out=_inner(out))


def may_share_memory(a, b):
    return np.may_share_memory(_inner(a), _inner(b))


cuda = SimpleNamespace(
    is_available=lambda: True, get_current_stream=lambda: SimpleNamespace(synchronize=_synchronize)
)


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", sys.modules[__name__])
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=np.empty))
