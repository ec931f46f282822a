"""The way to SciPy, and to a user's own kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike
from mpishard.arrays.core.creation import filled, new_spec
from mpishard.arrays.core.deferring import Deferred, is_sharded
from mpishard.arrays.shard_map.primitive import Wanted, shard_map_p
from mpishard.errors import ShardingError
from mpishard.executor.context import place_of, placed_sharding
from mpishard.layout.sharding import Sharding, checked_shape
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core import bind
from mpishard.planner.boundary import Boundary


def shard_map(
    f: Callable[..., Any],
    in_shardings: Sharding | Sequence[Sharding | None] | None,
    out_shardings: Sharding | Sequence[Sharding],
    *,
    halo: int | Sequence[int | Sequence[int]] = 0,
    boundary: Boundary = None,
    out_shapes: Any = None,
    with_index: bool = False,
) -> Callable[..., Any]:
    """Turns a function of plain blocks into one of sharded arrays. Every rank calls `f`, once.

    `in_shardings` has an entry for each positional argument, or is one for all. `f` gets a copy of
    this rank's block under that sharding. With None, a sharded array keeps its layout and anything
    else is passed as it is, as are keyword arguments and all that is not an array or a list.

    `out_shardings` says how the blocks that `f` returns fit together, and may be partial. For several
    results it is a sequence, as is `out_shapes`. Without that, shapes are learnt from the blocks.
    `jit` cannot wait for that: it assumes the first array's shape and dtype, and raises if a result
    differs. An `ArraySpec` among `out_shapes` tells it both.

    With `halo`, the first array, those of its shape, and all that are split come with ghost cells,
    which are cut off the results again. Outside the array they follow `boundary`, as in
    `update_halo`; where that is None they are zero.

    `with_index` passes `index=`, the global slices of the first block without its ghost cells.
    `f` may call `collectives`. If it raises on one rank, the error is raised on all.
    """
    several = isinstance(out_shardings, tuple | list)
    wanted = _wanted(out_shardings, out_shapes, several)

    @wraps(f)
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        if any(map(is_sharded, keywords.values())):
            raise ShardingError(
                "a sharded array was passed by keyword to a function made by shard_map.\n"
                "Pass it by position, with an entry in in_shardings."
            )
        arrays = _inputs(arguments, in_shardings, halo, boundary)
        others = [
            None if n in arrays else x for n, x in enumerate((*arguments, *keywords.values()))
        ]
        # A program keeps `on_blocks`, which therefore names no array.
        deferred, positions, names = Deferred(others), list(arrays), list(keywords)

        def on_blocks(index: tuple[slice, ...], blocks: Any, operands: Any) -> Sequence[Any]:
            given = deferred(operands)
            for number, block in zip(positions, blocks):
                given[number] = block
            count = len(given) - len(names)
            named = dict(zip(names, given[count:]))
            found = f(*given[:count], **named, **({"index": index} if with_index else {}))
            if isinstance(found, tuple) != several and not (several and isinstance(found, list)):
                raise _miscounted(found, wanted)
            if several and len(found) != len(wanted):
                raise _miscounted(found, wanted)
            return found if several else [found]

        beside = place_of(next(iter(arrays.values())).mesh)
        for x in arrays.values():
            placed_sharding(x.sharding, beside)  # Raises if it is on another communicator.
        found = bind(
            shard_map_p,
            *(x._base for x in arrays.values()),
            *Deferred.operands(others),
            function=on_blocks,
            wanted=tuple((placed_sharding(to, beside), *rest) for to, *rest in wanted),
            writes=tuple(range(len(arrays))),
        )
        return tuple(map(ShardedArray, found)) if several else ShardedArray(found[0])

    return mapped


def _wanted(shardings: Any, shapes: Any, several: bool) -> Wanted:
    if not several:
        shardings, shapes = [shardings], [shapes]
    elif shapes is None:
        shapes = [None] * len(shardings)
    if len(shapes) != len(shardings):
        raise ShardingError(
            f"out_shardings has {len(shardings)} entries, but out_shapes has {len(shapes)}.\n"
            "Give a shape, or None, for each result."
        )
    return tuple((to, *_shape_and_dtype(each)) for to, each in zip(shardings, shapes))


def _shape_and_dtype(given: Any) -> tuple[Any, Any]:
    if isinstance(given, ArraySpec):
        return checked_shape(given.shape), checked_dtype(given.dtype)
    return None if given is None else checked_shape(given), None


def _inputs(
    arguments: tuple[Any, ...], shardings: Any, halo: Any, boundary: Boundary
) -> dict[int, ShardedArray]:
    """A copy of each argument that is handed over in blocks, by its position."""
    if not isinstance(shardings, tuple | list):
        shardings = [shardings] * len(arguments)
    if len(shardings) != len(arguments):
        raise ShardingError(
            f"in_shardings has {len(shardings)} entries, but {len(arguments)} arguments were "
            "given.\nGive a sharding, or None, for each positional argument."
        )
    arrays: dict[int, ShardedArray] = {}
    for number, (value, sharding) in enumerate(zip(arguments, shardings)):
        if is_sharded(value):
            sharding = placed_sharding(sharding or value.sharding, place_of(value.mesh))
        elif sharding is None or not (isinstance(value, list) or getattr(value, "ndim", 0) > 0):
            continue
        value, sharding = arraylike(value), placed_sharding(sharding)
        first = next(iter(arrays.values()), value)
        padded = value.shape == first.shape or any(sharding.axes)
        arrays[number] = _copied(value, sharding._replace(halo=halo if padded else 0), boundary)
    if not arrays:
        raise ShardingError(
            "a function made by shard_map was given no array to split.\n"
            "Pass a sharded array, or a plain one with a sharding in in_shardings."
        )
    return arrays


def _copied(value: Any, sharding: Sharding, boundary: Boundary) -> ShardedArray:
    if sharding.partial and isinstance(value, ShardedArray):
        copy = value.reshard(sharding)
    else:
        copy = filled(new_spec(value.shape, value.dtype, sharding), range(value.ndim), value)
    if copy._value.spec.layout.has_halo:
        copy.update_halo(boundary)
    return copy


def _miscounted(found: Any, wanted: Wanted) -> ShardingError:
    returned = f"a tuple of {len(found)}" if isinstance(found, tuple) else "one value"
    return ShardingError(
        f"the function given to shard_map returned {returned}, but out_shardings describes "
        f"{len(wanted)}.\nGive one sharding for one block, and a tuple of them for a tuple."
    )
