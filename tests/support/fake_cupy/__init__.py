"""A strict stand-in for CuPy, so that the device path is tested where there is no GPU.

Like CuPy, it refuses to turn into NumPy unasked, to mix with host arrays, and to hold exotic dtypes.
It is the slowest GPU there could be: work is only queued on the current stream, and is done when that
stream is synchronised. So a missed synchronisation, or the wrong stream, leaves poison in the result.
Most functions first finish the current stream's queue, and defer only the writing of their result.
"""

import ctypes
import functools
import sys
import threading
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np

from . import _forward, _raw, _tables

__version__ = "14.3.0"
_POISON = 0x5A


class Stream:
    def __init__(self, non_blocking=False):
        self._queue, self.ptr = [], id(self)

    def synchronize(self):
        _thread.counts["waits"] += 1
        self._finish()

    def _finish(self):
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
        self.counts = Counter()


_thread = _Thread()
gpu_count = 2


def _queue(work):
    _thread.counts["launches"] += 1
    _thread.streams[-1]._queue.append(work)


def _catch_up(waits=False):
    """Before the stand-in looks at values. It counts as a wait only if CuPy looks at them too."""
    _thread.counts["waits"] += waits
    _thread.streams[-1]._finish()


def _spoil_if_overlapping(target, source):
    """Between like arrays without gaps, a copy is a memcpy, which knows nothing of overlaps."""
    if isinstance(source, np.ndarray) and target.flags.forc and target.dtype == source.dtype:
        alike = (target.shape, target.strides) == (source.shape, source.strides)
        if alike and target.ctypes.data != source.ctypes.data and np.shares_memory(target, source):
            _queue(lambda: target.ravel("K").view(np.uint8).fill(_POISON))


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


class _Flags(SimpleNamespace):
    def __getitem__(self, name):
        return vars(self)[name.lower()]


class ndarray:
    __hash__ = None

    def __init__(self, memory, base=None):
        self._memory = memory
        self.base = base if base is None or base.base is None else base.base

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "ndim", "nbytes", "itemsize", "strides"):
            return getattr(self._memory, name)
        raise AttributeError(name)

    __cuda_array_interface__ = property(lambda self: self._memory.__array_interface__)
    data = property(lambda self: SimpleNamespace(ptr=self._memory.ctypes.data))
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))
    real = property(lambda self: _top["real"](self), lambda self, value: copyto(self.real, value))
    imag = property(lambda self: _top["imag"](self), lambda self, value: copyto(self.imag, value))

    @property
    def flags(self):
        flags = self._memory.flags
        return _Flags(
            c_contiguous=flags.c_contiguous,
            f_contiguous=flags.f_contiguous,
            owndata=self.base is None,
        )

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if len(options.get("out", [None])) != 1:
            raise ValueError("NumPy's dispatch takes only one out")
        if "out" in options:
            (options["out"],) = options["out"]
        name = ufunc.__name__
        found = _top.get(name) or getattr(_cupyx().get("cupyx.scipy.special"), name, None)
        known = ndarray, np.ndarray
        if found is None or any(
            hasattr(each, "__array_ufunc__") and not isinstance(each, known)
            for each in (*inputs, options.get("out"))
        ):
            return NotImplemented
        if name.startswith(("less", "greater", "equal", "not_equal")):
            # NumPy's scalars arrive here as 0-d arrays.
            inputs = [x[()] if isinstance(x, np.ndarray) else x for x in inputs]
        return getattr(found, method)(*inputs, **options)

    def __array_function__(self, function, types, args, options):
        try:
            path = [*function.__module__.split(".")[1:], function.__name__]
            found = functools.reduce(getattr, path, sys.modules[__name__])
        except AttributeError:
            return NotImplemented
        if not all(issubclass(each, ndarray | np.ndarray) for each in types):
            return NotImplemented
        return found(*args, **options)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, stream=None, **options):
        return self._memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, _thread.device

    def __len__(self):
        return len(self._memory)

    def __iter__(self):
        return (self[n] for n in range(len(self)))

    def __getitem__(self, index):
        index = _forward.host_index(index, self.shape)
        if _is_basic(index):
            whole = index if any(each is ... for each in index) else (*index, ...)
            return ndarray(self._memory[whole], self)
        return _kernel(lambda cells: cells[index], self)

    def __setitem__(self, index, value):
        index = _forward.host_index(index, self.shape)
        if _is_basic(index):
            target = self[index]
            if np.isscalar(value) and value == 0 and target.flags.c_contiguous:
                value = 0  # By memset, which loses the sign.
            _kernel(lambda cells: cells, value, out=target)
            _spoil_if_overlapping(target._memory, _inner(value))
            return
        places = np.arange(self.size).reshape(self.shape)[index]
        values = np.broadcast_to(asarray(value, self.dtype)._memory, places.shape)
        # Any value for a repeated place may win. Here it is the first, as NumPy keeps the last.
        _queue(lambda: self._memory.put(places.ravel()[::-1], values.flatten()[::-1]))

    def fill(self, value):
        self[...] = value

    def copy(self, order="C"):
        if order == "F" or (order in "AK" and self._memory.flags.fnc):
            return self.T.copy().T
        return _kernel(lambda cells: cells, self)

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and dtype == self.dtype and (order in "AK" or self._memory.flags[order]):
            return self
        if order == "F" or (order in "AK" and self._memory.flags.fnc):
            return self.T.astype(dtype, "C").T
        return _kernel(lambda cells: cells.astype(dtype), self)

    def get(self, out=None, blocking=True):
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (type(out), out.shape, out.dtype) == (np.ndarray, self.shape, self.dtype)
        assert out.flags.c_contiguous
        _thread.counts["bytes_to_host"] += out.nbytes
        _queue(lambda: out.__setitem__(..., self._memory))
        if blocking:
            _thread.streams[-1].synchronize()
        return out

    def set(self, host):
        assert (type(host), host.shape, host.dtype) == (np.ndarray, self.shape, self.dtype)
        assert self.flags.c_contiguous, "Cannot set to non-contiguous array"
        _thread.counts["uploads"] += 1
        _queue(lambda: self._memory.__setitem__(..., host))


def _is_basic(index):
    return not any(
        isinstance(each, np.ndarray | np.generic | bool) and not isinstance(each, np.integer)
        for each in index
    )


def _operator(function, reflected=False):
    def apply(self, other):
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return apply


def _add_methods():
    methods = _forward.functions(_tables.METHODS, np.ndarray)
    for pair in _tables.ARITHMETIC.split():
        name, function = pair.split("=")[0], getattr(np, pair.split("=")[1])
        methods[f"__{name}__"] = _operator(function)
        methods[f"__r{name}__"] = _operator(function, reflected=True)
        if name not in ("matmul", "divmod"):
            methods[f"__i{name}__"] = lambda self, other, f=function: f(self, other, out=self)
    for pair in _tables.OTHER_OPERATORS.split():
        name, function = pair.split("=")[0], getattr(np, pair.split("=")[1])
        unary = function.nin == 1
        methods[f"__{name}__"] = (
            (lambda self, f=function: f(self)) if unary else _operator(function)
        )
    for name in ("__bool__", "__int__", "__float__", "__complex__", "item", "tolist", "tobytes"):
        methods[name] = lambda self, name=name: getattr(self.get(), name)()
    for name, method in methods.items():
        setattr(ndarray, name, method)


def empty(shape, dtype=float, order="C"):
    memory = np.empty(shape, dtype, order)
    if memory.dtype.kind not in "biufc" or not memory.dtype.isnative:
        raise ValueError(f"Unsupported dtype {memory.dtype}")
    memory.ravel("K").view(np.uint8)[:] = _POISON
    return ndarray(memory)


def asarray(value, dtype=None, order="K", *, copy=None, blocking=False):
    found = _upload(value, dtype)
    found = found.astype(found.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    if blocking and not hasattr(value, "__cuda_array_interface__"):
        _thread.streams[-1].synchronize()
    return found


def array(value, dtype=None, copy=True, order="K", *, ndmin=0, blocking=False):
    found = asarray(value, dtype, order, copy=copy, blocking=blocking)
    return found[(None,) * (ndmin - found.ndim)] if ndmin > found.ndim else found


def asnumpy(value):
    return value.get() if isinstance(value, ndarray) else np.asarray(value)


def _upload(value, dtype):
    if isinstance(value, list | tuple) and value and all(isinstance(x, ndarray) for x in value):
        return _top["stack"](value)
    if isinstance(value, ndarray):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        owner = SimpleNamespace(__array_interface__=value.__cuda_array_interface__, value=value)
        return ndarray(np.asarray(owner))
    host = np.asarray(value, dtype)
    uploaded = empty(host.shape, host.dtype)
    uploaded.set(host) if host.ndim else uploaded.fill(host[()])
    return uploaded


def from_dlpack(value):
    seen = np.from_dlpack(value)  # Read-only in NumPy 2.0, unlike CuPy's.
    interface = seen.__array_interface__ | {"data": (seen.ctypes.data, False)}
    return asarray(SimpleNamespace(__cuda_array_interface__=interface, seen=seen))


def ascontiguousarray(a, dtype=None):
    _inner(a)
    return asarray(a if a.ndim else a[None], dtype, "C")


def copyto(dst, src, casting="same_kind", where=None):
    target, source, mask = _inner(dst), _inner(src), True if where is None else _inner(where)
    with np.errstate(all="ignore"):
        np.copyto(np.empty_like(target), source, casting, mask)  # So that errors come at once.
    _queue(lambda: np.copyto(target, source, casting, mask))
    if where is None:
        _spoil_if_overlapping(target, source)


def may_share_memory(a, b):
    return np.may_share_memory(_inner(a), _inner(b))


def shares_memory(a, b):
    return np.shares_memory(_inner(a), _inner(b))


def RawKernel(code, name, options=()):
    def argument(value):
        if isinstance(value, ndarray):
            return ctypes.c_void_p(_inner(value).ctypes.data)
        assert isinstance(value, np.generic), "a kernel takes device arrays and NumPy scalars"
        return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())

    def launch(grid, block, arguments):
        assert all(type(each) is int and each > 0 for each in (*grid, *block))
        _queue(lambda: getattr(_raw.built(code), name)(*map(argument, arguments)))

    return launch


class csr_matrix:
    def __init__(self, arg1, shape=None, dtype=None):
        self.shape = shape or arg1
        if shape is not None:
            self.data, self.indices, self.indptr = arg1
            _catch_up(waits=True)  # To check the row pointers.

    def __matmul__(self, x):
        from scipy.sparse import csr_array

        dense, *arrays = map(_inner, (x, self.data, self.indices, self.indptr))
        if self.data.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        assert self.indices.dtype == self.indptr.dtype == np.int32, "CuPy would truncate"
        found = empty((self.shape[0], *x.shape[1:]), np.result_type(arrays[0], dense), "F")
        _queue(lambda: np.copyto(found._memory, csr_array((*arrays,), self.shape) @ dense))
        return found


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members, __path__=[])
    return module


@functools.cache
def _cupyx():
    modules = {"cupyx": _module("cupyx", empty_pinned=np.empty)}
    try:
        import scipy.fft
        import scipy.linalg
        import scipy.sparse
        import scipy.special
    except ImportError:
        return modules
    fft = _module("cupyx.scipy.fft", **_forward.functions(_tables.SCIPY_FFT, scipy.fft))
    special = _module(
        "cupyx.scipy.special",
        **_forward.functions(_tables.SPECIAL, scipy.special),
        **_forward.ufuncs(_tables.SPECIAL_UFUNCS, scipy.special),
    )
    dense = _module("cupyx.scipy.linalg", **_forward.functions(_tables.SCIPY_LINALG, scipy.linalg))
    sparse = _module("cupyx.scipy.sparse", csr_matrix=csr_matrix)
    parts = {"fft": fft, "linalg": dense, "sparse": sparse, "special": special}
    top = modules["cupyx"].scipy = _module("cupyx.scipy", **parts)
    return modules | {each.__name__: each for each in (top, *parts.values())}


def __getattr__(name):
    if name in _top:
        return _top[name]
    raise AttributeError(f"CuPy, or its stand-in, has no {name}")


# Not globals, where `all`, `bool` and the like would hide the builtins.
_top = {name: getattr(np, name) for name in _tables.SHARED.split() if hasattr(np, name)}
_top |= _forward.functions(_tables.TOP, np) | _forward.ufuncs(_tables.TOP_UFUNCS, np)
_add_methods()
asanyarray, ufunc = asarray, _forward.ufunc
fft = _module("cupy.fft", **_forward.functions(_tables.FFT, np.fft))
linalg = _module(
    "cupy.linalg",
    LinAlgError=np.linalg.LinAlgError,
    **_forward.functions(_tables.LINALG, np.linalg),
)
_tricks = _forward.functions(_tables.STRIDE_TRICKS, np.lib.stride_tricks)
lib = _module("cupy.lib", stride_tricks=_module("cupy.lib.stride_tricks", **_tricks))

cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=lambda: _thread.streams[-1],
    is_available=lambda: gpu_count > 0,
    Device=lambda number: SimpleNamespace(use=lambda: setattr(_thread, "device", number)),
    runtime=SimpleNamespace(getDeviceCount=lambda: gpu_count, getDevice=lambda: _thread.device),
)


def counts():
    """This thread's waits, uploads, launches and bytes_to_host so far."""
    return _thread.counts.copy()


def modules():
    parts = fft, linalg, lib, lib.stride_tricks, *_cupyx().values()
    return {"cupy": sys.modules[__name__]} | {each.__name__: each for each in parts}


def install(monkeypatch):
    for name, module in modules().items():
        monkeypatch.setitem(sys.modules, name, module)
