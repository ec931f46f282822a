"""Samplers of integers. Counts are computed in float64, so they are exact up to 2**53."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.random.bits import Elements
from mpishard.ops.random.continuous import standard_exponential
from mpishard.ops.random.table import distribution

_ALL_BITS = np.uint64(2**64 - 1)
_LARGEST_COUNT = 2.0**63 - 1024
_SMALL_MEAN = 10
_LONGEST_SEARCH = 80  # With a small mean, a count beyond this has a chance below 1e-40.
_HALF_LOG_TAU = math.log(math.tau) / 2
_STIRLING_ERRORS = [
    math.lgamma(k + 1) - (_HALF_LOG_TAU + (k + 0.5) * math.log(k + 1) - (k + 1)) for k in range(32)
]
_WEIGHTS = {
    "p has a negative entry, or NaN": lambda least: ~(least >= 0),
    "p does not sum to 1": lambda excess: ~(excess <= 0),
}


@distribution(exact=True)
def words(elements: Elements) -> Any:
    return elements.words()


@distribution(
    {
        "low is out of bounds for the dtype": lambda low, least: low < least,
        "high is out of bounds for the dtype": lambda high, endpoint, most: (
            (high > most) & (endpoint | (high - ~endpoint > most))
        ),
        "there is no integer from low to high": lambda low, high, endpoint: (
            (low > high) | ((low == high) & ~endpoint)
        ),
    },
    exact=True,
)
def integers(
    elements: Elements, low: Array, high: Array, endpoint: Array, least: Array, most: Array
) -> Any:
    """The sums wrap, and the result is cut to the dtype's bits, which suits signed bounds too."""
    first = low.astype(np.uint64)
    return _up_to(elements, high.astype(np.uint64) - first - (~endpoint).astype(np.uint64)) + first


@distribution(_WEIGHTS, exact=True)
def lot(elements: Elements, total: Array, least: Array, excess: Array) -> Any:
    """One of `total` lots, which have been dealt out in proportion to the weights."""
    return _up_to(elements, (total - 1).astype(np.uint64))


@distribution({**_WEIGHTS, "p has too few entries above 0": lambda spare: spare < 0})
def arrival(elements: Elements, p: Array, least: Array, excess: Array, spare: Array) -> Any:
    """The earliest are a weighted sample without replacement (Efraimidis and Spirakis, 2006)."""
    return elements.xp.log(standard_exponential(elements)) - elements.xp.log(p)


@distribution({"p is not in (0, 1]": lambda p: ~((p > 0) & (p <= 1))})
def geometric(elements: Elements, p: Array) -> Any:
    xp = elements.xp
    return xp.clip(xp.ceil(standard_exponential(elements) / -xp.log1p(-p)), 1, _LARGEST_COUNT)


@distribution(
    {"lam < 0, or is NaN": lambda lam: ~(lam >= 0), "lam is too large": lambda lam: lam > 9.2e18}
)
def poisson(elements: Elements, lam: Array) -> Any:
    def few(elements: Elements, lam: Array) -> Array:
        return _searched(elements, elements.xp.exp(-lam), lambda k: lam / k)

    def many(elements: Elements, lam: Array) -> Array:
        return elements.until_accepted(_try_poisson, lam)

    return elements.either(lam < _SMALL_MEAN, few, many, lam)


@distribution(
    {
        "n < 0, or is not finite": lambda n: ~((n >= 0) & np.isfinite(n)),
        "p is not in [0, 1]": lambda p: ~((p >= 0) & (p <= 1)),
    }
)
def binomial(elements: Elements, n: Array, p: Array) -> Any:
    def few(elements: Elements, n: Array, p: Array) -> Array:
        odds = p / (1 - p)
        return _searched(elements, xp.exp(n * xp.log1p(-p)), lambda k: (n - k + 1) / k * odds)

    def many(elements: Elements, n: Array, p: Array) -> Array:
        return elements.until_accepted(_try_binomial, n, p)

    xp = elements.xp
    n, rarer = xp.floor(n), xp.minimum(p, 1 - p)
    counts = xp.minimum(elements.either(n * rarer < _SMALL_MEAN, few, many, n, rarer), n)
    return xp.where(p > 0.5, n - counts, counts)


def _up_to(elements: Elements, last: Array) -> Array:
    """From 0 to `last` without bias: each value has `width` words, and the rest are drawn again."""

    def attempt(elements: Elements, last: Array, width: Array) -> tuple[Array, Array]:
        values = elements.words()
        values //= width
        return values, values <= last

    count = elements.xp.minimum(last, _ALL_BITS - np.uint64(1)) + np.uint64(1)
    return elements.until_accepted(attempt, last, _ALL_BITS // count)


def _searched(elements: Elements, chance: Array, growth: Callable[[int], Array]) -> Array:
    """Inverts the distribution in which 0 has this chance, and k has `growth(k)` times that of k-1."""
    share, total = elements.uniform(), chance
    counts = elements.xp.zeros(share.shape, np.uint8)
    for k in range(1, _LONGEST_SEARCH):
        beyond = share >= total
        if not beyond.any():
            break
        counts += beyond.view(np.uint8)
        chance = chance * growth(k)
        total = total + chance
    found: Array = counts.astype(np.float64)
    return found


def _try_poisson(elements: Elements, lam: Array) -> tuple[Array, Array]:
    """Hörmann's transformed rejection, PTRS (1993)."""
    xp = elements.xp
    b = 0.931 + 2.53 * xp.sqrt(lam)
    k, height = _transformed(elements, -0.059 + 0.02483 * b, b, lam + 0.43)
    gap = k + 1 - lam
    log_chance = gap - k * xp.log1p(gap / lam) - _stirling_error(xp, k)
    scaled = height * (1.1239 + 1.1328 / (b - 3.4)) * xp.sqrt(math.tau * (k + 1))
    return k, (k >= 0) & (xp.log(scaled) <= log_chance)


def _try_binomial(elements: Elements, n: Array, p: Array) -> tuple[Array, Array]:
    """Hörmann's transformed rejection, BTRS (1993)."""
    xp = elements.xp
    spread, odds, mode = xp.sqrt(n * p * (1 - p)), p / (1 - p), xp.floor((n + 1) * p)
    b = 1.15 + 2.53 * spread
    k, height = _transformed(elements, -0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5)
    at_mode = (mode + 0.5) * xp.log((mode + 1) / (odds * (n - mode + 1)))
    at_mode = at_mode + _stirling_error(xp, mode) + _stirling_error(xp, n - mode)
    rest = n - k + 1
    log_ratio = (n + 1) * xp.log1p((k - mode) / rest) + (k + 0.5) * xp.log(odds * rest / (k + 1))
    log_ratio += at_mode - _stirling_error(xp, k) - _stirling_error(xp, n - k)
    scaled = height * ((2.83 + 5.1 / b) * spread)
    return k, (k >= 0) & (k <= n) & (xp.log(scaled) <= log_ratio)


def _transformed(elements: Elements, a: Array, b: Array, centre: Array) -> tuple[Array, Array]:
    """A candidate from the hat function of both methods, and a height below the hat there."""
    xp, u = elements.xp, elements.inner() - 0.5
    edge = 0.5 - xp.abs(u)
    return xp.floor((2 * a / edge + b) * u + centre), elements.inner() / (a / (edge * edge) + b)


def _stirling_error(xp: Any, k: Array) -> Any:
    """What log(k!) has beyond Stirling's formula in k + 1."""
    inverse, known = 1 / (k + 1), len(_STIRLING_ERRORS)
    series = inverse * (1 / 12 - inverse * inverse / 360)
    if not (k < known).any():
        return series
    listed = xp.asarray(_STIRLING_ERRORS)[xp.clip(k, 0, known - 1).astype(np.intp)]
    return xp.where(k < known, listed, series)
