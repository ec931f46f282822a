"""The definitions of a sample quantile, numbered in Hyndman and Fan (1996), and NumPy's own.

The order of the arithmetic is what makes the results equal NumPy's to the last bit.
"""

from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


class Neighbours(NamedTuple):
    """Two positions in a sorted lane."""

    low: Array
    high: Array
    weight: Array | None
    """How far the quantile is from the one's value to the other's. None if it is just the first."""


def neighbours(method: str, q: Array, count: Array) -> Neighbours:
    """Of the quantiles `q` among `count` values."""
    if method == "median":
        return Neighbours((np.maximum(count, 1) - 1) // 2, count // 2, None)
    position, weight = _position(method, q, count.astype(q.dtype) if q.dtype.kind == "f" else count)
    low, last = np.floor(position).astype(np.intp), np.maximum(count - 1, 0)
    high = low if weight is None else low + 1
    return Neighbours(low.clip(0, last), high.clip(0, last), weight)


def _position(method: str, q: Array, n: Array) -> tuple[Any, Any]:
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        position = n * q + (alpha + q * (1 - alpha - beta)) - 1
        return position, position % 1
    if method == "inverted_cdf":
        return np.ceil(n * q - 1), None
    if method == "averaged_inverted_cdf":
        position = n * q - 1
        return position, np.where(position % 1 == 0, 0.5, 1).astype(position.dtype)
    if method == "closest_observation":  # A tie goes to the odd position, which counts from 0.
        position = n * q - 1 - 0.5
        return np.floor(position) + (position % 2 != 1), None
    position = (n - 1) * q
    if method in _ROUNDINGS:
        return _ROUNDINGS[method](position), None
    if method == "midpoint":
        position = 0.5 * (np.floor(position) + np.ceil(position))
    return position, position % 1 if position.dtype.kind == "f" else None
