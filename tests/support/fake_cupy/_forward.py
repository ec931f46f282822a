"""Runs NumPy's functions on device arrays, under CuPy's signatures and restrictions."""

import inspect
from types import SimpleNamespace

import numpy as np

from support import fake_cupy as xp

from . import _quirks, _tables


def _names(text):
    return frozenset(text.split())


# Parameters that take host arrays and lists, and those of them that take nothing from the device.
_HOST_ONLY = _names(
    "shape new_shape axis axes reps pad_width dims dimensions s window_shape strides mode"
)
_EITHER = _names("""bins range repeats q shift kth indices ind indices_or_sections source destination
    constant_values end_values stat_length optimize fill_value requirements""")
_SEQUENCES = _names("tup choices condlist choicelist multi_index sample")
_VIEWS = _names("""reshape ravel view transpose permute_dims swapaxes moveaxis rollaxis squeeze
    expand_dims broadcast_to diagonal real imag as_strided sliding_window_view shape ndim size
    result_type can_cast iscomplexobj isrealobj""")
_DEFERRED = _names("sum take copy zeros ones")
_WAITING = _names("""nonzero flatnonzero argwhere compress extract unique bincount histogram
    histogramdd unravel_index ravel_multi_index repeat sliding_window_view""")
_PYTHON_RESULTS = _names("shape ndim size can_cast iscomplexobj isrealobj isscalar next_fast_len")
_QUANTILES = "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"


def _signature(text):
    P = inspect.Parameter
    parameters, kind = [], P.POSITIONAL_OR_KEYWORD
    for word in text.split():
        if word[0] == "*":
            parameters += [P(word[1:], P.VAR_POSITIONAL)] if word[1:] else []
            kind = P.KEYWORD_ONLY
        else:
            parameters.append(P(word.strip("="), kind, default=None if "=" in word else P.empty))
    return inspect.Signature(parameters)


def functions(table, source):
    rows = (row.split(":") for row in table.replace("\n    ", " ").strip().splitlines())
    return {
        name: _function(name, text, source)
        for names, text in rows
        for name in names.split()
        if hasattr(source, name)
    }


def _unwrap(parameter, value, seen, function):
    if isinstance(value, xp.ndarray):
        if parameter in _HOST_ONLY:
            raise TypeError(f"{parameter} cannot be a device array")
        seen.append(value)
        return xp._inner(value)
    if parameter in _HOST_ONLY | _EITHER or (parameter == "args" and function == "ix_"):
        if isinstance(value, list | tuple) and parameter not in _HOST_ONLY:
            return type(value)(_unwrap(parameter, each, seen, function) for each in value)
        return value
    if parameter in _SEQUENCES and isinstance(value, list | tuple):
        return type(value)(_unwrap("", each, seen, function) for each in value)
    return xp._inner(value)


def _restrict(name, options):
    """Where CuPy refuses a value, or has another default. Changes `options`."""
    if name == "put":
        options.setdefault("mode", "wrap")
    elif name == "solve_triangular":
        options.setdefault("check_finite", False)
    elif name in ("quantile", "percentile") and options.get("method") in _QUANTILES:
        raise ValueError(f"no method {options['method']}")


def _linalg(function, args, options):
    """A matrix that cannot be factorised gives NaN, and no error."""
    if any(getattr(each, "dtype", None) == "f2" for each in args):
        raise TypeError("linalg has no float16")
    try:
        return function(*args, **options)
    except np.linalg.LinAlgError as error:
        if not any(word in str(error) for word in ("Singular", "definite", "converge")):
            raise
    a = args[0]
    eye = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
    found = function(eye, *args[1:], **options)
    if isinstance(found, tuple):
        return tuple(each * np.nan for each in found)
    return found * np.nan


def _function(name, text, source):
    signature = _signature(text)
    is_method = source is np.ndarray
    function = (_quirks.METHODS if is_method else _quirks.FUNCTIONS).get(
        name, getattr(source, name)
    )

    def forward(*given, **keywords):
        extra = {}
        if name == "pad":
            extra = {
                key: keywords.pop(key) for key in [*keywords] if key not in signature.parameters
            }
        args, options, seen = [], {}, []
        for key, value in signature.bind(*given, **keywords).arguments.items():
            parameter = signature.parameters[key]
            if parameter.kind == parameter.VAR_POSITIONAL:
                role = "" if key in _SEQUENCES else key
                args += [_unwrap(role, each, seen, name) for each in value]
            elif parameter.default is parameter.empty:
                args.append(_unwrap(key, value, seen, name))
            elif value is not None or key == "axis":
                options[key] = _unwrap(key, value, seen, name)
        if name == "arange" or (name == "reshape" and not is_method):
            args += [options.pop(key) for key in ("stop", "shape") if key in options]
        _restrict(name, options)
        if name in _WAITING:
            xp._catch_up(waits=True)
        spoil = options.pop("overwrite_x", False)

        def run():
            with np.errstate(all="ignore"):
                if source is np.linalg and name not in ("norm", "matmul", "tensordot"):
                    return _linalg(function, args, options)
                return function(*args, **options, **extra)

        if name in _DEFERRED and "out" not in options:
            return xp._kernel(run)
        if name in _VIEWS:
            found = run()
            if not isinstance(found, np.ndarray):
                return found
            if _owner(found, seen) is not None:
                return wrap(found, seen)
            return xp._kernel(run)
        xp._catch_up()
        found = run()
        if spoil:
            xp._kernel(lambda: xp._POISON, out=seen[0])
        return found if name in _PYTHON_RESULTS else wrap(found, seen)

    forward.__name__ = name
    return forward


def _owner(memory, seen):
    return next((each for each in seen if np.may_share_memory(memory, each._memory)), None)


def wrap(found, seen=()):
    """Views stay views. A new array holds poison until the stream is next synchronised."""
    if isinstance(found, list | tuple):
        parts = [wrap(each, seen) for each in found]
        return found._make(parts) if hasattr(found, "_make") else type(found)(parts)
    if not isinstance(found, np.ndarray | np.generic | int | float | complex):
        return found
    for each in seen:
        if found is each._memory:
            return each
    found = np.asarray(found)
    owner = _owner(found, seen)
    if owner is None:
        if found.flags.fnc:
            return xp._kernel(lambda: found.T).T
        return xp._kernel(lambda: found)
    if not found.flags.writeable:
        interface = found.__array_interface__ | {"data": (found.ctypes.data, False)}
        found = np.asarray(SimpleNamespace(__array_interface__=interface, owner=found))
    return xp.ndarray(found, owner)


def host_index(index, shape):
    """An index for NumPy, in which arrays of integers wrap around."""
    index = index if isinstance(index, tuple) else (index,)
    if any(isinstance(each, xp.ndarray) for each in index):
        xp._catch_up(waits=any(getattr(each, "dtype", None) == "?" for each in index))
    parts = [each._memory if isinstance(each, xp.ndarray) else each for each in index]
    parts = [np.array(p, None if p else int) if isinstance(p, list | tuple) else p for p in parts]
    widths = [
        0 if p is None or p is ... else np.ndim(p) if np.asarray(p).dtype == bool else 1
        for p in parts
    ]
    axis = 0
    for n, (part, width) in enumerate(zip(parts, widths)):
        if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and axis < len(shape):
            parts[n] = part.astype(np.intp) % shape[axis] if shape[axis] else part
        axis += len(shape) - sum(widths) if part is ... else width
    return tuple(parts)


class ufunc:
    def __init__(self, function):
        self._function, self.__name__ = function, function.__name__
        self.nin, self.nout, self.nargs = function.nin, function.nout, function.nargs

    def __call__(self, *operands, out=None, dtype=None, casting="same_kind"):
        inputs = [xp._inner(each) for each in operands[: self.nin]]
        outs = operands[self.nin :] or (out if isinstance(out, tuple) else (out,) * self.nout)
        given = [xp._inner(each) for each in outs]
        shape = np.broadcast_shapes(*map(np.shape, inputs + given))
        if any(each is not None and each.shape != shape for each in given):
            raise ValueError("out has the wrong shape")

        def hollow(each):
            return np.empty(0, each.dtype) if isinstance(each, np.ndarray) else each

        def call(inputs, outs):
            return _quirks.call_ufunc(self._function, [*inputs], (*outs,), dtype, casting)

        with np.errstate(all="ignore"):
            samples = call(map(hollow, inputs), map(hollow, given))
        samples = samples if self.nout > 1 else (samples,)
        outs = [xp.empty(shape, s.dtype) if o is None else o for o, s in zip(outs, samples)]
        xp._queue(lambda: call(inputs, (o._memory for o in outs)))
        return tuple(outs) if self.nout > 1 else outs[0]

    def _only(self, method, **known):
        if self.__name__ not in known:
            raise NotImplementedError(f"CuPy has no {self.__name__}.{method}")
        return known[self.__name__]

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        function = self._only("reduce", add=xp.sum, multiply=xp.prod)
        return function(array, axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        return self._only("accumulate", add=xp.cumsum, multiply=xp.cumprod)(array, axis, dtype, out)

    def reduceat(self, *args, **options):
        text = self._only("reduceat", add="array indices axis= dtype= out=")
        return _function("reduceat", text, self._function)(*args, **options)

    def outer(self, A, B, **options):
        A, B = xp.asarray(A), xp.asarray(B)
        return self(A[(..., *[None] * B.ndim)], B, **options)

    def at(self, a, indices, b=None):
        if xp._inner(a).dtype.str[1:] not in self._only("at", **_tables.AT).split():
            raise TypeError(f"CuPy has no {self.__name__}.at for {a.dtype}")
        index, values = host_index(indices, a.shape), xp.asarray(b, a.dtype)._memory
        xp._queue(lambda: self._function.at(a._memory, index, values))


def ufuncs(table, source):
    return {name: ufunc(getattr(source, name)) for name in table.split() if hasattr(source, name)}
