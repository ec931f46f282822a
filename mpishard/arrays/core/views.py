"""Makes views, and keeps track of what NumPy would know of them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.aliases import Alias
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete
from mpishard.executor.memory.buffers import Array
from mpishard.layout.slicing import BasicIndex
from mpishard.ops.core import Primitive, bind
from mpishard.ops.shape.views import slice_p, transpose_p

A = TypeVar("A", ShardedArray, Array)
_new_tuple = tuple.__new__


def view(
    primitive: Primitive,
    x: ShardedArray,
    strides: Sequence[int],
    /,
    *,
    writeable: bool = True,
    **parameters: Any,
) -> ShardedArray:
    """The result of a primitive that gives a view of `x`, with the `strides` of NumPy's."""
    x = complete(x)
    memory, _, may_write = x._alias or x._aliased()
    alias = _new_tuple(Alias, (memory, tuple(strides), writeable and may_write))
    return ShardedArray(bind(primitive, x._base, **parameters), alias)


def sliced(x: ShardedArray, index: BasicIndex) -> ShardedArray:
    """`view`, spelled out since a walk over an array does little else."""
    memory, old, writeable = x._alias or x._aliased()
    strides, dim = [], 0
    for entry in index:
        if entry is None:
            strides.append(0)
            continue
        if not isinstance(entry, int):
            strides.append(old[dim] * entry.step if entry else old[dim])
        dim += 1
    if x._value.spec.sharding._partial:
        return view(slice_p, x, strides, index=index)
    alias = _new_tuple(Alias, (memory, tuple(strides), writeable))
    return ShardedArray(bind(slice_p, x._base, index=index), alias)


def along(x: ShardedArray, axis: int, entry: int | slice) -> ShardedArray:
    """`x[..., entry, ...]` with the entry at `axis`; never a scalar."""
    index: list[int | range] = list(map(range, x.shape))
    index[axis] = range(x.shape[axis])[entry]
    return sliced(x, tuple(index))


def neighbours(x: ShardedArray, axis: int) -> tuple[ShardedArray, ShardedArray]:
    """`x[1:]` and `x[:-1]`, along an axis."""
    axis = normalize_axis_index(axis, x.ndim)
    return along(x, axis, slice(1, None)), along(x, axis, slice(-1))


def with_ndim(x: A, ndim: int) -> A:
    """A sharded or a plain array, with dimensions of length 1 put in front as broadcasting does."""
    if x.ndim >= ndim:
        return x
    if isinstance(x, ShardedArray):
        return sliced(x, (None,) * (ndim - x.ndim) + tuple(map(range, x.shape)))
    return x[(None,) * (ndim - x.ndim)]


def transposed(x: ShardedArray, axes: Sequence[int]) -> ShardedArray:
    strides = x._aliased().strides
    return view(transpose_p, x, [strides[axis] for axis in axes], axes=tuple(axes))


def inverse(axes: Sequence[int]) -> list[int]:
    """The transposition that undoes this one."""
    return sorted(range(len(axes)), key=axes.__getitem__)
