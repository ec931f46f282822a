"""The primitive behind `shard_map`. It is on this floor, as it learns shapes as `from_local` does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.assembly import tiling
from mpishard.errors import MismatchError, ShardingError, who_has_what
from mpishard.executor.memory.buffers import Array, as_array
from mpishard.executor.protocols.propagation import propagating_errors
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape, index_of, slices_of
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core import Block, Spec, primitive
from mpishard.ops.core.fingerprints import check_replicas
from mpishard.ops.core.plan import exchange_if_split

Wanted: TypeAlias = tuple[tuple[Sharding, Shape | None, np.dtype[Any] | None], ...]
Found: TypeAlias = Mapping[int, tuple[Shape, np.dtype[Any]]]
"""What each rank of a result's mesh has returned for it."""


def _assumed(usual: ArraySpec, *others: Spec, wanted: Wanted, **parameters: Any) -> Any:
    """What `lower` can say without calling the function. A call goes by what that returns."""
    return tuple(
        ArraySpec(
            usual.shape if shape is None else shape, usual.dtype if dtype is None else dtype, to
        )
        for to, shape, dtype in wanted
    )


def _staged(bind: Callable[..., Any], *operands: Any, **parameters: Any) -> Any:
    return bind(shard_map_p, *operands, **parameters, as_assumed=True)


@primitive(
    "shard_map",
    _assumed,
    lambda *specs, as_assumed=False, **_: exchange_if_split(*specs) if as_assumed else (),
    writes=lambda given: given["writes"],
    aliases=(),
    effects=True,
    opaque=True,
    own_operands=True,
    staged=_staged,
    scope="rank",
    what="the Python function of a shard_map",
)
def shard_map_p(
    assumed: Any,
    *given: Any,
    function: Callable[..., Sequence[Any]],
    wanted: Wanted,
    writes: tuple[int, ...],
    as_assumed: bool = False,
) -> tuple[Block, ...]:
    """`function(index, blocks, others)` gives a block of each result. It may overwrite its own."""
    operands, others = given[: len(writes)], given[len(writes) :]
    place, returned = operands[0].place, {}
    index = slices_of(operands[0].frame.box)

    def work() -> dict[int, tuple[Shape, np.dtype[Any]]]:
        for number, block in enumerate(function(index, [each.padded for each in operands], others)):
            if wanted[number][0].mesh.coords is not None:
                returned[number] = _checked(block, number)
        return {n: (block.shape, checked_dtype(block.dtype)) for n, block in returned.items()}

    needed = any(sharding.mesh.coords is not None for sharding, _, _ in wanted)
    findings: list[Any] = propagating_errors(place.communicator, work, needed=needed)
    results = []
    for number, (sharding, shape, _) in enumerate(wanted):
        found = {rank: findings[rank][number] for rank in sharding.mesh.ranks}
        margins = _margins(found, [each.layout for each in operands])
        result = Block(_spec(found, margins, sharding, shape))
        if result.local.size:
            block = returned.pop(number)
            inner = tuple(range(low, n - high) for n, (low, high) in zip(block.shape, margins))
            result.local[...] = result.place.buffers.adopt(block[index_of(inner)])
        check_replicas(result, f"result {number} of shard_map")
        results.append(result)
    return tuple(results)


def _checked(block: Any, number: int) -> Array:
    if block is None or isinstance(block, ShardedArray):
        raise ShardingError(
            f"result {number} of the function given to shard_map is {block!r}.\n"
            "Return a plain block, if need be an empty one."
        )
    return as_array(block)


def _margins(found: Found, inputs: list[Layout]) -> list[tuple[int, int]]:
    """The ghost cells of a result: those of an input's dimension that is as long on every rank.

    Dimensions are paired from the front or from the back, so the function may add or drop some.
    """
    ndim = min(len(shape) for shape, _ in found.values())

    def margin(dim: int) -> tuple[int, int]:
        for layout in inputs:
            for own in (dim, dim + len(layout.shape) - ndim):
                if own in range(len(layout.shape)) and all(
                    shape[dim] == layout.padded_shape(rank)[own]
                    for rank, (shape, _) in found.items()
                ):
                    return layout.halo[own]
        return 0, 0

    padded = any(layout.has_halo for layout in inputs)
    return [margin(dim) if padded else (0, 0) for dim in range(ndim)]


def _spec(
    found: Found, margins: list[tuple[int, int]], sharding: Sharding, shape: Shape | None
) -> ArraySpec:
    shapes = {
        rank: (*(max(n - sum(margin), 0) for n, margin in zip(own, margins)), *own[len(margins) :])
        for rank, (own, _) in found.items()
    }
    try:
        shape, sharding = tiling(shapes, sharding, shape, padded=False)
    except MismatchError as error:
        error.add_note("shard_map joins its results as from_local does, with out_shapes as shape=.")
        raise
    # A function may well answer an empty block with another dtype.
    dtypes = {rank: dtype for rank, (_, dtype) in found.items()}
    dtypes = {rank: dtype for rank, dtype in dtypes.items() if all(shapes[rank])} or dtypes
    if all(shape) and len(set(dtypes.values())) > 1:
        raise MismatchError(
            "the function given to shard_map returned blocks that differ in dtype:\n"
            f"{who_has_what(dtypes.items())}\nGive all the same, with astype."
        )
    return ArraySpec(shape, next(iter(dtypes.values())), sharding)
