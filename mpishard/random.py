"""Random arrays whose values depend on neither the layout nor the number of ranks.

Use `default_rng(seed)`. The other functions are NumPy's older ones, which share one generator.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

import numpy as _np
from numpy.random import SeedSequence

from mpishard.arrays.random.generator import Generator, default_rng
from mpishard.arrays.random.legacy import get_state, rand, randint, randn, seed, set_state
from mpishard.arrays.random.legacy import shared_method as _shared
from mpishard.arrays.random.stream import refusing as _refusing

# ruff: noqa: F822
__all__ = [
    "Generator",
    "SeedSequence",
    "beta",
    "binomial",
    "chisquare",
    "choice",
    "default_rng",
    "exponential",
    "gamma",
    "geometric",
    "get_state",
    "gumbel",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "pareto",
    "permutation",
    "poisson",
    "rand",
    "randint",
    "randn",
    "random",
    "random_sample",
    "rayleigh",
    "seed",
    "set_state",
    "shuffle",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "uniform",
    "weibull",
]

# All that is not imported above is a method of the shared generator.
random_sample = random = _shared("random")
globals().update({name: _shared(name) for name in __all__ if name not in globals()})


def __getattr__(name: str) -> _Callable[..., _Any]:
    if name not in _np.random.__all__:
        raise AttributeError(f"module 'mpishard.random' has no attribute {name!r}")
    return _refusing(f"numpy.random.{name}")
