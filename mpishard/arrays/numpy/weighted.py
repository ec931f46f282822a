"""Weighted sums: averages, covariances and the trapezoidal rule."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import lifted, scalar_if_0d, sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import cast, elementwise
from mpishard.arrays.core.views import neighbours, sliced, with_ndim
from mpishard.arrays.linalg.contraction import conjugated
from mpishard.arrays.reducing import aligned_weights, complain, reduced
from mpishard.ops.loops.scalar import composite


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x: Any = sharded(a, weights)
    axes = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        found = x.mean(axes, keepdims=keepdims)
        total = found.dtype.type(x.size / found.size)
    else:
        w = aligned_weights(sharded(weights, x), x, axis)
        dtype = np.result_type(x.dtype, w.dtype, *["f8"] * (x.dtype.kind in "biu"))
        total = reduced(np.add, w, axes, dtype, keepdims)
        complain(total == 0, "the weights sum to zero, so there is no average.", ZeroDivisionError)
        weighted = reduced(
            np.add, elementwise(np.multiply, x, w, dtype=dtype), axes, None, keepdims
        )
        found, total = weighted / total, scalar_if_0d(total)
    if not returned:
        return found
    return found, elementwise(_like, found, total) if found.shape else total


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, but is {ddof}.")
    ddof = int(not bias) if ddof is None else ddof
    given = {"m": m, "y": y, "fweights": fweights, "aweights": aweights}
    given = {name: each for name, each in given.items() if each is not None}
    arrays = dict(zip(given, lifted(*given.values())))
    x = _variables(arrays["m"], arrays.get("y"), rowvar, dtype)
    if not len(x):
        return np.zeros((0, 0), like=x)
    weights = {
        name: _checked_weights(arrays[name], name, x.shape[1])
        for name in ("fweights", "aweights")
        if name in arrays
    }
    w: Any = None
    for each in weights.values():
        w = each if w is None else w * each
    mean, total = average(x, 1, w, keepdims=True), x.shape[1] if w is None else w.sum()
    lost = ddof * (w * weights["aweights"]).sum() / total if "aweights" in weights else ddof
    complain(total <= lost, "Degrees of freedom <= 0 for slice")
    centred = np.subtract(x, mean, dtype=x.dtype)
    other = centred.T if w is None else (centred * w).T
    products = centred @ conjugated(other)
    products *= np.true_divide(1, np.maximum(total - lost, 0.0))
    return products[0, 0, ...] if len(x) == 1 else products


def _variables(m: ShardedArray, y: ShardedArray | None, rowvar: bool, dtype: Any) -> Any:
    """A row for each variable, and a column for each observation."""
    given = [m] if y is None else [m, y]
    if any(each.ndim > 2 for each in given):
        shapes = " and ".join(str(each.shape) for each in given)
        raise ValueError(f"a covariance takes at most 2 dimensions, but was given {shapes}.")
    dtype = np.result_type(*(each.dtype for each in given), "f8") if dtype is None else dtype
    rows = [with_ndim(cast(each, dtype), 2) for each in given]
    if not rowvar:  # As in NumPy, a single row of y stays one variable.
        turns = [m.ndim != 1, len(rows[-1]) != 1]
        rows = [each.T if turn else each for each, turn in zip(rows, turns)]
    return np.concatenate(rows) if len(rows) > 1 and len(rows[0]) else rows[0]


def _checked_weights(weights: ShardedArray, name: str, count: int) -> ShardedArray:
    w = cast(weights, np.float64)
    if name == "fweights":
        complain(w != np.rint(w), "fweights must be whole numbers.", TypeError)
    if w.shape != (count,):
        raise RuntimeError(f"{name} has shape {w.shape}, but there are {count} observations.")
    complain(w < 0, f"{name} must not be negative.", ValueError)
    return w


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.shape:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    return elementwise(_correlation, c, deviations[:, None], deviations)


@composite("weighted.correlation")
def _correlation(covariance: Any, first: Any, second: Any) -> Any:
    found = covariance / first / second
    for part in (found.real, found.imag) if found.dtype.kind == "c" else (found,):
        part.clip(-1, 1, out=part)  # Rounding may have pushed it outside.
    return found


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = sharded(y, x, dx)
    heights = neighbours(y, axis)
    if x is not None:
        x = sharded(x, y)
        dx = np.subtract(*neighbours(x, 0 if x.ndim == 1 else axis))
        if x.ndim == 1:
            dx = sliced(dx, (range(len(dx)), *[None] * (y.ndim - 1 - axis % y.ndim)))
    return np.sum(elementwise(_area, *heights, dx), axis)


@composite("weighted.area")
def _area(right: Any, left: Any, width: Any) -> Any:
    return width * (right + left) / 2.0


@composite("weighted.like")
def _like(x: Any, value: Any) -> Any:
    return np.zeros_like(x, dtype=value.dtype) + value
