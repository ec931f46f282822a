"""Copies, casts, and other ways to see the same elements."""

from inspect import isclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.aliases import Alias, c_strides
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import (
    apply,
    arraylike,
    complete,
    python_scalar,
    replicated,
    splits_in,
)
from mpishard.arrays.core.creation import new_spec
from mpishard.arrays.core.dispatch import implements, unsupported
from mpishard.arrays.core.elementwise import assign, update
from mpishard.arrays.core.views import inverse, transposed, view
from mpishard.arrays.creation.alike import order_after
from mpishard.layout.spec import checked_dtype
from mpishard.layout.splits import assembled
from mpishard.ops.core import bind
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.ops.loops.scalar import cast
from mpishard.ops.shape.views import complex_part_p, reinterpret_p
from mpishard.ops.sharding.partition import check_replicable


@implements(np.ndarray.astype)
def astype(
    x: ShardedArray,
    dtype: DTypeLike,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> ShardedArray:
    wanted = checked_dtype(np.empty(0, x.dtype).astype(dtype, casting=casting).dtype)
    axes = tuple(order_after(x, order, x.ndim))
    if not copy and wanted == x.dtype and axes == tuple(order_after(x, "K", x.ndim)):
        return x
    in_order = axes == tuple(range(x.ndim))
    source = x if in_order else transposed(x, axes)
    result: ShardedArray = apply(elementwise_p, source, function=cast, options=(("dtype", wanted),))
    return result if in_order else transposed(result, inverse(axes))


@implements(np.astype)
def astype_function(
    x: ShardedArray, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> ShardedArray:
    if device is not None:
        new_spec((), bool, None, x, device)  # Raises if it is not the mesh's.
    return astype(x, dtype, copy=copy)


@implements(np.copy)
def copy(a: ShardedArray, order: str = "K", subok: bool = False) -> ShardedArray:
    return astype(a, a.dtype, order)


@implements(np.ndarray.copy)
def copy_method(a: ShardedArray, order: str = "C") -> ShardedArray:
    return astype(a, a.dtype, order)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    while np.ndim(src) > np.ndim(dst) and np.shape(src)[0] == 1:
        src = arraylike(src)[0, ...]
    update(dst, np.copyto, src, where=where, casting=casting)


@implements(np.ndarray.fill)
def fill(x: ShardedArray, value: Any) -> None:
    if np.ndim(value) and not x.dtype.names:
        raise ValueError("setting an array element with a sequence.")
    assign(x, value)


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(x: ShardedArray) -> Any:
    return x if x.dtype.kind in "biuf" else np.conjugate(x)


@implements(np.real)
def real(val: ShardedArray) -> ShardedArray:
    if val.dtype.kind != "c":
        return val
    return view(complex_part_p, val, val._aliased().strides, part="real")


@implements(np.imag)
def imag(val: ShardedArray) -> Any:
    if val.dtype.kind == "c":
        return view(complex_part_p, val, val._aliased().strides, part="imag")
    zeros: Any = np.zeros_like(complete(val))
    zeros._alias = zeros._aliased()._replace(writeable=False)
    return zeros


@implements(np.ndarray.view)
def reinterpreted(x: ShardedArray, dtype: Any = None, type: Any = None) -> ShardedArray:
    if type is None and isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        raise unsupported(f"a view as {type!r}")
    x, wanted = complete(x), checked_dtype(x.dtype if dtype is None else dtype)
    if wanted.subdtype or not wanted.itemsize:
        raise unsupported(f"a view with dtype {wanted}")
    memory, strides, writeable = x._aliased()
    if wanted.itemsize == x.itemsize:
        return view(reinterpret_p, x, strides, dtype=wanted)
    if not x.ndim or (x.shape[-1] > 1 and x.size and strides[-1] != x.itemsize):
        raise ValueError("to change to a dtype of another size, the last axis must be contiguous")
    np.empty((0, x.shape[-1]), x.dtype).view(wanted)  # Raises if the sizes do not divide.
    *others, last = splits_in(x)
    elements = max(wanted.itemsize // x.itemsize, 1)
    aligned = last._replace(offsets=tuple(at - at % elements for at in last.offsets))
    if aligned == last and memory.regular:
        return view(reinterpret_p, x, (*strides[:-1], wanted.itemsize), dtype=wanted)
    moved = x.reshard(assembled(x.mesh, [*others, aligned], x.dtype).sharding)
    found = ShardedArray(bind(reinterpret_p, moved._base, dtype=wanted))
    found._alias = Alias(memory.twin(x._value), c_strides(found.shape, wanted.itemsize), writeable)
    return found


@implements(np.ndarray.item)
def item(x: ShardedArray, *index: Any) -> Any:
    if not index and x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    (first, *rest) = index or (0,)
    if rest or isinstance(first, tuple):
        found = x[index if rest else first]
    else:
        found = x[np.unravel_index(range(x.size)[first], x.shape)]
    return found.item() if found.ndim else python_scalar(found)


@implements(np.ndarray.tolist)
def tolist(x: ShardedArray) -> Any:
    """Every rank gets the whole list, so a split array must be small."""
    check_replicable("tolist", x._value.spec)
    return np.asarray(replicated(x)).tolist()
