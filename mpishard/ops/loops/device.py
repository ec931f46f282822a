"""NumPy's functions of single elements on CuPy blocks, also where CuPy's own give other values."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.ops.core.operands import no_elements, spec_of
from mpishard.ops.loops.functions import clip, select

_LOGICAL = np.logical_and, np.logical_or, np.logical_xor, np.logical_not
_EXACT_POWERS: dict[Any, str] = {-1: "reciprocal", 0.5: "sqrt", 1: "positive", 2: "square"}


def on_device(function: Any, buffers: Buffers) -> Callable[..., Any]:
    """Its operands may also be the host's numbers. With one result, it takes `out`."""
    xp, is_ufunc = buffers.xp, isinstance(function, np.ufunc)

    def call(*given: Any, out: Array | None = None, **options: Any) -> Any:
        operands = [as_argument(each, buffers) for each in given]
        if not any(isinstance(each, xp.ndarray) for each in operands):
            found = function(*given, **options)
        elif is_ufunc:
            found = _ufunc(xp, function, operands, out, options)
        elif function in _COMPOSITES:
            dtype = function(*map(no_elements, map(spec_of, operands)), **options).dtype
            found = _COMPOSITES[function](xp, dtype, *operands, **options)
        elif function is np.where:
            found = xp.where(xp.asarray(operands[0]), *operands[1:])
        else:  # NumPy makes host arrays of its scalars, and those do not mix with CuPy's.
            arrays = (buffers.adopt(x) if isinstance(x, np.generic) else x for x in operands)
            found = function(*arrays, **options)
        if out is not None and found is not out:
            copy_into(buffers, out, found)
        return found if out is None else out

    return call


def copy_into(
    buffers: Buffers, out: Array, value: Any, where: Any = None, casting: str = "unsafe"
) -> None:
    """`numpy.copyto`. CuPy's may be a memcpy, which knows nothing of overlaps."""
    value = as_argument(value, buffers)
    if where is None and isinstance(value, buffers.xp.ndarray) and buffers.overlap(value, out):
        if value.dtype == out.dtype and buffers.same_elements(value, out):
            return
        value = value.copy()
    buffers.xp.copyto(out, value, casting, as_argument(where, buffers))


def as_argument(value: Any, buffers: Buffers) -> Any:
    """A host's number as a kernel takes it, and anything else on the device."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.ndim:
        return buffers.adopt(value)
    number = np.asarray(value)[()]
    buffers.check(np.asarray(number).dtype)
    return number


def _ufunc(
    xp: Any, ufunc: np.ufunc, operands: list[Any], out: Array | None, options: dict[str, Any]
) -> Any:
    """The plan has checked the casts. CuPy would choose a loop by its result's dtype alone."""
    name, dtype, signature = ufunc.__name__, options.get("dtype"), options.get("signature")
    own: Any = getattr(xp, name, None) or getattr(import_module("cupyx.scipy.special"), name, None)
    if own is None and ufunc not in _UFUNCS:
        raise TypeError(
            f"{name} is not supported on a GPU, since CuPy lacks it.\n"
            'Reshard the array to a mesh with device="cpu" first.'
        )
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    if ufunc in _LOGICAL:
        operands = [x != 0 if spec_of(x).dtype.kind == "c" else x for x in operands]
    elif signature is not None or ufunc in _UFUNCS:
        kinds = [
            type(x) if type(x) in (int, float, complex) else spec_of(x).dtype for x in operands
        ]
        how: dict[str, Any] = {} if signature is None else {"signature": signature}
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), casting="unsafe", **how)
        operands = [
            x.astype(kind, copy=False) if hasattr(x, "astype") else kind.type(x)
            for x, kind in zip(operands, loop)
        ]
        if ufunc in _UFUNCS and (found := _UFUNCS[ufunc](xp, *operands)) is not None:
            return found
    if not isinstance(own, xp.ufunc):
        return own(*operands)
    return own(*operands) if out is None else own(*operands, out=out, casting="unsafe")


def _remainder(xp: Any, a: Any, b: Any) -> Any:
    """CuPy's is `a - floor(a / b) * b`, which makes `1 % 0.1` zero and `1 % inf` NaN."""
    if a.dtype.kind != "f":
        return None
    rest = xp.fmod(a, b)
    return xp.copysign(xp.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


def _quotient(xp: Any, a: Any, b: Any) -> Any:
    if (dtype := a.dtype).kind != "f":
        return None
    a, b = (x.astype(np.promote_types(dtype, np.float32), copy=False) for x in (a, b))
    rest, plain = xp.fmod(a, b), xp.divide(a, b)
    near = xp.subtract(a, rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    found = xp.floor(near)
    found = xp.copysign(found + (near - found > 0.5), plain)
    return xp.where(xp.equal(b, 0), plain, found).astype(dtype, copy=False)


def _divmod(xp: Any, a: Any, b: Any) -> Any:
    return (_quotient(xp, a, b), _remainder(xp, a, b)) if a.dtype.kind == "f" else None


def _fmod(xp: Any, a: Any, b: Any) -> Any:
    """CuPy rounds integers to doubles."""
    if a.dtype.kind == "f":
        return None
    rest = xp.remainder(a, b)
    return xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _spacing(xp: Any, x: Any) -> Any:
    """NumPy steps away from zero, except in half precision."""
    down = (x < 0) & (x.dtype != np.float16)
    return xp.nextafter(x, xp.where(down, x.dtype.type(-np.inf), x.dtype.type(np.inf))) - x


def _power(xp: Any, a: Any, b: Any) -> Any:
    """CUDA's `pow` is slow, and does not round a square correctly."""
    if b.dtype.kind == "i" and a.size and (b < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    is_short = b.dtype.kind in "fc" and isinstance(b, np.generic) and b in _EXACT_POWERS
    return getattr(xp, _EXACT_POWERS[b])(a) if is_short else None


def _select(xp: Any, dtype: np.dtype[Any], *operands: Any) -> Any:
    """CuPy's takes only arrays as choices, and only a number as the default."""
    count, found = len(operands) // 2, xp.asarray(operands[-1]).astype(dtype, copy=False)
    for condition, choice in reversed([*zip(operands[:count], operands[count:-1])]):
        found = xp.where(xp.asarray(condition), xp.asarray(choice).astype(dtype, copy=False), found)
    return found


def _clip(xp: Any, dtype: np.dtype[Any], x: Any, *bounds: Any, sides: Any, **_: Any) -> Any:
    """CuPy's has no complex numbers, and passes over a bound that is NaN."""
    found = xp.asarray(x).astype(dtype, copy=False)
    for side, bound in zip(sides, bounds):
        if type(bound) is int and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            bound = max(bound, limits.min) if side == "low" else min(bound, limits.max)
        bound = bound.astype(dtype, copy=False) if hasattr(bound, "astype") else dtype.type(bound)
        found = (xp.maximum if side == "low" else xp.minimum)(found, bound)
    return found


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.remainder: _remainder,
    np.floor_divide: _quotient,
    np.divmod: _divmod,
    np.fmod: _fmod,
    np.power: _power,
    np.spacing: _spacing,
}
"""Each takes operands of its loop's dtypes, and gives None where CuPy's own will do."""
_COMPOSITES: dict[Any, Callable[..., Any]] = {select: _select, clip: _clip}
