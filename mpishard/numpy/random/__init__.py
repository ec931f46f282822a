"""`numpy.random`, with NumPy's own streams. A large draw is made by the ranks, and stays there."""

from typing import Any as _Any

import numpy as _np

from mpishard.numpy.random.generators import Generator as Generator
from mpishard.numpy.random.generators import RandomState as RandomState
from mpishard.numpy.random.generators import default_rng as default_rng
from mpishard.numpy.random.wrappers import wrappers as _wrappers

__all__ = list(_np.random.__all__)

# They draw from NumPy's one global generator, as SciPy's and others' functions do.
_shared = _wrappers(_np.random.RandomState, _np.random.mtrand._rand)
_shared["ranf"] = _shared["sample"] = _shared["random_sample"]
globals().update((_name, _shared[_name]) for _name in __all__ if _name in _shared)


def __getattr__(name: str) -> _Any:
    return getattr(_np.random, name)


def __dir__() -> list[str]:
    return dir(_np.random)
