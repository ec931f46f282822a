"""`ufunc.reduce` and its kin, the positions of extremes, and their forms that skip NaN."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import NOT_GIVEN, stand_in
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, python_scalar, scalar_if_0d, sharded
from mpishard.arrays.core.dispatch import if_in_numpy, implements
from mpishard.arrays.core.elementwise import cast, delivered, elementwise
from mpishard.arrays.core.views import with_ndim
from mpishard.arrays.reducing import complain, reduced, settled
from mpishard.ops.loops.scalar import composite
from mpishard.ops.reduce.reductions import candidates_p, winner_p

_ALL_NAN = "All-NaN slice encountered"
_COUNTS_ARE_INTS = isinstance(np.count_nonzero(()), int)  # Before NumPy 2.3.


def _total(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    if out is None:
        return scalar_if_0d(reduced(ufunc, a, axis, dtype, keepdims, initial, where))
    (out,) = out if isinstance(out, tuple) else (out,)
    a = sharded(a, out, where)
    dtype = working_dtype(ufunc, a, dtype, out)
    return delivered(reduced(ufunc, a, axis, dtype, keepdims, initial, where), out, "unsafe")


def working_dtype(ufunc: np.ufunc, x: ShardedArray, dtype: Any, out: Any) -> Any:
    """Without `dtype`, NumPy works in one that holds both the operand and `out`."""
    if dtype is not None or not hasattr(out, "dtype") or x.dtype.kind not in "biufc":
        return dtype
    return ufunc.resolve_dtypes((out.dtype, x.dtype, None), casting="unsafe", reduction=True)[0]


@implements(np.ufunc.reduce)
def reduce(ufunc: np.ufunc, array: Any, /, axis: Any = 0, **options: Any) -> Any:
    return _total(ufunc, array, axis, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *more: Any, **named: Any) -> Any:
    """As a total, but without `dtype`."""
    return _total(ufunc, a, axis, None, *more, **named)


def _truth(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return _total(ufunc, a, axis, bool, out, keepdims, where=where)


implements(np.sum)(partial(_total, np.add))
implements(np.prod)(partial(_total, np.multiply))
implements(np.max, np.amax)(partial(_extreme, np.maximum))
implements(np.min, np.amin)(partial(_extreme, np.minimum))
implements(np.all)(partial(_truth, np.logical_and))
implements(np.any)(partial(_truth, np.logical_or))


@implements(*if_in_numpy("minmax"))
def minmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> tuple[Any, Any]:
    outs = (None, None) if out is None else out
    if not isinstance(outs, tuple):
        raise TypeError("out must be a tuple of two arrays, for the minima and the maxima.")
    (low, high), (least, most) = outs, initial if isinstance(initial, tuple) else (initial, initial)
    return (
        _extreme(np.minimum, a, axis, low, keepdims, least, where),
        _extreme(np.maximum, a, axis, high, keepdims, most, where),
    )


@implements(np.count_nonzero)
def count_nonzero(a: ShardedArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    if axis is None and not keepdims and _COUNTS_ARE_INTS:
        return python_scalar(reduced(np.add, cast(a, bool), None, np.intp))
    return _total(np.add, cast(a, bool), axis, np.intp, keepdims=keepdims)


def _position(
    largest: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    x = sharded(a, out)
    (np.argmax if largest else np.argmin)(stand_in(x), axis)  # Raises as it would for the array.
    if hasattr(out, "dtype") and not np.can_cast(out.dtype, np.intp):
        raise TypeError(f"out= must have an integer dtype that fits intp, but has {out.dtype}.")
    keepdims = keepdims is not NOT_GIVEN and bool(keepdims) and x.ndim > 0
    x = with_ndim(x, 1)
    axes = tuple(range(x.ndim)) if axis is None else (normalize_axis_index(axis, x.ndim),)
    candidates = apply(candidates_p, x, axes=axes, largest=largest)
    found = apply(winner_p, *candidates, axes=axes, largest=largest, keepdims=keepdims)
    return delivered(settled(found, x, axes, keepdims), out, "unsafe")


implements(np.argmax)(partial(_position, True))
implements(np.argmin)(partial(_position, False))


def _replacing(function: Any, neutral: int, a: Any, *more: Any, **named: Any) -> Any:
    return function(without_nan(sharded(a, *more, *named.values()), neutral), *more, **named)


def _nan_extreme(ufunc: np.ufunc, a: Any, *more: Any, **named: Any) -> Any:
    found = _extreme(ufunc, a, *more, **named)
    if found.dtype.kind in "fcmM":
        flags = found != found
        complain(flags if isinstance(flags, ShardedArray) else flags.any(), _ALL_NAN)
    return found


def _nan_position(largest: bool, a: Any, axis: Any = None, out: Any = None, **named: Any) -> Any:
    x = sharded(a, out)
    if x.dtype.kind in "fc" and x.size:
        complain(reduced(np.logical_and, elementwise(np.isnan, x), axis), _ALL_NAN, ValueError)
    return _position(largest, without_nan(x, -np.inf if largest else np.inf), axis, out, **named)


implements(np.nansum)(partial(_replacing, np.sum, 0))
implements(np.nanprod)(partial(_replacing, np.prod, 1))
implements(np.nancumsum)(partial(_replacing, np.cumsum, 0))
implements(np.nancumprod)(partial(_replacing, np.cumprod, 1))
implements(np.nanmax)(partial(_nan_extreme, np.fmax))
implements(np.nanmin)(partial(_nan_extreme, np.fmin))
implements(np.nanargmax)(partial(_nan_position, True))
implements(np.nanargmin)(partial(_nan_position, False))


def without_nan(x: ShardedArray, value: float) -> Any:
    return elementwise(_fill, x, value) if x.dtype.kind in "fc" else x


@composite("nan.fill")
def _fill(x: Any, value: float) -> Any:
    return np.where(np.isnan(x), value, x)
