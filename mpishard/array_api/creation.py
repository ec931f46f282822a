"""Makes arrays, and moves them to another dtype or device."""

from math import ceil
from typing import Any

import numpy as np

import mpishard.api as ms
from mpishard.array_api.devices import Device, chosen
from mpishard.array_api.wrapper import Array, adapted, call
from mpishard.arrays.core.calling import arraylike, holds_sharded
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape

__all__ = [
    "arange",
    "asarray",
    "astype",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    """A sharded array is wrapped. Anything else must be equal on all ranks, and is copied."""
    if not holds_sharded(obj):
        plain = arraylike(obj) if hasattr(obj, "shape") else np.asarray(obj, dtype)
        return Array(ms.asarray(plain, dtype, copy=copy, sharding=_lying(device, plain.shape)))
    if isinstance(obj, list | tuple):
        return asarray(ms.asarray(obj, dtype, copy=copy), device=device)
    given = obj if isinstance(obj, Array) else Array(obj)
    x = given._unwrapped()
    target = chosen(device, x.mesh)
    sharding = None if target == Device(x.mesh) else target.sharding(x.shape)
    found = ms.asarray(x, dtype, copy=copy, sharding=sharding)
    return given if found is x else Array(found)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """As `asarray`, for any library's array that has `__dlpack__`."""
    if not holds_sharded(x):
        x.__dlpack__  # noqa: B018  # The standard asks for this AttributeError.
        if copy is False:
            raise BufferError(
                "copy=False was given, but another library's array is copied to the ranks.\n"
                "Pass copy=None, or wrap each rank's own block with ms.from_local."
            )
        x = arraylike(x)
    return asarray(x, device=device, copy=copy)


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """A copy with this dtype. With `copy=False`, the array itself if it has that already."""
    return asarray(x, dtype=dtype, device=device, copy=copy or None)


def empty(shape: ShapeLike, *, dtype: Any = None, device: Any = None) -> Array:
    """An array whose elements are not set."""
    return Array(ms.empty(shape, dtype, sharding=_lying(device, shape)))


def zeros(shape: ShapeLike, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros."""
    return Array(ms.zeros(shape, dtype, sharding=_lying(device, shape)))


def ones(shape: ShapeLike, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones."""
    return Array(ms.ones(shape, dtype, sharding=_lying(device, shape)))


@adapted
def full(shape: ShapeLike, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array of `fill_value`."""
    return ms.full(shape, fill_value, dtype, sharding=_lying(device, shape))


def empty_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array that lies as `x` does, whose elements are not set."""
    return _alike(ms.empty_like, x, dtype, device)


def zeros_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros that lies as `x` does."""
    return _alike(ms.zeros_like, x, dtype, device)


def ones_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones that lies as `x` does."""
    return _alike(ms.ones_like, x, dtype, device)


def full_like(x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of `fill_value` that lies as `x` does."""
    return _alike(ms.full_like, x, dtype, device, fill_value)


@adapted
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Any:
    """The numbers from `start` to below `stop`, or from 0 to below `start`."""
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    count = max(ceil((float(stop) - float(start)) / float(step)), 0)
    return ms.arange(start, stop, step, dtype, sharding=_lying(device, count))


@adapted
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Any:
    """`num` evenly spaced numbers."""
    return ms.linspace(start, stop, num, endpoint, dtype=dtype, sharding=_lying(device, num))


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Array:
    """A matrix with ones on its `k`th diagonal."""
    shape = n_rows, n_rows if n_cols is None else n_cols
    return Array(ms.eye(*shape, k, dtype, sharding=_lying(device, shape)))


@adapted
def meshgrid(*arrays: Any, indexing: str = "xy") -> Any:
    """Each of the vectors, repeated along the dimensions of the others."""
    if not arrays:
        return ()
    lines = np.meshgrid(*arrays, indexing=indexing, sparse=True)  # type: ignore[call-overload]
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    sharding = _lying(getattr(lines[0], "mesh", None), shape)
    return tuple(ms.full(shape, line, sharding=sharding) for line in lines)


def _lying(device: Any, shape: ShapeLike) -> Sharding:
    return chosen(device).sharding(checked_shape(shape))


def _alike(make: Any, x: Array, dtype: Any, device: Any, *values: Any) -> Array:
    model = asarray(x)
    target = chosen(device, model._array.mesh)
    sharding = None if target == model.device else target.sharding(model.shape)
    made: Array = call(make, (model, *values), {"dtype": dtype, "sharding": sharding})
    return made


def _number(value: Any) -> Any:
    return value[()] if isinstance(value, ms.ShardedArray) else value
