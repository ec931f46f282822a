"""Evenly spaced values, rounded as NumPy's are."""

import datetime
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike
from mpishard.arrays.core.creation import new_spec
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign, update
from mpishard.arrays.core.views import along
from mpishard.arrays.creation.converting import asarray
from mpishard.arrays.reducing import complain
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import WEAK_TYPES, bind
from mpishard.ops.creation.sequences import ramp_p

_DATES = (np.datetime64, datetime.date)
_DURATIONS = (np.timedelta64, datetime.timedelta)


@implements(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """As `numpy.arange`. Each rank computes only its block."""
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() needs the value at which to stop.")
    ends = [0 if start is None else start, stop, 1 if step is None else step]
    ends = [each[()] if isinstance(each, ShardedArray | np.ndarray) else each for each in ends]
    kind = "" if dtype is None else np.dtype(dtype).kind
    if kind in ("M", "m") or any(isinstance(each, _DATES + _DURATIONS) for each in ends):
        unit, (start, stop, step) = _in_ticks(*ends, dtype=dtype)
        counted = arange(start, stop, step, device=device, sharding=sharding, like=like)
        return asarray(counted, unit, sharding=sharding)
    if dtype is None:
        dtype = np.result_type(np.intp, *(np.asarray(each).dtype for each in ends))
    start, stop, step = ends
    spec = new_spec(_length(start, stop, step, np.dtype(dtype)), dtype, sharding, like, device)
    np.arange(min(spec.shape[0], 3), dtype=dtype)  # Raises for a dtype that cannot count so far.
    head = np.zeros(2, dtype)
    for index in range(min(spec.shape[0], 2)):
        head[index] = start + step if index else start
    return ShardedArray(bind(ramp_p, head, spec=spec, axis=0))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> Any:
    """As `numpy.linspace`. Each rank computes only its block."""
    start, stop = map(_number_or_array, (start, stop))
    working = np.linspace(_sample(start), _sample(stop), min(operator.index(num), 0)).dtype
    span = np.subtract(stop, start, dtype=working)
    axis = normalize_axis_index(axis, span.ndim + 1)
    shape = (*span.shape[:axis], num, *span.shape[axis:])
    spec = new_spec(shape, working, sharding, span if like is None else like, device)
    y = positions(spec, axis)
    if (intervals := num - bool(endpoint)) > 0:
        step = span / intervals
        vanishes = np.any(step == 0)  # Then the step has underflowed, and the division comes first.
        y /= np.where(vanishes, intervals, 1).astype(working)
        y *= _across(np.where(vanishes, span, step), axis, span.ndim)
    else:
        step = np.nan
        y *= _across(span, axis, span.ndim)
    y += _across(start, axis, span.ndim)
    if endpoint and num > 1:
        assign(along(y, axis, -1), stop)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        update(y, np.floor, y)
    y = asarray(y, dtype)
    return (y, step) if retstep else y


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """As `numpy.logspace`. Each rank computes only its block."""
    start, stop, base = map(_number_or_array, (start, stop, base))
    if getattr(base, "ndim", 0):
        start, stop = arraylike(start), arraylike(stop)
        shape = np.broadcast_shapes(start.shape, stop.shape, base.shape)
        start = start + np.zeros_like(start, shape=shape)
        base = _across(base, normalize_axis_index(axis, len(shape) + 1), len(shape))
    exponents = linspace(start, stop, num, endpoint, axis=axis, sharding=sharding, like=like)
    return asarray(np.power(base, exponents), dtype, sharding=exponents.sharding)


@implements(np.geomspace)
def geomspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """As `numpy.geomspace`. Each rank computes only its block."""
    start, stop = arraylike(start), arraylike(stop)
    for end in (start, stop):
        complain(np.any(end == 0), "a geometric sequence cannot start or stop at zero.", ValueError)
    working = np.result_type(start.dtype, stop.dtype, 1.0, np.dtype(dtype))
    # Turned so that it starts on the positive real axis, where the logarithm is plain.
    turn = np.sign(start.astype(working))
    first, last = start.astype(working) / turn, stop.astype(working) / turn
    low, high = np.log10(first), np.log10(last)
    y = logspace(low, high, num, endpoint, 10.0, working, axis, sharding=sharding, like=like)
    axis = normalize_axis_index(axis, y.ndim)
    if num > 0:
        assign(along(y, axis, 0), first)
    if num > 1 and endpoint:
        assign(along(y, axis, -1), last)
    y *= _across(turn, axis, y.ndim - 1)
    return asarray(y, dtype)


def positions(spec: ArraySpec, axis: int) -> ShardedArray:
    """Each element's index along an axis."""
    return ShardedArray(bind(ramp_p, np.arange(2, dtype=spec.dtype), spec=spec, axis=axis))


def _length(start: Any, stop: Any, step: Any, dtype: np.dtype[Any]) -> int:
    span = stop - start
    steps = span / step
    parts = (
        [steps.real, steps.imag] if dtype.kind == "c" and isinstance(steps, complex) else [steps]
    )
    if not all(abs(float(part)) < 2**63 for part in parts):
        raise ValueError(f"arange cannot count the steps of {step} from {start} to {stop}.")
    if span and not steps:  # The quotient has underflowed.
        return int(math.copysign(1, steps.real) > 0)
    return max(min(math.ceil(float(part)) for part in parts), 0)


def _in_ticks(*ends: Any, dtype: DTypeLike | None) -> tuple[np.dtype[Any], list[int]]:
    """The dtype of a range of dates or durations, and its start, stop and step in that unit."""
    start, stop, step = ends
    if dtype is None:
        dtype = "M8" if isinstance(start, _DATES) or isinstance(stop, _DATES) else "m8"
    first, step = np.array(start, dtype), np.array(step, "m8")
    relative = first.dtype.kind == "M" and isinstance(stop, (int, np.integer, *_DURATIONS))
    last = np.array(stop, "m8" if relative else dtype)
    has_unit = np.datetime_data(np.dtype(dtype).str)[0] != "generic"
    unit = first.dtype if has_unit else (first + step + (last - last)).dtype
    last = first.astype(unit) + last if relative else last
    values = first.astype(unit), last.astype(unit), step.astype(unit.str.replace("M8", "m8"))
    if any(map(np.isnat, values)) or not values[2].astype(np.int64):
        raise ValueError(f"arange cannot count the steps of {step} from {start} to {stop}.")
    return unit, [int(each.astype(np.int64)) for each in values]


def _number_or_array(value: Any) -> Any:
    return value if value.__class__ in WEAK_TYPES else arraylike(value)


def _sample(value: Any) -> Any:
    return value if value.__class__ in WEAK_TYPES else np.zeros((), value.dtype)


def _across(value: Any, axis: int, ndim: int) -> Any:
    """A value that broadcasts to `ndim` dimensions, with one more put in at `axis`."""
    if not getattr(value, "ndim", 0):
        return value
    return value[(None,) * (ndim - value.ndim)][(*[slice(None)] * axis, None)]
