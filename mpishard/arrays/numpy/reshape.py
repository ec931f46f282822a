"""Reshapes: views where NumPy and every rank can give one, and copies elsewhere."""

from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.aliases import Alias, memory_order
from mpishard.arrays.core.arguments import NOT_GIVEN, integer_tuple
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete, splits_in
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import transposed, view
from mpishard.arrays.creation.converting import is_dense
from mpishard.arrays.rearranging import reshaped_copy, without_split_ones
from mpishard.layout.box import Shape
from mpishard.layout.reshaping import groups, reshaped_in_place, view_strides
from mpishard.ops.shape.reshape import reshape_p


@implements(np.reshape)
def reshape(
    a: ShardedArray,
    /,
    shape: Any = NOT_GIVEN,
    order: str | None = "C",
    *,
    newshape: Any = NOT_GIVEN,
    copy: bool | None = None,
) -> ShardedArray:
    """`newshape` is what NumPy 2.0 calls `shape`."""
    shape = newshape if shape is NOT_GIVEN else shape
    lengths = a.shape if shape is None else _resolved(shape, a.size)
    order = _letter(a, order)
    if order == "K":
        raise ValueError("reshape takes the order 'C', 'F' or 'A', but not 'K'.")
    if order == "F":
        return _reversed(_reshaped(_reversed(a), lengths[::-1], copy))
    return _reshaped(a, lengths, copy)


@implements(np.ndarray.reshape)
def reshape_method(
    a: ShardedArray, first: Any, /, *more: Any, order: str | None = "C", copy: bool | None = None
) -> ShardedArray:
    return reshape(a, (first, *more) if more else first, order, copy=copy)


@implements(np.ravel)
def ravel(a: ShardedArray, order: str | None = "C") -> ShardedArray:
    a = _as_read(a, order)
    return _reshaped(a, (a.size,), copy=None if is_dense(a) else True)


@implements(np.ndarray.flatten)
def flatten(a: ShardedArray, /, order: str | None = "C") -> ShardedArray:
    return _reshaped(_as_read(a, order), (a.size,), copy=True)


def _reshaped(a: ShardedArray, shape: Shape, copy: bool | None) -> ShardedArray:
    if copy or not a.size:
        return reshaped_copy(complete(a), shape)
    a = without_split_ones(complete(a))
    memory, old_strides, writeable = a._aliased()
    strides = view_strides(a.shape, old_strides, shape)
    if strides is None:
        if copy is not None:
            raise ValueError("this reshape cannot be done without a copy, but copy=False is given.")
        return reshaped_copy(a, shape)
    splits = reshaped_in_place(tuple(splits_in(a)), shape)
    merges = any(len(before) > 1 for before, _ in groups(a.shape, shape))
    if splits is not None and (memory.regular or not merges):
        return view(reshape_p, a, strides, splits=splits, copy=False)
    if copy is not None:
        raise ValueError(
            f"reshaping {a.shape}, split by {a.sharding!r}, to {shape} needs a copy, but copy=False "
            "is given.\nLeave it out, or keep rows whole on each rank and use no halo."
        )
    twin = ShardedArray(
        reshaped_copy(a, shape)._base, Alias(memory.twin(a._value), strides, writeable)
    )
    twin._aliased().memory.regular = is_dense(twin)  # Its blocks are, whatever the strides.
    return twin


def _resolved(shape: Any, size: int) -> Shape:
    """The shape with its unknown length filled in."""
    given = integer_tuple(shape)
    if sum(length < 0 for length in given) > 1:
        raise ValueError(f"a shape can have only one unknown length, but is {given}.")
    known = prod(length for length in given if length >= 0)
    lengths = tuple(size // known if length < 0 < known else length for length in given)
    if prod(lengths) != size or min(lengths, default=0) < 0:
        raise ValueError(f"cannot reshape array of size {size} into shape {given}")
    return lengths


def _letter(a: ShardedArray, order: str | None) -> str:
    """C, F or K."""
    if order == "C":
        return order
    np.empty(0).ravel(order)  # type: ignore[arg-type]  # NumPy refuses what is no order.
    letter = (order or "C").upper()
    if letter == "A":
        return "F" if is_dense(_reversed(a)) and not is_dense(a) else "C"
    return letter


def _as_read(a: ShardedArray, order: str | None) -> ShardedArray:
    """The view whose C order is this order of `a`."""
    letter = _letter(a, order)
    if letter == "K":
        return transposed(a, memory_order(a.shape, a._aliased().strides))
    return _reversed(a) if letter == "F" else a


def _reversed(a: ShardedArray) -> ShardedArray:
    return transposed(a, range(a.ndim)[::-1])
