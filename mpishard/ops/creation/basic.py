"""Primitives that make arrays."""

from typing import Any

from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import index_of
from mpishard.layout.reductions import check_reducible
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.bind import primitive
from mpishard.ops.core.block import Block


class Suggested(ArraySpec):
    """A new array's spec, with a sharding that the user has not asked for. jit may pick another."""

    __slots__ = ()


def given(*operands: Any, spec: ArraySpec, **parameters: Any) -> ArraySpec:
    """The rule of a primitive that is told what to make."""
    spec.layout  # noqa: B018  # Raises if the sharding does not fit the shape.
    place_of(spec.sharding.mesh).buffers.check(spec.dtype)
    if spec.sharding.partial:
        check_reducible(spec.sharding.reduction, spec.dtype)
    return ArraySpec(*spec)  # Once the array is made, nothing about it is a suggestion.


@primitive("empty", given)
def empty_p(result: ArraySpec, *, spec: ArraySpec) -> Block:
    return Block(result)


@primitive("zeros", given)
def zeros_p(result: ArraySpec, *, spec: ArraySpec) -> Block:
    place = place_of(result.sharding.mesh)
    block = Block(
        result, place.buffers.xp.zeros(result.layout.padded_shape(place.rank), result.dtype)
    )
    block.fill_identity(block.layout.partial)
    return block


@primitive("full", given)
def full_p(result: ArraySpec, value: Array, *, spec: ArraySpec) -> Block:
    """Each rank takes its block of a plain array that all have, broadcast to the result's shape."""
    block = Block(result)
    if block.local.size:
        box = block.layout.box(block.place.rank)[len(result.shape) - value.ndim :]
        needed = tuple(range(1) if n == 1 else elements for n, elements in zip(value.shape, box))
        block.local[...] = block.place.buffers.adopt(value[index_of(needed)])
    block.fill_identity(block.layout.partial)
    return block


@primitive("from_local", given)
def from_local_p(
    result: ArraySpec, local: Array | None, *, spec: ArraySpec, padded: bool, writable: bool
) -> Block:
    """Wraps each rank's own plain array. A rank outside the mesh gives None."""
    if local is None:
        block = Block(result, writable=writable)
    elif padded or not result.layout.has_halo:
        block = Block(result, place_of(result.sharding.mesh).buffers.adopt(local), writable)
    else:
        block = Block(result)
        block.local[...] = block.place.buffers.adopt(local)
    if padded or not result.layout.has_halo:
        block.borrowed = "shared"
    return block
