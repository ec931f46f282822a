"""Means and variances. A variance sums the distances from the mean, so large offsets do no harm."""

from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import NOT_GIVEN
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import cast, delivered, elementwise
from mpishard.arrays.numpy.reductions import without_nan, working_dtype
from mpishard.arrays.reducing import complain, counted, reduced
from mpishard.ops.loops.scalar import composite


def _mean(
    skip_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x = sharded(a, out, where)
    skips = skip_nan and x.dtype.kind in "fc"
    count = counted(x, axis, keepdims, _present(x, where, dtype, out) if skips else where)
    complain(count == 0, "Mean of empty slice")
    halves = dtype is None and not skips and x.dtype.char == "e"
    dtype = working_dtype(np.add, x, np.float32 if halves else _inexact(x, dtype), out)
    total = reduced(np.add, without_nan(x, 0) if skips else x, axis, dtype, keepdims, where=where)
    found = elementwise(quiet_ratio if skips else ratio, total, count)
    return delivered(cast(found, np.float16) if halves and out is None else found, out, "unsafe")


def _spread(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = NOT_GIVEN,
    root: bool,
    skip_nan: bool,
) -> Any:
    if correction is not NOT_GIVEN:
        if ddof != 0:
            raise ValueError("ddof and correction mean the same, so give only one of them.")
        ddof = correction
    x = sharded(a, out, where, mean)
    if skips := skip_nan and x.dtype.kind in "fc":
        where = _present(x, where, dtype, out)
    dtype = _inexact(x, dtype)
    count = counted(x, axis, keepdims, where)
    complain(count <= ddof, "Degrees of freedom <= 0 for slice")
    if mean is None or mean is NOT_GIVEN:
        total = reduced(np.add, x, axis, dtype, True, where=where)
        kept = counted(x, axis, True, where) if isinstance(count, ShardedArray) else count
        mean = elementwise(quiet_ratio if skips else ratio, total, kept)
    squares = elementwise(_squared_distance, x, mean)
    if skips:
        # These forms of NumPy's subtract in place, so a wider mean does not widen the result.
        squares = cast(squares, np.empty(0, x.dtype.char).real.dtype)
    total = reduced(np.add, squares, axis, dtype, keepdims, where=where)
    found = elementwise(_per_degree_of_freedom, total, count, ddof, skips=skips)
    if root and found.shape and np.dtype(getattr(out, "dtype", found.dtype)).kind not in "fc":
        raise TypeError("a standard deviation needs a floating-point dtype and out=.")
    return delivered(
        cast(elementwise(np.sqrt, found), found.dtype) if root else found, out, "unsafe"
    )


implements(np.mean)(partial(_mean, False))
implements(np.nanmean)(partial(_mean, True))
implements(np.var)(partial(_spread, root=False, skip_nan=False))
implements(np.std)(partial(_spread, root=True, skip_nan=False))
implements(np.nanvar)(partial(_spread, root=False, skip_nan=True))
implements(np.nanstd)(partial(_spread, root=True, skip_nan=True))


def _present(x: ShardedArray, where: Any, dtype: Any, out: Any) -> Any:
    """The mask of the elements that are chosen and not NaN, for a result that can hold NaN."""
    for name, each in (("dtype", dtype), ("out", getattr(out, "dtype", None))):
        if each is not None and np.dtype(each).kind not in "fc":
            raise TypeError(f"{name}= must be floating-point as the array is, but is {each}.")
    numbers = elementwise(np.equal, x, x)
    if where is True or where is NOT_GIVEN:
        return numbers
    return elementwise(np.logical_and, numbers, where)


@composite("ratio")
def ratio(total: Any, count: Any) -> Any:
    return (total / count).astype(total.dtype, copy=False)


@composite("quiet_ratio")
def quiet_ratio(total: Any, count: Any) -> Any:
    with np.errstate(invalid="ignore", divide="ignore"):
        return ratio(total, count)


def _inexact(x: ShardedArray, dtype: Any) -> Any:
    return np.float64 if dtype is None and x.dtype.kind in "biu" else dtype


@composite("squared_distance")
def _squared_distance(x: Any, mean: Any) -> Any:
    distance = x - mean
    if distance.dtype.kind == "c":
        return distance.real**2 + distance.imag**2
    distance *= distance
    return distance


@composite("per_degree_of_freedom")
def _per_degree_of_freedom(total: Any, count: Any, ddof: Any, skips: bool) -> Any:
    freedom = count - ddof
    if skips:
        return ratio(total, np.where(freedom > 0, freedom, np.nan))
    return ratio(total, np.maximum(freedom, 0))
