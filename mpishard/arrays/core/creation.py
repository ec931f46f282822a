"""Makes sharded arrays from nothing, or from a whole plain array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, holds_sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import inverse, transposed, with_ndim
from mpishard.errors import ShardingError
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.context import Place, current, place_of, placed, placed_sharding
from mpishard.executor.memory.buffers import as_array, to_host
from mpishard.layout.box import Shape
from mpishard.layout.mesh import checked_rank, single
from mpishard.layout.resembling import permuted, resembling
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape, default_sharding
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core import Primitive, RunTimeNumber, bind, current_interpreter
from mpishard.ops.core.stack import require_values
from mpishard.ops.creation.basic import Suggested, empty_p, from_local_p, full_p, zeros_p
from mpishard.planner.printing import array_text


@implements(np.empty)
def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = float,
    order: str | None = "C",
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array whose elements are not set."""
    spec = new_spec(shape, dtype, sharding, like, device)
    return made(empty_p, spec, new_order(order, len(spec.shape)))


@implements(np.zeros)
def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = float,
    order: str | None = "C",
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array of zeros."""
    spec = new_spec(shape, dtype, sharding, like, device)
    return made(zeros_p, spec, new_order(order, len(spec.shape)))


@implements(np.ones)
def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = float,
    order: str | None = "C",
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array of ones."""
    spec = new_spec(shape, dtype, sharding, like, device)
    return filled(spec, new_order(order, len(spec.shape)), np.ones((), spec.dtype))


@implements(np.full)
def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = "C",
    *,
    device: str | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded array of `fill_value`, which is broadcast to the shape as in NumPy."""
    value = filling(fill_value, dtype)
    like = value if like is None else like
    spec = new_spec(shape, value.dtype if dtype is None else dtype, sharding, like, device)
    if not isinstance(value, ShardedArray):
        spec = spec._replace(dtype=value.dtype)
    return filled(spec, new_order(order, len(spec.shape)), value)


def shard(
    a: ArrayLike | None, sharding: Sharding | None = None, *, root: int | None = None
) -> ShardedArray:
    """Split a plain array: each rank copies its own block of `a`.

    With `root`, only that rank needs to have `a`, and it sends the others their blocks.
    """
    if isinstance(a, ShardedArray):
        return a.reshard(default_sharding(a.mesh, a.shape) if sharding is None else sharding)
    if root is not None:
        require_values("shard cannot take root=", "Call it outside and pass the array in.")
    place = place_for(sharding)
    whole = None
    if (nearest := current_interpreter().plain_root()) is not None:
        checked_rank(root or 0, place.size, "root")
        root = nearest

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


def new_spec(
    shape: ShapeLike,
    dtype: DTypeLike | None,
    sharding: Sharding | None,
    like: Any = None,
    device: str | None = None,
) -> ArraySpec:
    """A new array lies as `sharding` says, else as a sharded `like` does, else as by default."""
    # NumPy settles what a dtype means in an array: "U" gets a length, and ("f8", 3) a dimension.
    sample = np.empty(0, checked_dtype(dtype))
    sizes: Shape = checked_shape(shape) + sample.shape[1:]
    kind = Suggested if sharding is None else ArraySpec
    if sharding is not None:
        sharding = placed_sharding(sharding)
    elif isinstance(like, ShardedArray):
        sharding = resembling(like._value.spec, sizes)
    else:
        sharding = default_sharding(current().default_mesh, sizes)
    if device not in (None, sharding.mesh.device):
        raise ShardingError(
            f"device={device!r} was asked for, but the mesh is on {sharding.mesh.device!r}.\n"
            "Leave it out, and choose the device with make_mesh(..., device=)."
        )
    return kind(sizes, sample.dtype, sharding)


def new_order(order: str | None, ndim: int) -> Sequence[int]:
    """The dimensions from the slowest in memory to the fastest."""
    if order in (None, "C", "c"):
        return range(ndim)
    np.empty(0, order=order)  # type: ignore[call-overload]  # Raises unless it is Fortran's.
    return range(ndim)[::-1]


def made(primitive: Primitive, spec: ArraySpec, order: Sequence[int], *values: Any) -> ShardedArray:
    """In another order than C's it is a transposed view, which can have no halo and no terms."""
    if list(order) == sorted(order) or spec.layout.has_halo or spec.sharding.partial:
        return ShardedArray(bind(primitive, *values, spec=spec))
    turned = (with_ndim(each, len(order)).transpose(order) for each in values)
    stored = ShardedArray(bind(primitive, *turned, spec=permuted(spec, order)))
    return transposed(stored, inverse(order))


def filling(fill_value: Any, dtype: DTypeLike | None) -> Any:
    """A sharded array as it is; anything else as an array of the dtype."""
    if holds_sharded(fill_value):
        return arraylike(fill_value)
    if isinstance(fill_value, RunTimeNumber):
        return fill_value.as_array(None if dtype is None else np.dtype(dtype))
    value = fill_value if np.isscalar(fill_value) else to_host(fill_value)  # Python's stay weak.
    return np.full(np.shape(value), value, dtype)


def filled(spec: ArraySpec, order: Sequence[int], value: Any) -> ShardedArray:
    """A new array, with a plain or sharded array broadcast into it."""
    while value.ndim > len(spec.shape) and value.shape[0] == 1:
        value = value[0, ...]
    # Raises on every rank, also on those with empty blocks.
    np.broadcast_to(np.broadcast_to(False, value.shape), spec.shape)
    if not isinstance(value, ShardedArray):
        return made(full_p, spec, order, value)
    if spec.sharding.partial:
        whole = spec._replace(sharding=spec.sharding._replace(partial=()))
        return filled(whole, order, value).reshard(spec.sharding)
    result = made(empty_p, spec, order)
    assign(result, value)
    return result
