"""Functions that take elements out of an axis, or put some in."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import axes_of
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, complete, is_split, lifted, sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import along, with_ndim
from mpishard.arrays.indexing.masking import Masked
from mpishard.arrays.indexing.selection import fitted, stored
from mpishard.arrays.indexing.subscripts import normalized
from mpishard.ops.core.stack import pick_form
from mpishard.ops.indexing.lookup import out_of_bounds


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> ShardedArray:
    """The elements that are left stay on their ranks."""
    x, axis = _with_axis(arr, obj, axis)
    entry = normalized(obj)
    if getattr(entry, "dtype", None) == np.bool_:
        if entry.shape != (x.shape[axis],):
            raise ValueError(
                f"a mask of shape {entry.shape} does not match {x.shape[axis]} elements"
            )
        return Masked(x, ~entry, axis).read()
    return Masked(x, _all_but(entry, x, axis), axis).read()


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x, axis = _with_axis(arr, obj, axis, values)
    length, values = x.shape[axis], stored(values, x.dtype)
    places = arraylike(np.arange(length)[obj] if isinstance(obj, slice) else normalized(obj))
    if places.ndim > 1 or (places.dtype == bool and not places.ndim):
        raise ValueError(f"the places to insert at must be 1-d, but have shape {places.shape}")
    if places.dtype == bool:
        places = places.nonzero()[0]
    if places.size == 1:
        values = with_ndim(values, x.ndim)
        values = values if places.ndim else np.moveaxis(values, 0, axis)
        return _inserted_at(x, axis, int(places.reshape(())), values)
    places = stored(places, np.dtype(np.intp))
    places = places + length * (places < 0)
    # Each new element is pushed on by those that are inserted before it.
    places = places + np.argsort(np.argsort(places, kind="stable"))
    result: Any = np.empty(_resized(x, axis, length + places.size), x.dtype, like=x)
    result[(*[slice(None)] * axis, places)] = values
    Masked(result, _all_but(places, result, axis), axis).write(x)
    return result


@implements(np.trim_zeros)
def trim_zeros(filt: ShardedArray, trim: str = "fb", axis: Any = None) -> ShardedArray:
    sides = trim.lower()
    if sides not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim must be 'f', 'b' or 'fb', but is {trim!r}")
    dims, filled = range(filt.ndim), filt != np.zeros((), filt.dtype)
    for dim in axes_of(filt, axis):
        line = filled.any(tuple(other for other in dims if other != dim))
        start = stop = 0
        if line.any():
            start = int(line.argmax()) if "f" in sides else 0
            stop = len(line) - (int(line[::-1].argmax()) if "b" in sides else 0)
        filt = along(filt, dim, slice(start, stop))
    return filt


def _with_axis(arr: Any, obj: Any, axis: int | None, *others: Any) -> tuple[ShardedArray, int]:
    x = complete(sharded(arr, obj, *others))
    return (x.reshape(x.size), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def _all_but(entry: Any, x: ShardedArray, axis: int) -> Any:
    """A mask for the axis. It is plain where every rank needs all of it, or jit its count."""
    if isinstance(entry, ShardedArray) or is_split(x, pick_form([axis], [])):
        mask = np.ones(x.shape[axis], bool, like=x)
    else:
        mask = np.ones(x.shape[axis], bool)
    mask[entry] = False
    return mask


def _inserted_at(x: ShardedArray, axis: int, place: int, values: Any) -> Any:
    if abs(place) > x.shape[axis]:
        raise out_of_bounds(place, axis, x.shape[axis])
    shape = _resized(x, axis, values.shape[axis])
    middle = np.broadcast_to(lifted(fitted(values, shape), x)[0], shape)
    parts: list[Any] = [along(x, axis, slice(place)), middle, along(x, axis, slice(place, None))]
    return np.concatenate(parts, axis, dtype=x.dtype)


def _resized(x: ShardedArray, axis: int, length: int) -> tuple[int, ...]:
    return (*x.shape[:axis], length, *x.shape[axis + 1 :])
