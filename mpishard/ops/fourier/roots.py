"""Roots of unity. Exponents are reduced as integers, so long transforms lose no accuracy."""

from math import isqrt
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array

CHIRP_ELEMENTS = 1 << 16
"""The most elements that `chirp` takes: its products then fit 64 bits for any n below 2**45."""


def twiddles(xp: Any, rows: range, columns: range, n: int, sign: int, dtype: Any) -> Array:
    """exp(sign 2 pi i j k / n), as the product of two small tables, since `exp` is slow."""
    if len(rows) > len(columns):
        return twiddles(xp, columns, rows, n, sign, dtype).T
    j, step = xp.arange(rows.start, rows.stop, dtype=np.int64)[:, None], isqrt(len(columns))
    coarse = _roots(xp, j * xp.arange(columns.start, columns.stop, step), n, sign, dtype)
    fine = _roots(xp, j * xp.arange(step), n, sign, dtype)
    return (coarse[:, :, None] * fine[:, None, :]).reshape(len(rows), -1)[:, : len(columns)]


def chirp(xp: Any, elements: range, n: int, sign: int, dtype: Any) -> Array:
    """exp(sign pi i j^2 / n) for each j of `elements`."""
    t, period = xp.arange(len(elements), dtype=np.int64), 2 * n
    squares = elements.start**2 % period + (2 * elements.start % period + t) * t
    return _roots(xp, squares, period, sign, dtype)


def _roots(xp: Any, exponents: Array, n: int, sign: int, dtype: Any) -> Array:
    """In at least double precision."""
    real = np.finfo(np.promote_types(dtype, np.float64)).dtype.type
    nearest_zero = (exponents + n // 2) % n - n // 2
    angles = nearest_zero.astype(real) * (sign * 8 * np.arctan(real(1)) / n)
    found: Array = xp.exp(1j * angles)
    return found
