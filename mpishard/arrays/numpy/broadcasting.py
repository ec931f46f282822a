"""Read-only views that show each element many times."""

from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.aliases import Alias
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, complete, splits_in
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import view, with_ndim
from mpishard.arrays.rearranging import resplit, without_split_ones
from mpishard.layout.box import Shape
from mpishard.layout.growing import LARGE_RESULT, evened, spread
from mpishard.layout.splits import Split, everybody
from mpishard.ops.shape.reshape import broadcast_p


@implements(np.broadcast_to)
def broadcast_to(array: ShardedArray, shape: Any, subok: bool = False) -> ShardedArray:
    # A stand-in without memory lets NumPy read the shape, and refuse one that does not fit.
    shape = np.broadcast_to(np.broadcast_to(False, array.shape), shape).shape
    x = with_ndim(complete(array), len(shape))
    strides = [s if old == new else 0 for s, old, new in zip(x._aliased().strides, x.shape, shape)]
    splits = None
    if prod(shape) * x.itemsize >= LARGE_RESULT and prod(shape) > x.size:
        x, splits = _shared_out(x, shape)
    if splits is None:
        x = without_split_ones(x)
        splits = [old if old.length == n else Split.whole(n) for old, n in zip(splits_in(x), shape)]
    return view(broadcast_p, x, strides, writeable=False, splits=tuple(splits))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = list(map(arraylike, args))
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return tuple(each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays)


def _shared_out(x: ShardedArray, shape: Shape) -> tuple[ShardedArray, list[Split] | None]:
    """If only a few ranks hold the elements: a linked copy on all, and the splits of its broadcast.

    Otherwise whatever is computed from the broadcast would land on those few ranks.
    """
    mesh, olds = everybody(x.mesh), splits_in(x)
    if mesh is not x.mesh:
        splits = spread(mesh, shape)
    else:
        splits = [
            evened(mesh, old) if old.length == n else Split.balanced(mesh, old.axes, n)
            for old, n in zip(olds, shape)
        ]
        if all(old.blocks == 1 or old == new for old, new in zip(olds, splits)):
            return x, None
    sources = [new if new.length == n else Split.whole(1) for new, n in zip(splits, x.shape)]
    memory, strides, _ = x._aliased()
    twin = memory.twin(x._value, regular=False)
    return ShardedArray(resplit(x, mesh, sources)._base, Alias(twin, strides)), splits
