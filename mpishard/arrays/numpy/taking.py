"""Functions that read and write by arrays of integers."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import flat_unless_axis
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, elementwise, writing_to
from mpishard.arrays.indexing.flat import flat_points, integers, write_cyclic
from mpishard.arrays.indexing.selection import Points
from mpishard.arrays.indexing.subscripts import points
from mpishard.ops.indexing.choices import choose_p
from mpishard.ops.loops.scalar import composite


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    indices = integers(indices)
    a = lifted(a, indices)[0]
    if axis is None:
        found = flat_points(a, _within(indices, a.size, mode)).probe()
    else:
        a, axis = flat_unless_axis(a, axis)
        found = points(a, [_within(indices, a.shape[axis], mode)], axis, [axis]).probe()
    return delivered(found, out)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    indices = integers(ind)
    with writing_to(a, indices, v) as target:
        write_cyclic(flat_points(target, _within(indices, target.size, mode)), v)


@implements(np.ndarray.put)
def put_method(a: ShardedArray, indices: Any, values: Any, mode: str = "raise") -> None:
    put(a, indices, values, mode)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> ShardedArray:
    return _along_axis(lifted(arr, indices)[0], arraylike(indices), axis).read()


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    with writing_to(arr, indices, values) as target:
        _along_axis(target, arraylike(indices), axis).write(values)


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    if not len(choices):
        raise ValueError("there is nothing to choose from")
    if hasattr(choices, "shape"):
        choices = [choices[number, ...] for number in range(len(choices))]
    numbers = lifted(_within(integers(a), len(choices), mode), *choices)[0]
    return delivered(apply(choose_p, numbers, *choices), out, casting="unsafe")


def _along_axis(x: ShardedArray, indices: Any, axis: int | None) -> Points:
    ndim = 1 if axis is None else x.ndim
    axis = None if axis is None else normalize_axis_index(axis, ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, but have dtype {indices.dtype}")
    if indices.ndim != ndim:
        raise ValueError(f"indices must have {ndim} dimensions, but have {indices.ndim}")
    if axis is None:
        return flat_points(x, indices)
    # A dimension of length 1 is broadcast, which an index of zeros says.
    indexed = [dim for dim, length in enumerate(x.shape) if dim == axis or length == 1]
    arrays = [indices if dim == axis else np.zeros((1,) * ndim, np.intp) for dim in indexed]
    along = tuple(None if dim in indexed else dim for dim in range(ndim))
    return Points(x, arrays, 0, along, tuple(indexed))


def _within(indices: Any, length: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', but is {mode!r}")
    if mode == "raise" or not length:
        return indices
    if isinstance(indices, ShardedArray):
        return elementwise(_brought_within, indices, length=length, mode=mode)
    return arraylike(_brought_within(indices, length=length, mode=mode))


@composite("take.brought_within")
def _brought_within(indices: Any, *, length: int, mode: str) -> Any:
    elements = indices.astype(np.intp, copy=False)
    return elements % length if mode == "wrap" else elements.clip(0, length - 1)
