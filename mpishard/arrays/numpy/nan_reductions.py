"""The reductions and scans that skip NaN. `nanvar` and `nanstd` are with the other moments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import NOT_GIVEN
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, elementwise
from mpishard.arrays.numpy.moments import check_inexact, present, quiet_ratio
from mpishard.arrays.numpy.reductions import working_dtype
from mpishard.arrays.reducing import complain, reduced
from mpishard.ops.loops.scalar import composite

_ALL_NAN = "All-NaN slice encountered"


def _replacing(function: Callable[..., Any], neutral: int) -> Callable[..., Any]:
    def replacing(a: Any, *arguments: Any, **keywords: Any) -> Any:
        return function(
            _filled(sharded(a, *arguments, *keywords.values()), neutral), *arguments, **keywords
        )

    return replacing


implements(np.nansum)(_replacing(np.sum, 0))
implements(np.nanprod)(_replacing(np.prod, 1))
implements(np.nancumsum)(_replacing(np.cumsum, 0))
implements(np.nancumprod)(_replacing(np.cumprod, 1))


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NOT_GIVEN,
        where: Any = True,
    ) -> Any:
        found = reduced(ufunc, sharded(a, out, where), axis, None, keepdims, initial, where)
        if found.dtype.kind in "fcmM":
            complain(elementwise(np.not_equal, found, found), _ALL_NAN)
        return delivered(found, out, "unsafe")

    return extreme


def _position(function: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = sharded(a, out)
        if x.dtype.kind in "fc" and x.size:
            complain(reduced(np.logical_and, elementwise(np.isnan, x), axis), _ALL_NAN, ValueError)
        return function(_filled(x, worst), axis, out, keepdims=keepdims)

    return position


implements(np.nanmax)(_extreme(np.fmax))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))


@implements(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x = sharded(a, out, where)
    if x.dtype.kind not in "fc":
        return np.mean(x, axis, dtype, out, keepdims, where=where)
    check_inexact(dtype, out)
    count = reduced(np.add, present(x, where), axis, np.intp, keepdims)
    dtype = working_dtype(np.add, x, dtype, out)
    total = reduced(np.add, _filled(x, 0), axis, dtype, keepdims, where=where)
    complain(count == 0, "Mean of empty slice")
    return delivered(elementwise(quiet_ratio, total, count), out, "unsafe")


def _filled(x: ShardedArray, value: float) -> Any:
    return elementwise(_fill, x, value) if x.dtype.kind in "fc" else x


@composite("nan.fill")
def _fill(x: Any, value: float) -> Any:
    return np.where(np.isnan(x), value, x)
