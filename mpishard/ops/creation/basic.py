"""Primitives that make arrays."""

from collections.abc import Callable
from typing import Any

from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import Array
from mpishard.executor.memory.loans import borrow, for_ever
from mpishard.layout.box import index_of
from mpishard.layout.reductions import check_reducible
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core import Block, Frame, Spec, primitive, spec_of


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


@primitive("empty", given, writes=(), aliases=())
def empty_p(result: ArraySpec, *, spec: ArraySpec) -> Block:
    return Block(result)


@primitive("zeros", given, writes=(), aliases=())
def zeros_p(result: ArraySpec, *, spec: ArraySpec) -> Block:
    frame = Frame.of(result)
    block = Block(result, frame.place.buffers.xp.zeros(frame.shape, result.dtype))
    block.fill_identity(block.layout.partial)
    return block


@primitive("full", given, writes=(), aliases=())
def full_p(result: ArraySpec, value: Array, *, spec: ArraySpec) -> Block:
    """Each rank takes its block of a plain array that all have, broadcast to the result's shape."""
    block = Block(result)
    if block.local.size:
        box = block.layout.box(block.place.rank)[len(result.shape) - value.ndim :]
        needed = tuple(range(1) if n == 1 else elements for n, elements in zip(value.shape, box))
        block.local[...] = block.place.buffers.adopt(value[index_of(needed)])
    block.fill_identity(block.layout.partial)
    return block


def _staged_constant(bind: Callable[..., Any], plain: Any, **parameters: Any) -> Any:
    found = bind(from_local_p, plain, **parameters)
    found.is_constant = True
    return found


def _unless_whole(local: Spec, *, spec: ArraySpec, **parameters: Any) -> str | None:
    whole = is_replicated(spec) or spec.sharding.mesh.ranks == (0,)
    fits = local[:2] == spec[:2] or (local == spec_of(None) and spec.sharding.mesh.coords is None)
    return None if whole and fits else "an array made from the ranks' own blocks"


@primitive(
    "from_local",
    given,
    writes=(),
    aliases=(0,),
    view=True,
    own_operands=True,
    staged=_staged_constant,
    refusal=_unless_whole,
)
def from_local_p(
    result: ArraySpec, local: Array | None, *, spec: ArraySpec, padded: bool, writable: bool
) -> Block:
    """Wraps each rank's own plain array. A rank outside the mesh gives None."""
    if local is None or result.sharding.mesh.coords is None:
        block = Block(result, writable=writable)
    elif padded or not result.layout.has_halo:
        local, loan = borrow(place_of(result.sharding.mesh).buffers.adopt(local))
        block = Block(result, local, writable)
        block.loans = [loan]
    else:
        block = Block(result)
        block.local[...] = block.place.buffers.adopt(local)
    if padded or not result.layout.has_halo:
        block.borrowed = "shared"
    if not writable:  # A write must fail at its own line.
        block.loans = [for_ever]
    return block
