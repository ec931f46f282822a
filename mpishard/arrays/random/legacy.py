"""NumPy's older functions, which draw from one generator that each rank keeps."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.random.generator import Generator
from mpishard.arrays.random.stream import seed_sequence
from mpishard.executor.context import Context, current
from mpishard.layout.sharding import Sharding
from mpishard.ops.core import bind
from mpishard.ops.core.stack import pushed
from mpishard.ops.random.counter import entropy_p

_GENERATORS: WeakKeyDictionary[Context, Generator] = WeakKeyDictionary()


def seed(seed: Any = None) -> None:
    """Starts the shared generator anew, and NumPy's own. All ranks give the same seed, or none."""
    _generator(0)._seed(seed)
    with pushed(None):
        seed = bind(entropy_p).view(np.uint32) if seed is None else seed
    # SciPy and others draw from NumPy's, which takes no SeedSequence and only 32 bits to a number.
    try:
        np.random.seed(seed)  # noqa: NPY002
    except (TypeError, ValueError):
        np.random.seed(seed_sequence(seed).generate_state(4))  # noqa: NPY002


def get_state() -> dict[str, Any]:
    """The shared generator's `state`."""
    return _generator().state


def set_state(state: dict[str, Any]) -> None:
    """Resumes from what `get_state` gave."""
    _generator(0).state = state


def rand(*shape: int, sharding: Sharding | None = None) -> Any:
    """Uniform in [0, 1)."""
    return _generator().random(shape or None, sharding=sharding)


def randn(*shape: int, sharding: Sharding | None = None) -> Any:
    """Normal, with mean 0 and standard deviation 1."""
    return _generator().standard_normal(shape or None, sharding=sharding)


def randint(
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: DTypeLike = int,
    *,
    sharding: Sharding | None = None,
) -> Any:
    """Integers from `low` up to `high`, which is left out."""
    return _generator().integers(low, high, size, dtype, sharding=sharding)


def shared_method(name: str) -> Callable[..., Any]:
    """The shared generator's method of this name, as a function."""
    method = getattr(Generator, name)

    def function(*arguments: Any, **keywords: Any) -> Any:
        return method(_generator(), *arguments, **keywords)

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = method.__doc__, "mpishard.random"
    function.__signature__ = signature(method.__get__(Generator))  # type: ignore[attr-defined]
    return function


def _generator(first_seed: int | None = None) -> Generator:
    """It is made once and never replaced, since compiled functions hold on to it."""
    if current() not in _GENERATORS:
        with pushed(None):
            _GENERATORS[current()] = Generator(first_seed)
    return _GENERATORS[current()]
