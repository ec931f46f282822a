"""`array` and its kin, which give a sharded array whatever they are given."""

from abc import ABCMeta
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.aliases import c_strides
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import Wrapper, arraylike, holds_sharded
from mpishard.arrays.core.creation import filled, new_spec
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import with_ndim
from mpishard.arrays.creation.alike import order_after
from mpishard.executor.context import place_of
from mpishard.layout.sharding import Sharding


class _ArrayType(ABCMeta):
    def __eq__(cls, other: object) -> bool:
        """For `type(x) == np.ndarray`, and for tables by type."""
        return cls is other or (cls is ndarray and (other is np.ndarray or other is ShardedArray))

    def __hash__(cls) -> int:
        return hash(np.ndarray) if cls is ndarray else id(cls)


class ndarray(np.ndarray[Any, Any], metaclass=_ArrayType):
    """As `numpy.ndarray`, but sharded arrays are its instances too. Calling it makes a plain one."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return np.ndarray.__new__(np.ndarray if cls is ndarray else cls, *args, **kwargs)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return issubclass(other, np.ndarray | ShardedArray) if cls is ndarray else NotImplemented


@implements(np.array)
def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """A sharded copy of an array, or of nested lists, that is the same on all ranks.

    An array that is sharded already keeps its layout, unless `sharding` is given.
    """
    if isinstance(object, Wrapper):
        object = object._array
    if ndmax is not None and (ndim := max(arraylike(object).ndim, ndmin)) > ndmax:
        raise ValueError(f"the array would have {ndim} dimensions, but ndmax is {ndmax}.")
    if isinstance(object, ShardedArray) and not object._value.is_plain:
        return _converted(with_ndim(object, ndmin), dtype, copy, order, sharding, like)
    _check_may_copy(copy)
    if holds_sharded(object) and not isinstance(object, ShardedArray):
        stacked = with_ndim(arraylike(object), ndmin)
        return _converted(stacked, dtype, None, order, sharding, like)
    whole = np.asarray(object, dtype) if isinstance(object, _PYTHON_VALUES) else arraylike(object)
    if dtype is not None:
        whole = whole.astype(dtype, copy=False)
    whole = with_ndim(whole, ndmin)
    spec = new_spec(whole.shape, whole.dtype, sharding, like)
    return filled(spec, order_after(whole, order, whole.ndim), whole)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    sharding: Sharding | None = None,
    like: Any = None,
) -> ShardedArray:
    """As `array`, but a sharded array that needs no change is returned itself."""
    result = array(a, dtype, copy=copy, order=order, sharding=sharding, like=like)
    if device is not None:
        new_spec((), bool, None, result, device)  # Raises if it is not the mesh's.
    return result


asanyarray = asarray


@implements(np.ascontiguousarray)
def ascontiguousarray(
    a: Any, dtype: DTypeLike | None = None, *, sharding: Sharding | None = None, like: Any = None
) -> ShardedArray:
    """As `asarray`, in C order and with at least one dimension."""
    return array(a, dtype, copy=None, order="C", ndmin=1, sharding=sharding, like=like)


@implements(np.asfortranarray)
def asfortranarray(
    a: Any, dtype: DTypeLike | None = None, *, sharding: Sharding | None = None, like: Any = None
) -> ShardedArray:
    """As `asarray`, in Fortran order and with at least one dimension."""
    return array(a, dtype, copy=None, order="F", ndmin=1, sharding=sharding, like=like)


_PYTHON_VALUES = (list, tuple, range, int, float, complex, str, bytes)


def _converted(
    x: ShardedArray,
    dtype: DTypeLike | None,
    copy: bool | None,
    order: str | None,
    sharding: Sharding | None,
    like: Any,
) -> ShardedArray:
    dtype = x.dtype if dtype is None else np.empty(0, x.dtype).astype(dtype).dtype
    elsewhere = isinstance(like, ShardedArray) and like.mesh.device != x.mesh.device
    spec = new_spec(x.shape, dtype, sharding, like if elsewhere else x)
    dims = order_after(x, order, x.ndim)
    stays = place_of(spec.sharding.mesh) is place_of(x.mesh) and sharding in (None, x.sharding)
    in_order = order in (None, "K", "k", "A", "a") or is_dense(x, dims)
    if not copy and stays and in_order and dtype == x.dtype:
        return x
    _check_may_copy(copy)
    return filled(spec, dims, x)


def is_dense(x: ShardedArray, order: Any = None) -> bool:
    """Whether NumPy's array would fill its memory without gaps, in this order or else in C's."""
    order = order or range(x.ndim)
    strides = x._alias.strides if x._alias else c_strides(x.shape, x.itemsize)
    dense = c_strides(tuple(x.shape[dim] for dim in order), x.itemsize)
    return not x.size or all(x.shape[d] == 1 or strides[d] == s for d, s in zip(order, dense))


def _check_may_copy(copy: bool | None) -> None:
    if copy is not None and not copy:
        raise ValueError(
            "copy=False was given, but this array cannot be made without a copy.\n"
            "Pass copy=None, or wrap each rank's own block with ms.from_local."
        )
