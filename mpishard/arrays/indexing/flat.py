"""Addresses elements by their positions in C order."""

from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, lifted
from mpishard.arrays.indexing.selection import Points, stored
from mpishard.layout.box import Shape
from mpishard.ops.indexing.positions import unravel, unravel_p


def integers(indices: Any) -> Any:
    """As `take` and `put` read them: booleans are numbers, and a list is converted."""
    if not hasattr(indices, "dtype"):
        return stored(indices, np.dtype(np.intp))
    array = arraylike(indices)
    if array.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, but have dtype {array.dtype}")
    return stored(array, np.dtype(np.intp)) if array.dtype == bool else array


def flat_points(x: ShardedArray, positions: Any) -> Points:
    """`x.flat[positions]`, for which `x` need not be reshaped."""
    x = x if x.ndim else x[None]
    indices = [positions] if x.ndim == 1 else unravelled(positions, x.shape, as_index=True)
    return Points(x, indices, 0, (None,) * x.ndim, tuple(range(x.ndim)))


def unravelled(positions: Any, shape: Shape, as_index: bool) -> list[Any]:
    if not isinstance(positions, ShardedArray):
        return list(map(arraylike, unravel(positions, shape, as_index)))
    found = apply(unravel_p, positions, shape=shape, as_index=as_index)
    return list(found) if len(shape) > 1 else [found]


def repeated_to(values: Any, count: int, like: ShardedArray) -> Any:
    """1-d values, cut short or repeated so that they broadcast to `count`."""
    if values.size == 1 or values.size >= count:
        return values[:count]
    table = lifted(values, like)[0]
    return table[np.arange(count, like=table) % values.size]


def write_cyclic(points: Points, value: Any) -> None:
    """As `x.flat` is written: the values are flattened, and then cut short or repeated."""
    table, shape = points.table, points.lookup.shape
    values = stored(value, table.dtype).reshape(-1)
    if values.size == 1:
        points.write(values)
    elif values.size:
        points.write(repeated_to(values, prod(shape), table).reshape(shape))
