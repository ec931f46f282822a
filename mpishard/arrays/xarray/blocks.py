"""Runs a function of plain arrays on blocks in which its core dimensions are whole."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete, is_split, splits_in
from mpishard.arrays.shard_map.wrapper import shard_map
from mpishard.executor.memory.buffers import to_host
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.sharding.partition import check_replicable


def on_blocks(
    what: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    cores: Sequence[int],
    count: int,
) -> tuple[ShardedArray, ...]:
    """As a generalised ufunc with `count` results.

    The last `cores[n]` dimensions of argument `n` are its core. The others, the loop dimensions, are
    broadcast against each other, and are those that the results are split along.
    """
    given = [complete(x) if isinstance(x, ShardedArray) else x for x in arguments]
    loops = {
        n: x.shape[: x.ndim - core]
        for n, (x, core) in enumerate(zip(given, cores))
        if isinstance(x, ShardedArray) or (isinstance(x, np.ndarray) and x.ndim > core)
    }
    shape = np.broadcast_shapes(*loops.values())
    sharded = [n for n in loops if isinstance(given[n], ShardedArray)]
    firsts = {n: given[n][(*[slice(1)] * len(loop), ...)] for n, loop in loops.items()}
    for n in sharded:
        if is_split(given[n], range(len(loops[n]), given[n].ndim)):
            check_replicable(what, firsts[n]._value.spec)
    lead = max(sharded, key=lambda n: (is_split(given[n]), given[n].size))
    mesh, splits = given[lead].mesh, _loop_splits(given[lead], loops[lead], shape)

    def sharding_for(loop: Shape) -> Sharding:
        pairs = zip(loop, splits[len(shape) - len(loop) :])
        own = [split if split.length == n else Split.whole(n) for n, split in pairs]
        return assembled(mesh, own, given[lead].dtype).sharding

    def call(*blocks: Any) -> tuple[Any, ...]:
        if mesh.coords is None:
            return (None,) * count
        # It is SciPy's or pandas', which take no CuPy arrays.
        found = function(*(to_host(x) if n in loops else x for n, x in enumerate(blocks)))
        return found if count > 1 else (found,)

    def mapped(kernel: Any, values: Sequence[Any], lay: Callable[[Shape], Sharding]) -> Any:
        inputs = [lay(loops[n]) if n in loops else None for n in range(len(values))]
        return shard_map(kernel, inputs, [lay(shape)] * count)(*values)

    if all(low < high for split in splits if split.axes for low, high in pairwise(split.offsets)):
        return tuple(mapped(call, given, sharding_for))

    # Few functions take empty arrays. The first line tells a rank that has none what to return.
    lines = [firsts.get(n, x) for n, x in enumerate(given)]
    models = [
        (x.shape[len(shape) :], x.dtype) for x in mapped(call, lines, lambda _: Sharding(mesh))
    ]

    def call_unless_empty(*blocks: Any) -> tuple[Any, ...]:
        if mesh.coords is not None:
            own = np.broadcast_shapes(*(blocks[n].shape[: len(loop)] for n, loop in loops.items()))
            if 0 in own:
                return tuple(np.empty(own + core, dtype) for core, dtype in models)
        return call(*blocks)

    return tuple(mapped(call_unless_empty, given, sharding_for))


def _loop_splits(x: ShardedArray, loop: Shape, shape: Shape) -> list[Split]:
    """Those of `x`, so that nothing moves; but if its core is split, another dimension takes over."""
    if 0 in shape:
        return list(map(Split.whole, shape))
    own = [*[Split.whole(1)] * (len(shape) - len(loop)), *splits_in(x)]
    kept = [split if split.length == n else Split.whole(n) for split, n in zip(own, shape)]
    if sum(len(split.axes) for split in kept) == sum(len(split.axes) for split in own):
        return kept
    return splits_of(ArraySpec(shape, x.dtype, default_sharding(x.mesh, shape)))
