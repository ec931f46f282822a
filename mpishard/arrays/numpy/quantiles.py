"""Medians, quantiles and percentiles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import NOT_GIVEN, axes_of, one_element, stretched_for
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, lifted, replicated
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered
from mpishard.arrays.reducing import aligned_weights, complain
from mpishard.ops.core import WEAK_TYPES
from mpishard.ops.order.quantiles import LEVELS_OUT_OF_RANGE, quantile_p

_TAKEN = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _median(
    function: Callable[..., Any],
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    keepdims: Any = False,
) -> Any:
    (a, half), skip_nan = lifted(a, 0.5), function is np.nanmedian
    if not a.size:
        return _of_nothing(function, a, out, axis=axis, keepdims=keepdims)
    axes, dtype = axes_of(a, axis), function(np.ones(2, a.dtype)).dtype
    how = {"method": "median", "skip_nan": skip_nan, "dtype": dtype}
    found = apply(quantile_p, a, half, axes=tuple(sorted(axes)), **how)
    return _finished(found, a.ndim, axes, out, keepdims, stretches=skip_nan, casting="unsafe")


def _quantile(
    function: Callable[..., Any],
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
) -> Any:
    skip_nan, percent = "nan" in function.__name__, "percent" in function.__name__
    q = q if q.__class__ in WEAK_TYPES else arraylike(q)
    like_q = np.zeros(q.shape, q.dtype) if isinstance(q, ShardedArray) else q
    a, levels = lifted(a, np.true_divide(q, 100) if percent else q)
    if not a.size:
        return _of_nothing(function, a, out, like_q, axis, method=method, keepdims=keepdims)
    like_a = one_element(a)
    like_weights = None if weights is None else np.ones(like_a.shape)
    dtype = function(like_a, like_q, axis, method=method, weights=like_weights).dtype
    axes, levels = axes_of(a, axis), replicated(levels)
    if weights is None:
        how = {"method": method, "skip_nan": skip_nan, "dtype": dtype}
        found = apply(quantile_p, a, levels, axes=tuple(sorted(axes)), **how)
    else:
        w: Any = aligned_weights(lifted(weights, a)[0], a, axis)
        w = w if w.shape == a.shape else np.broadcast_to(w, a.shape)
        found = _weighted(a, levels, axes, w, skip_nan)
    # NumPy assigns what skips NaN, interpolates by a ufunc, and takes the other quantiles.
    taken = method in _TAKEN or (method == "linear" and levels.dtype.kind in "biu")
    casting = "unsafe" if skip_nan else "same_kind"
    return _finished(found, a.ndim, axes, out, keepdims, skip_nan or not taken, casting)


for _function in (np.median, np.nanmedian):
    implements(_function)(partial(_median, _function))
for _other in (np.quantile, np.nanquantile, np.percentile, np.nanpercentile):
    implements(_other)(partial(_quantile, _other))


def _finished(
    found: Any, ndim: int, axes: Any, out: Any, keepdims: Any, stretches: bool, casting: str
) -> Any:
    if keepdims and keepdims is not NOT_GIVEN:
        found = found[(..., *(None if dim in axes else slice(None) for dim in range(ndim)))]
        if out is None:
            return found
    return delivered(stretched_for(out, found) if stretches else found, out, casting)


def _weighted(a: Any, q: Any, axes: tuple[int, ...], weights: Any, skip_nan: bool) -> Any:
    """In each sorted lane, the first value at which the running share of the weights reaches q."""
    levels = q.reshape(-1)
    complain(~((levels >= 0) & (levels <= 1)), LEVELS_OUT_OF_RANGE, ValueError)
    kept = [length for dim, length in enumerate(a.shape) if dim not in axes]
    a, weights = (
        np.moveaxis(each, sorted(axes), range(len(axes))).reshape(-1, *kept)
        for each in (a, weights)
    )
    complain(weights < 0, "a weight is negative.\nGive weights of 0 or more.", ValueError)
    order = np.argsort(a, axis=0)
    a, weights = (np.take_along_axis(each, order, 0) for each in (a, weights))
    has_nan = a.dtype.kind in "fmM"
    spoiled = np.isnan(a[:1] if skip_nan else a[-1:]) if has_nan else False
    if has_nan and skip_nan:
        weights = np.where(np.isnan(a), spoiled, weights)
    share = np.cumsum(weights, axis=0, dtype=np.float64)
    total = share[-1:]
    usable = np.isfinite(total) & (total > 0)
    complain(~usable, "the weights of a lane are all 0, or not all finite.", ValueError)
    share = (share / total).astype(q.dtype if q.dtype.kind == "f" else np.float64, copy=False)
    # One level at a time, or the comparisons would fill as many blocks.
    short = (np.sum((share < level) | (share == 0), 0, keepdims=True) for level in levels)
    positions = np.where(spoiled, len(a) - 1, np.concatenate([order[:0], *short]))
    return np.take_along_axis(a, positions, 0).reshape((*q.shape, *kept))


def _of_nothing(
    function: Callable[..., Any], a: ShardedArray, out: Any, *arguments: Any, **keywords: Any
) -> Any:
    """Every rank knows all of an empty array, and so can ask NumPy."""
    found = function(np.empty(a.shape, a.dtype), *arguments, **keywords)
    return delivered(lifted(a, found)[1], out)
