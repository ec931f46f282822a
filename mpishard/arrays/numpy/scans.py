"""Running sums and products, `ufunc.accumulate`, `ufunc.reduceat` and `unwrap`."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard.arrays.core.arguments import flat_unless_axis, stand_in, zero_element
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import cast, delivered, elementwise, update
from mpishard.arrays.core.views import along, neighbours
from mpishard.arrays.numpy.reductions import working_dtype
from mpishard.ops.indexing.products import running_product_p
from mpishard.ops.loops.scalar import composite
from mpishard.ops.reduce.reductions import rounds_product
from mpishard.ops.reduce.scans import scan_p, segments_p


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    (out,) = out if isinstance(out, tuple) else (out,)
    x = sharded(array, out)
    sample = ufunc.accumulate(np.empty((0,) * x.ndim, x.dtype), axis, dtype)  # Raises as for x.
    how = _parameters(x, axis, working_dtype(ufunc, x, dtype, out))
    if rounds_product(ufunc, how["dtype"] or sample.dtype) and x.size:
        return delivered(apply(running_product_p, x, **how), out, "unsafe")
    return delivered(apply(scan_p, x, ufunc=ufunc, **how), out, "unsafe")


@implements(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    (out,) = out if isinstance(out, tuple) else (out,)
    x = sharded(array, indices, out)
    starts = arraylike(indices) if hasattr(indices, "dtype") else np.array(indices, np.intp)
    ufunc.reduceat(
        stand_in(x), np.zeros([min(n, 1) for n in starts.shape], starts.dtype), axis, dtype
    )
    how = _parameters(x, axis, working_dtype(ufunc, x, dtype, out))
    return delivered(apply(segments_p, x, starts, ufunc=ufunc, **how), out, "unsafe")


def _parameters(x: ShardedArray, axis: Any, dtype: Any) -> dict[str, Any]:
    (axis,) = normalize_axis_tuple(axis or 0, x.ndim)
    return {"axis": axis, "dtype": None if dtype is None else np.dtype(dtype)}


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return accumulate(ufunc, *flat_unless_axis(sharded(a, out), axis), dtype, out)


implements(np.cumsum)(partial(_running, np.add))
implements(np.cumprod)(partial(_running, np.multiply))


@implements(np.unwrap)
def unwrap(p: ShardedArray, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    dtype = np.unwrap(zero_element(p), axis=axis, period=period).dtype
    axis = normalize_axis_index(axis, p.ndim)
    later, earlier = neighbours(p, axis)
    discont = period / 2 if discont is None else discont
    jumps = elementwise(_correction, later, earlier, discont, period, whole=dtype.kind in "iu")
    found = p.copy() if p.dtype == dtype else cast(p, dtype)
    turns = accumulate(np.add, jumps, axis)
    update(along(found, axis, slice(1, None)), np.add, later, turns, casting="unsafe")
    return found


@composite("unwrap.correction")
def _correction(later: Any, earlier: Any, discont: Any, period: Any, whole: bool) -> Any:
    """The multiple of the period that brings a step within half a period of zero."""
    step = later != earlier if later.dtype == bool else later - earlier
    half = period // 2 if whole else period / 2
    shortest = (step + half) % period - half
    # A step of just half a period keeps its sign.
    tie = (shortest == -half) & (step > 0) & ((period % 2 == 0) | (not whole))
    return np.where(abs(step) < discont, 0, np.where(tie, half, shortest) - step)
