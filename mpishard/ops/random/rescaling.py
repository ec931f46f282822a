"""Draws at once where only a location or a scale varies, since those take no part in the stream."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard.executor.communicator import Communicator
from mpishard.ops.random.aligning import drawn_at_once
from mpishard.ops.random.runs import Run
from mpishard.ops.random.sampler import Mark, Sampler
from mpishard.ops.random.states import new_source

_STANDARD = {"normal": (-0.0, 1.0), "uniform": (0.0, 1.0), "exponential": (1.0,)}
"""The parameters that leave the underlying value as it is."""


def rescaled(
    group: Communicator,
    sampler: Sampler,
    first: Mark,
    runs: Sequence[Run],
    block: NDArray[Any],
    values: Sequence[Any],
) -> Mark | None:
    """As `drawn_at_once`, for parameters that broadcast to the block."""
    method, legacy = sampler.draw.method, sampler.draw.legacy
    if method not in _STANDARD or sampler.draw.names != tuple(sampler.draw.signature.names):
        return None
    with np.errstate(all="ignore"):
        *location, scale = (np.asarray(each, np.float64) for each in values)
        if method == "uniform":
            scale = scale - location[0]
        # NumPy is left to say which scales it refuses.
        is_fit = rounds_twice(legacy) and np.isfinite(scale).all() and not np.signbit(scale).any()
        if not all(group.agree(lambda: bool(is_fit), "a random draw")):
            return None
        if last := drawn_at_once(group, sampler, first, runs, block, _STANDARD[method]):
            block *= scale
            if location:
                block += location[0]
    return last


@cache
def rounds_twice(legacy: bool) -> bool:
    """Whether this build of NumPy multiplies and then adds. A compiler may have fused the two."""
    one, other = (new_source("PCG64", legacy) for _ in range(2))
    location, scale = np.linspace(0.1, 0.9, 256), np.linspace(1.1, 1.9, 256)
    normal = one.normal(location, scale) == location + scale * other.standard_normal(256)
    uniform = one.uniform(location, scale) == location + (scale - location) * other.random(256)
    return bool(normal.all() and uniform.all())
