"""Makes sharded arrays from nothing, or from a whole plain array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpishard.arrays.array import ShardedArray
from mpishard.errors import ShardingError
from mpishard.executor.agreement import check_equal
from mpishard.executor.buffers import as_array, to_host
from mpishard.executor.context import Place, current, place_of, placed, placed_sharding
from mpishard.layout.box import Shape
from mpishard.layout.mesh import checked_rank, single
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape, default_sharding
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.creation import empty_p, from_local_p, full_p, zeros_p
from mpishard.ops.door import bind
from mpishard.planner.printing import array_text


def empty(
    shape: ShapeLike, dtype: DTypeLike = float, *, sharding: Sharding | None = None
) -> ShardedArray:
    """A sharded array whose cells are not set."""
    return ShardedArray(bind(empty_p, spec=new_spec(shape, dtype, sharding)))


def zeros(
    shape: ShapeLike, dtype: DTypeLike = float, *, sharding: Sharding | None = None
) -> ShardedArray:
    """A sharded array of zeros."""
    return ShardedArray(bind(zeros_p, spec=new_spec(shape, dtype, sharding)))


def ones(
    shape: ShapeLike, dtype: DTypeLike = float, *, sharding: Sharding | None = None
) -> ShardedArray:
    """A sharded array of ones."""
    spec = new_spec(shape, dtype, sharding)
    return ShardedArray(bind(full_p, np.ones((), spec.dtype), spec=spec))


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    sharding: Sharding | None = None,
) -> ShardedArray:
    """A sharded array of `fill_value`, which is broadcast to the shape as in NumPy."""
    fill_value = (
        fill_value if np.isscalar(fill_value) else to_host(fill_value)
    )  # Python's stay weak.
    value = np.full(np.shape(fill_value), fill_value, dtype)
    spec = new_spec(shape, value.dtype, sharding)
    np.broadcast_to(value, spec.shape)  # Raises on every rank, also those with empty blocks.
    return ShardedArray(bind(full_p, value, spec=spec))


def shard(
    a: ArrayLike | None, sharding: Sharding | None = None, *, root: int | None = None
) -> ShardedArray:
    """Split a plain array: each rank copies its own block of `a`.

    With `root`, only that rank needs to have `a`, and it sends the others their blocks.
    """
    if isinstance(a, ShardedArray):
        return a.reshard(default_sharding(a.mesh, a.shape) if sharding is None else sharding)
    place = place_for(sharding)
    whole = None

    def describe() -> tuple[Any, ...]:
        nonlocal whole
        if root is not None and place.rank != checked_rank(root, place.size, "root"):
            return (sharding, root), None
        if a is None:
            raise ShardingError(
                f"shard was given None in place of an array on rank {place.rank}.\n"
                "If only one rank has the array, name it, as in shard(a, sharding, root=0)."
            )
        whole = as_array(a)
        return (sharding, root), (whole.shape, checked_dtype(whole.dtype))

    arguments, found = zip(*place.communicator.agree(describe))
    check_equal(arguments, "the sharding and root given to shard")
    if root is None:
        shape, dtype = check_equal(
            found, "the array given to shard", lambda each: array_text(*each)
        )
        return ShardedArray(bind(full_p, whole, spec=new_spec(shape, dtype, sharding)))
    shape, dtype = found[root]
    spec = new_spec(shape, dtype, sharding)
    host = place.on("cpu")  # The whole array need not fit on the root's GPU.
    on_root = spec._replace(sharding=Sharding(single(root)._at(host)))
    base = bind(from_local_p, whole, spec=on_root, padded=False, writable=False)
    scattered = ShardedArray(base).reshard(spec.sharding._at(host))
    return scattered if place is host else scattered.reshard(spec.sharding)


def place_for(sharding: Any) -> Place:
    """Where to agree on a call. Without a proper sharding, that is where a wrong one is reported."""
    mesh = placed(sharding.mesh) if isinstance(sharding, Sharding) else current().default_mesh
    return place_of(mesh)


def new_spec(shape: ShapeLike, dtype: DTypeLike, sharding: Sharding | None) -> ArraySpec:
    # NumPy settles what a dtype means in an array: "U" gets a length, and ("f8", 3) a dimension.
    sample = np.empty(0, checked_dtype(dtype))
    sizes: Shape = checked_shape(shape) + sample.shape[1:]
    if sharding is None:
        return ArraySpec(sizes, sample.dtype, default_sharding(current().default_mesh, sizes))
    return ArraySpec(sizes, sample.dtype, placed_sharding(sharding))
