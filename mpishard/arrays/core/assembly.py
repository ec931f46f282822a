"""Makes a sharded array out of the blocks that the ranks already have."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.errors import MismatchError, ShardingError, who_has_what
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.consensus.checking import their_lines
from mpishard.executor.context import place_of, placed_sharding
from mpishard.executor.memory.buffers import as_array
from mpishard.layout.box import Shape
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core import bind, current_interpreter
from mpishard.ops.core.fingerprints import check_replicas
from mpishard.ops.core.stack import require_values
from mpishard.ops.creation.basic import from_local_p


class _Found(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    writable: bool
    in_c_order: bool
    is_unwrapped: bool
    """Whether it is no view, and no other sharded array has been made of it."""


def from_local(
    block: ArrayLike | None,
    sharding: Sharding,
    *,
    shape: ShapeLike | None = None,
    padded: bool = False,
) -> ShardedArray:
    """Wrap each rank's `block` as one array, without a copy unless a halo needs room.

    Without `shape`, the shape is learnt from the blocks, and so are the cuts where they differ from
    the sharding's. With `padded`, the blocks include their ghost cells. A rank outside the mesh
    passes None or an empty array.
    """
    require_values(
        "from_local cannot wrap blocks",
        "Call it outside and pass the array in, or use ms.shard_map.",
    )
    current_interpreter().require_rank("from_local")
    sharding = placed_sharding(sharding)
    mesh = sharding.mesh
    local, wrappers = None, place_of(mesh).context.wrappers

    def describe() -> tuple[tuple[Any, ...], _Found | None]:
        nonlocal local
        arguments = sharding, None if shape is None else checked_shape(shape), padded
        if mesh.coords is None:
            if block is not None and as_array(block).size:
                raise ShardingError(
                    f"rank {mesh.rank} is not in {mesh!r}, but gave from_local a block of shape "
                    f"{as_array(block).shape}.\nPass None or an empty array there."
                )
            return arguments, None
        if block is None:
            raise ShardingError(
                f"rank {mesh.rank} is in {mesh!r}, but gave from_local None.\n"
                "Pass an array there, if need be an empty one with the others' dtype."
            )
        local = as_array(block)
        # CuPy has no read-only arrays, so ask the one that was given.
        on_gpu = getattr(block, "__cuda_array_interface__", None)
        writable = not on_gpu["data"][1] if on_gpu else getattr(local.flags, "writeable", True)
        is_unwrapped = local is block and local.flags.owndata and id(local) not in wrappers
        dtype = checked_dtype(local.dtype)
        return arguments, _Found(
            local.shape, dtype, writable, local.flags.c_contiguous, is_unwrapped
        )

    arguments, findings = zip(*place_of(mesh).communicator.agree(describe))
    _, known_shape, _ = check_equal(arguments, "the sharding, shape= and padded= of from_local")
    found: dict[int, _Found] = {rank: findings[rank] for rank in mesh.ranks}
    dtype = checked_dtype(found[mesh.ranks[0]].dtype)
    if any(each.dtype != dtype for each in found.values()):
        raise MismatchError(
            "the blocks given to from_local differ in dtype:\n"
            f"{who_has_what((rank, each.dtype) for rank, each in found.items())}\n"
            f"Give all the same dtype, the empty ones too.{their_lines()}"
        )
    shapes = {rank: each.shape for rank, each in found.items()}
    whole_shape, sharding = tiling(shapes, sharding, known_shape, padded)
    spec = ArraySpec(whole_shape, dtype, sharding)
    writable = all(each.writable for each in found.values())
    x = ShardedArray(
        value := bind(from_local_p, local, spec=spec, padded=padded, writable=writable)
    )
    check_replicas(value, "the array of from_local")
    if value.borrowed and all(each.is_unwrapped for each in found.values()):
        value.borrowed, wrappers[id(local)] = "first", value
    if not all(each.in_c_order for each in found.values()):
        x._aliased().memory.regular = False
    return x


def tiling(
    shapes: dict[int, Shape], sharding: Sharding, shape: Shape | None, padded: bool
) -> tuple[Shape, Sharding]:
    """The array that blocks of these shapes make up."""
    if len({len(each) for each in shapes.values()}) > 1:
        raise _untiled(shapes, sharding, "All blocks need the same number of dimensions.")
    advice = "Blocks that lie side by side must match in every other dimension, empty ones too."
    if shape is None:
        offsets = _offsets(shapes, sharding, padded)
        shape = tuple(each[-1] for each in offsets)
        sharding = _cut_at(sharding, offsets)
    else:
        advice = "Leave out shape= to take the cuts from the blocks."
    layout = sharding._layout(shape) if padded else sharding._layout(shape).without_halo()
    for rank, found in shapes.items():
        if found != (wanted := layout.padded_shape(rank)):
            fault = f"For an array of shape {shape}, rank {rank}'s block must have shape {wanted}."
            raise _untiled(shapes, sharding, f"{fault}\n{advice}")
    return shape, sharding


def _offsets(shapes: dict[int, Shape], sharding: Sharding, padded: bool) -> list[tuple[int, ...]]:
    """Where the blocks start along each dimension, going by the first block in each row."""
    ndim = len(next(iter(shapes.values())))
    grid = sharding._replace(cuts="balanced")._layout((0,) * ndim)
    offsets = []
    for dim, halo in enumerate(grid.halo):
        ghosts = sum(halo) if padded else 0
        firsts = np.moveaxis(grid.holders, dim, 0).reshape(grid.holders.shape[dim], -1)[:, 0]
        lengths = [max(shapes[rank][dim] - ghosts, 0) for rank in firsts.tolist()]
        offsets.append(tuple(accumulate(lengths, initial=0)))
    return offsets


def _cut_at(sharding: Sharding, offsets: Sequence[tuple[int, ...]]) -> Sharding:
    """The sharding, with these offsets in place of each rule that would give others."""
    shape = tuple(each[-1] for each in offsets)
    cuts = sharding.cuts
    for dim, found in enumerate(offsets):
        with suppress(ShardingError):
            rule = {dim: cuts.get(dim, "balanced")}
            if sharding._replace(cuts=rule)._layout(shape).offsets[dim] == found:
                continue
        cuts[dim] = found
    return sharding._replace(cuts=cuts)


def _untiled(shapes: dict[int, Shape], sharding: Sharding, explanation: str) -> MismatchError:
    return MismatchError(
        f"the blocks given to from_local do not tile an array under {sharding!r}. "
        f"Their shapes are:\n{who_has_what(shapes.items())}\n{explanation}{their_lines()}"
    )
