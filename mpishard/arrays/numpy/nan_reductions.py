"""The reductions and scans that skip NaN. `nanmean` and its kin are with the moments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import NOT_GIVEN
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, elementwise
from mpishard.arrays.reducing import complain, reduced
from mpishard.ops.loops.scalar import composite

_ALL_NAN = "All-NaN slice encountered"


def _replacing(
    function: Callable[..., Any], neutral: int, a: Any, *arguments: Any, **keywords: Any
) -> Any:
    return function(
        without_nan(sharded(a, *arguments, *keywords.values()), neutral), *arguments, **keywords
    )


implements(np.nansum)(partial(_replacing, np.sum, 0))
implements(np.nanprod)(partial(_replacing, np.prod, 1))
implements(np.nancumsum)(partial(_replacing, np.cumsum, 0))
implements(np.nancumprod)(partial(_replacing, np.cumprod, 1))


def _extreme(
    ufunc: np.ufunc,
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


def _position(
    function: Callable[..., Any],
    worst: float,
    a: Any,
    axis: Any = None,
    out: Any = None,
    *,
    keepdims: Any = False,
) -> Any:
    x = sharded(a, out)
    if x.dtype.kind in "fc" and x.size:
        complain(reduced(np.logical_and, elementwise(np.isnan, x), axis), _ALL_NAN, ValueError)
    return function(without_nan(x, worst), axis, out, keepdims=keepdims)


implements(np.nanmax)(partial(_extreme, np.fmax))
implements(np.nanmin)(partial(_extreme, np.fmin))
implements(np.nanargmax)(partial(_position, np.argmax, -np.inf))
implements(np.nanargmin)(partial(_position, np.argmin, np.inf))


def without_nan(x: ShardedArray, value: float) -> Any:
    return elementwise(_fill, x, value) if x.dtype.kind in "fc" else x


@composite("nan.fill")
def _fill(x: Any, value: float) -> Any:
    return np.where(np.isnan(x), value, x)
