"""The rules of thumb that choose a histogram's number of bins from its data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.dispatch import unsupported

_VERSION = np.lib.NumpyVersion(np.__version__)


def estimator(name: str) -> Callable[[ShardedArray], Any]:
    """Gives the width of a bin for data that have elements, or 0 if one bin will do."""
    if name == "stone":
        raise unsupported("a histogram with bins='stone'")
    if name not in _ESTIMATORS:
        raise ValueError(f"bins={name!r} is no estimator.\nUse one of {', '.join(_ESTIMATORS)}.")

    def width(x: ShardedArray) -> Any:
        found = _ESTIMATORS[name](x)
        return 1 if x.dtype.kind in "iu" and 0 < found < 1 and _VERSION >= "2.1.0" else found

    return width


def distance(low: Any, high: Any) -> Any:
    """`high - low`, which for signed integers may not fit their dtype."""
    return int(high) - int(low) if np.result_type(low, high).kind in "iu" else high - low


def _span(x: ShardedArray) -> Any:
    return distance(x.min(), x.max())


def _doane(x: ShardedArray) -> Any:
    n = x.size
    if n <= 2 or not (deviation := x.std()) > 0:
        return 0
    skewness = (((x - x.mean()) / deviation) ** 3).mean()
    error = np.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    return _span(x) / (1 + np.log2(n) + np.log2(1 + abs(skewness) / error))


def _freedman_diaconis(x: ShardedArray) -> Any:
    upper, lower = np.percentile(x, [75, 25])
    return 2 * (upper - lower) * x.size ** (-1 / 3)


def _auto(x: ShardedArray) -> Any:
    robust, sturges = _freedman_diaconis(x), _ESTIMATORS["sturges"](x)
    if _VERSION >= "2.3.0":
        robust = max(robust, _ESTIMATORS["sqrt"](x) / 2)
    return min(robust, sturges) if robust else sturges


_ESTIMATORS: dict[str, Callable[[ShardedArray], Any]] = {
    "auto": _auto,
    "doane": _doane,
    "fd": _freedman_diaconis,
    "rice": lambda x: _span(x) / (2 * x.size ** (1 / 3)),
    "scott": lambda x: (24 * np.pi**0.5 / x.size) ** (1 / 3) * x.std(),
    "sqrt": lambda x: _span(x) / np.sqrt(x.size),
    "sturges": lambda x: _span(x) / (np.log2(x.size) + 1),
}
