"""A strict stand-in for CuPy, so that the device path is tested where there is no GPU.

Like CuPy, it refuses to turn into NumPy unasked, to mix with host arrays, and to hold exotic dtypes.
It is the slowest GPU there could be: work is only queued on the current stream, and is done when that
stream is synchronised. So a missed synchronisation, or the wrong stream, leaves poison in the result.
"""

import operator
import sys
import threading
from types import SimpleNamespace

import numpy as np

_POISON = 0x5A


class Stream:
    def __init__(self, non_blocking=False):
        self._queue = []

    def synchronize(self):
        queue, self._queue = self._queue, []
        with np.errstate(all="ignore"):
            for work in queue:
                work()

    def __enter__(self):
        _thread.streams.append(self)
        return self

    def __exit__(self, *error):
        _thread.streams.pop()


class _Thread(threading.local):
    def __init__(self):
        self.streams, self.device = [Stream()], 0
        self.bytes_to_host = 0


_thread = _Thread()
gpu_count = 2


def _queue(work):
    _thread.streams[-1]._queue.append(work)


def _inner(value):
    if isinstance(value, np.ndarray | list | tuple):
        raise TypeError("a host array was mixed with a device array")
    if not isinstance(value, ndarray):
        return value
    assert value._memory.flags.aligned, "a misaligned address"
    return value._memory


def _kernel(function, *operands, out=None):
    inputs = [_inner(operand) for operand in operands]
    if out is None:
        with np.errstate(all="ignore"):
            sample = np.asarray(function(*inputs))  # Only for its shape and dtype.
        out = empty(sample.shape, sample.dtype)
    memory = _inner(out)
    _queue(lambda: memory.__setitem__(..., function(*inputs)))
    return out


def _ufunc(function):
    return lambda *operands, out=None: _kernel(function, *operands, out=out)


def _in_place(function):
    return lambda self, other: _kernel(function, self, other, out=self)


class ndarray:
    __array_ufunc__ = None

    def __init__(self, memory):
        self._memory = memory

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "ndim", "nbytes", "itemsize", "strides"):
            return getattr(self._memory, name)
        raise AttributeError(name)

    __cuda_array_interface__ = property(lambda self: self._memory.__array_interface__)
    data = property(lambda self: SimpleNamespace(ptr=self._memory.ctypes.data))
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._memory.flags.c_contiguous))
    T = property(lambda self: self.transpose())

    __add__ = __radd__ = _ufunc(operator.add)
    __mul__ = __rmul__ = _ufunc(operator.mul)
    __sub__, __truediv__ = _ufunc(operator.sub), _ufunc(operator.truediv)
    __iadd__, __imul__, __itruediv__ = map(_in_place, (np.add, np.multiply, np.true_divide))

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, stream=None, **options):
        return self._memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, _thread.device

    def __len__(self):
        return len(self._memory)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return ndarray(self._memory[index if any(each is ... for each in index) else (*index, ...)])

    def __setitem__(self, index, value):
        _kernel(lambda cells: cells, value, out=self[index])

    def view(self, *dtype):
        return ndarray(self._memory.view(*dtype))

    def transpose(self, *axes):
        return ndarray(self._memory.transpose(*axes))

    def reshape(self, *shape):
        return ndarray(ascontiguousarray(self)._memory.reshape(*shape))

    def copy(self):
        return _kernel(lambda cells: cells, self)

    def astype(self, dtype, copy=True):
        return (
            _kernel(lambda cells: cells.astype(dtype), self)
            if copy or dtype != self.dtype
            else self
        )

    def sum(self, axis=None, keepdims=False):
        return _kernel(lambda cells: cells.sum(axis, keepdims=keepdims), self)

    def take(self, indices, axis):
        return _kernel(lambda cells, at: cells.take(at, axis, mode="wrap"), self, indices)

    def get(self, out=None, blocking=True):
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (type(out), out.shape, out.dtype) == (np.ndarray, self.shape, self.dtype)
        assert out.flags.c_contiguous
        _thread.bytes_to_host += out.nbytes
        _queue(lambda: out.__setitem__(..., self._memory))
        if blocking:
            _thread.streams[-1].synchronize()
        return out

    def set(self, host):
        assert (type(host), host.shape, host.dtype) == (np.ndarray, self.shape, self.dtype)
        assert self.flags.c_contiguous, "Cannot set to non-contiguous array"
        _queue(lambda: self._memory.__setitem__(..., host))


def empty(shape, dtype=float):
    memory = np.empty(shape, dtype)
    if memory.dtype.kind not in "biufc" or not memory.dtype.isnative:
        raise ValueError(f"Unsupported dtype {memory.dtype}")
    memory.reshape(-1).view(np.uint8)[:] = _POISON
    return ndarray(memory)


def zeros(shape, dtype=float):
    return _kernel(lambda: np.zeros((), dtype), out=empty(shape, dtype))


def ones(shape, dtype=float):
    return _kernel(lambda: np.ones((), dtype), out=empty(shape, dtype))


def asarray(value, blocking=False):
    if isinstance(value, ndarray):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        owner = SimpleNamespace(__array_interface__=value.__cuda_array_interface__, value=value)
        return ndarray(np.asarray(owner))
    host = np.asarray(value)
    uploaded = empty(host.shape, host.dtype)
    uploaded.set(host)
    if blocking:
        _thread.streams[-1].synchronize()
    return uploaded


def from_dlpack(value):
    seen = np.from_dlpack(value)  # Read-only in NumPy 2.0, unlike CuPy's.
    interface = seen.__array_interface__ | {"data": (seen.ctypes.data, False)}
    return asarray(SimpleNamespace(__cuda_array_interface__=interface, seen=seen))


def ascontiguousarray(value):
    return value if _inner(value).flags.c_contiguous else value.copy()


def copyto(target, source):
    target[...] = source


def may_share_memory(a, b):
    return np.may_share_memory(_inner(a), _inner(b))


add, multiply, maximum, minimum = map(_ufunc, (np.add, np.multiply, np.maximum, np.minimum))
bitwise_and, bitwise_or, bitwise_xor = map(_ufunc, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=lambda: _thread.streams[-1],
    is_available=lambda: gpu_count > 0,
    Device=lambda number: SimpleNamespace(use=lambda: setattr(_thread, "device", number)),
    runtime=SimpleNamespace(getDeviceCount=lambda: gpu_count, getDevice=lambda: _thread.device),
)


def bytes_to_host():
    """All that this thread has copied from the device so far."""
    return _thread.bytes_to_host


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", sys.modules[__name__])
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=np.empty))
