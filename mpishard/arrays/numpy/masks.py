"""Functions that read and write by conditions."""

from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import flat_unless_axis
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign, delivered, writing_to
from mpishard.arrays.core.views import along
from mpishard.arrays.indexing.flat import repeated_to
from mpishard.arrays.indexing.masking import Masked, true_elements
from mpishard.arrays.indexing.selection import stored
from mpishard.ops.core.stack import pick_form

_BOOL = np.dtype(bool)


@implements(np.nonzero)
def nonzero(a: ShardedArray) -> tuple[ShardedArray, ...]:
    if not a.ndim:
        raise ValueError("nonzero needs an array with dimensions. Pass np.atleast_1d(a).")
    return true_elements(_truth(a))


@implements(np.flatnonzero)
def flatnonzero(a: ShardedArray) -> ShardedArray:
    return true_elements(_truth(a).reshape(a.size))[0]


@implements(np.argwhere)
def argwhere(a: ShardedArray) -> Any:
    return np.stack(nonzero(a), axis=1) if a.ndim else argwhere(a[None])[:, :0]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    x, mask = lifted(a, condition)[0], _truth(condition)
    if mask.ndim != 1:
        raise ValueError(f"the condition must be 1-d, but has shape {mask.shape}")
    x, axis = flat_unless_axis(x, axis)
    if len(mask) > x.shape[axis]:  # An error only if an element beyond the end is true.
        return delivered(x[(*[slice(None)] * axis, mask.nonzero()[0])], out)
    return delivered(Masked(along(x, axis, slice(len(mask))), mask, axis).read(), out)


@implements(np.ndarray.compress)
def compress_method(a: ShardedArray, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    x, mask = lifted(arr, condition)[0], _truth(condition)
    return x[mask] if mask.shape == x.shape else compress(mask.reshape(mask.size), x)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    with writing_to(arr, mask, vals) as x:
        mask, values = _mask_for(x, mask), _safely(x, vals).reshape(-1)
        if values.size > 1 and pick_form(False, True):  # Each element looks its value up.
            turns = (np.cumsum(mask).reshape(mask.shape) - 1) % values.size
            assign(x, lifted(values, x)[0][turns], where=mask)
            return
        if values.size != 1:
            count = int(np.count_nonzero(mask))
            if count and not values.size:
                raise ValueError("there are elements to fill, but no values")
            values = repeated_to(values, count, x)
        x[mask] = values


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    with writing_to(a, mask, values) as x:
        mask = _mask_for(x, mask)
        if getattr(values, "shape", None) == x.shape:
            assign(x, _safely(x, values), where=mask)
        elif (flat := _safely(x, values).reshape(-1)).size == 1:
            assign(x, flat, where=mask)
        elif flat.size:
            assign(x, repeated_to(flat, x.size, x).reshape(x.shape), where=mask)


def _truth(a: Any) -> Any:
    array = arraylike(a)
    if array.dtype.kind in "SUV":
        return array != np.zeros((), array.dtype)
    return stored(array, _BOOL)


def _mask_for(x: ShardedArray, mask: Any) -> Any:
    mask = _truth(mask)
    if mask.size != x.size:
        raise ValueError(f"the mask has {mask.size} elements, but the array has {x.size}")
    return mask if mask.shape == x.shape else mask.reshape(x.shape)


def _safely(x: ShardedArray, values: Any) -> Any:
    """Numbers and lists are converted, but an array must lose nothing."""
    if isinstance(values, np.ndarray | ShardedArray) and not np.can_cast(values.dtype, x.dtype):
        raise TypeError(f"values of dtype {values.dtype} cannot be cast safely to {x.dtype}")
    return stored(values, x.dtype)
