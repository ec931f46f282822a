"""Matrices with a pattern."""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply
from mpishard.arrays.core.creation import new_order, new_spec
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import update
from mpishard.arrays.creation.converting import asarray
from mpishard.arrays.creation.ranges import positions
from mpishard.layout.resembling import line_of
from mpishard.layout.sharding import Sharding
from mpishard.ops.core import bind
from mpishard.ops.creation.basic import empty_p
from mpishard.ops.creation.sequences import eye_p, vander_p


@implements(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    order: str = "C",
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded matrix with ones on diagonal `k`, and zeros elsewhere."""
    new_order(order, 2)
    spec = new_spec((N, N if M is None else M), dtype, sharding, like, device)
    return asarray(ShardedArray(bind(eye_p, spec=spec, k=operator.index(k))), order=order)


@implements(np.identity)
def identity(
    n: int, dtype: DTypeLike | None = None, *, sharding: Sharding | None = None, like: Any = None
) -> ShardedArray:
    """A sharded identity matrix."""
    return eye(n, dtype=np.dtype(dtype), sharding=sharding, like=like)


@implements(np.tri)
def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    *,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded matrix with ones on and below diagonal `k`, and zeros above."""
    spec = new_spec((max(N, 0), max(N if M is None else M, 0)), dtype, sharding, like)
    counted = spec._replace(dtype=np.dtype(np.intp))
    rows, columns = (positions(line_of(counted, axis), axis) for axis in (0, 1))
    result = ShardedArray(bind(empty_p, spec=spec))
    update(result, np.greater_equal, rows + operator.index(k), columns, casting="unsafe")
    return result


@implements(np.vander)
def vander(
    x: Any,
    N: int | None = None,
    increasing: bool = False,
    *,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """As `numpy.vander`. By default each row lies where its element of `x` does."""
    x = asarray(x, like=like)
    if x.ndim != 1:
        raise ValueError(f"vander needs an array of one dimension, but got shape {x.shape}.")
    columns = len(x) if N is None else operator.index(N)
    powers = apply(vander_p, x, columns=columns, increasing=bool(increasing))
    return asarray(powers, sharding=sharding)
