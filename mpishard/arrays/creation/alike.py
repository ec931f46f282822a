"""New arrays that take their shape, dtype and sharding from another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.aliases import memory_order
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike
from mpishard.arrays.core.creation import filled, filling, made, new_order, new_spec
from mpishard.arrays.core.dispatch import implements
from mpishard.layout.sharding import ShapeLike, Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.creation.basic import empty_p, zeros_p


@implements(np.empty_like)
def empty_like(
    prototype: Any,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array like `prototype`, halo included, whose elements are not set."""
    return made(empty_p, *_modelled_on(prototype, dtype, order, shape, device, sharding, like))


@implements(np.zeros_like)
def zeros_like(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array of zeros like `a`, halo included."""
    return made(zeros_p, *_modelled_on(a, dtype, order, shape, device, sharding, like))


@implements(np.ones_like)
def ones_like(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array of ones like `a`, halo included."""
    spec, dims = _modelled_on(a, dtype, order, shape, device, sharding, like)
    return filled(spec, dims, np.ones((), spec.dtype))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array of `fill_value` like `a`, halo included."""
    spec, dims = _modelled_on(a, dtype, order, shape, device, sharding, like)
    return filled(spec, dims, filling(fill_value, spec.dtype))


def order_after(model: Any, order: str | None, ndim: int) -> Sequence[int]:
    """`new_order`, where "K" and "A" follow a model."""
    if order not in (None, "K", "k", "A", "a"):
        return new_order(order, ndim)
    if model.ndim != ndim or (isinstance(model, ShardedArray) and model._alias is None):
        return range(ndim)
    strides = model._aliased().strides if isinstance(model, ShardedArray) else model.strides
    kept = memory_order(model.shape, strides)
    if order in ("A", "a"):
        long = [dim for dim in kept if model.shape[dim] > 1]
        return range(ndim) if long != sorted(long, reverse=True) else kept
    return kept


def _modelled_on(
    model: Any,
    dtype: DTypeLike | None,
    order: str | None,
    shape: ShapeLike | None,
    device: str | None,
    sharding: Sharding | None,
    like: Any,
) -> tuple[ArraySpec, Sequence[int]]:
    model = arraylike(model)
    shape, dtype = model.shape if shape is None else shape, model.dtype if dtype is None else dtype
    spec = new_spec(shape, dtype, sharding, model if like is None else like, device)
    return spec, order_after(model, order, len(spec.shape))
