"""Samplers of real numbers.

None uses `power`, which rounds differently where an exponent happens to be the same for all elements.
"""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.random.bits import Elements
from mpishard.ops.random.table import UNBOUNDED, distribution

_SCALE = {"scale < 0": lambda scale: scale < 0}
_DEGREES = {"df <= 0": lambda df: df <= 0}


@distribution()
def random(elements: Elements) -> Any:
    return elements.uniform()


@distribution()
def random_float32(elements: Elements) -> Any:
    return elements.uniform(24)  # More bits could round up to 1.


@distribution(
    {
        UNBOUNDED: lambda low, high: ~np.isfinite(1.0 * high - low),
        "high < low": lambda low, high: high < low,
    }
)
def uniform(elements: Elements, low: Array, high: Array) -> Any:
    return elements.uniform() * (high - low) + low


@distribution()
def standard_normal(elements: Elements) -> Any:
    """Box and Muller's. Half a turn gives all sines, and takes less time than a whole one."""
    xp, radius, angle = elements.xp, elements.inner(), elements.inner()
    xp.log(radius, out=radius)
    radius *= -2.0
    xp.sqrt(radius, out=radius)
    angle -= 0.5
    angle *= np.pi
    radius *= xp.sin(angle, out=angle)
    return radius


@distribution(_SCALE)
def normal(elements: Elements, loc: Array, scale: Array) -> Any:
    return standard_normal(elements) * scale + loc


@distribution({"sigma < 0": lambda sigma: sigma < 0})
def lognormal(elements: Elements, mean: Array, sigma: Array) -> Any:
    return elements.xp.exp(normal(elements, mean, sigma))


@distribution()
def standard_exponential(elements: Elements) -> Any:
    return -elements.xp.log(elements.inner())


@distribution(_SCALE)
def exponential(elements: Elements, scale: Array) -> Any:
    return standard_exponential(elements) * scale


@distribution(_SCALE)
def laplace(elements: Elements, loc: Array, scale: Array) -> Any:
    xp, signed = elements.xp, 2 * elements.inner() - 1
    return xp.copysign(xp.log(xp.abs(signed)), signed) * scale + loc


@distribution(_SCALE)
def logistic(elements: Elements, loc: Array, scale: Array) -> Any:
    share = elements.inner()
    return elements.xp.log(share / (1 - share)) * scale + loc


@distribution(_SCALE)
def gumbel(elements: Elements, loc: Array, scale: Array) -> Any:
    return loc - elements.xp.log(standard_exponential(elements)) * scale


@distribution(_SCALE)
def rayleigh(elements: Elements, scale: Array) -> Any:
    return elements.xp.sqrt(2 * standard_exponential(elements)) * scale


@distribution({"a < 0": lambda a: a < 0})
def weibull(elements: Elements, a: Array) -> Any:
    xp = elements.xp
    return xp.where(a == 0, 0.0, xp.exp(xp.log(standard_exponential(elements)) / a))


@distribution({"a <= 0": lambda a: a <= 0})
def pareto(elements: Elements, a: Array) -> Any:
    return elements.xp.expm1(standard_exponential(elements) / a)


@distribution(
    {
        "left > mode": lambda left, mode: left > mode,
        "mode > right": lambda mode, right: mode > right,
        "left == right": lambda left, right: left == right,
    }
)
def triangular(elements: Elements, left: Array, mode: Array, right: Array) -> Any:
    xp, share, width = elements.xp, elements.uniform(), right - left
    rising = left + xp.sqrt(share * (width * (mode - left)))
    falling = right - xp.sqrt((1 - share) * (width * (right - mode)))
    return xp.where(share * width <= mode - left, rising, falling)


@distribution()
def standard_cauchy(elements: Elements) -> Any:
    return elements.xp.tan((elements.inner() - 0.5) * np.pi)


@distribution({"shape < 0": lambda shape: shape < 0, **_SCALE})
def gamma(elements: Elements, shape: Array, scale: Array | float) -> Any:
    values, shrinking = _gamma_factors(elements, shape)
    return values * (elements.xp.exp(shrinking) * scale)


@distribution({"a <= 0": lambda a: a <= 0, "b <= 0": lambda b: b <= 0})
def beta(elements: Elements, a: Array, b: Array) -> Any:
    (x, x_shrinking), (y, y_shrinking) = _gamma_factors(elements, a), _gamma_factors(elements, b)
    return x / (x + y * elements.xp.exp(y_shrinking - x_shrinking))


@distribution(_DEGREES)
def chisquare(elements: Elements, df: Array) -> Any:
    return gamma(elements, df / 2, 2.0)


@distribution(_DEGREES)
def standard_t(elements: Elements, df: Array) -> Any:
    return standard_normal(elements) * elements.xp.sqrt(df / chisquare(elements, df))


def _gamma_factors(elements: Elements, shape: Array) -> tuple[Array, Array]:
    """A gamma variate as `x * exp(y)`, in which form it cannot underflow for a tiny shape."""
    xp, small, spare = elements.xp, shape < 1, elements.fork()
    values = elements.until_accepted(_try_gamma, shape + small - 1 / 3)
    if not small.any():
        return values, xp.zeros(shape.shape)
    return values, xp.where(small, xp.log(spare.inner()) / shape, 0.0)


def _try_gamma(elements: Elements, d: Array) -> tuple[Array, Array]:
    """Marsaglia and Tsang, 2000. The tests are negated, so that NaN is accepted and passed on."""
    xp, x = elements.xp, standard_normal(elements)
    root = 1 + x / xp.sqrt(9 * d)
    cube = root * root * root
    bound = 0.5 * x * x + d * (1 - cube + xp.log(cube))
    return d * cube, ~((cube <= 0) | (xp.log(elements.inner()) >= bound))
