"""Sorts and partitions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import flat_unless_axis
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted
from mpishard.arrays.core.dispatch import if_in_numpy, implements
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import along
from mpishard.arrays.rearranging import as_sizes
from mpishard.ops.order.sorting import argsort_p, blocks_in_line_p, sort_p


@implements(np.sort)
def sort(
    a: ShardedArray,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    options = _given(kind=kind, order=order, stable=stable, descending=descending)
    np.sort(np.empty((0,) * a.ndim, a.dtype), axis, **options)
    if descending:
        return _mirrored(sort(_mirrored(a), axis, stable=stable))
    stable = bool(stable) or (kind is not None and kind[:1].lower() in ("s", "m", b"s", b"m"))
    a, axis = _lanes(in_any_order(a) if axis is None and not stable else a, axis)
    return apply(sort_p, a, axis=axis, stable=stable, fields=_fields(order))


@implements(np.argsort)
def argsort(
    a: ShardedArray,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    options = _given(kind=kind, order=order, stable=stable, descending=descending)
    np.argsort(np.empty(0, a.dtype), **options)
    a, axis = flat_unless_axis(a, axis)
    if descending:
        a = _mirrored(a)
    return apply(argsort_p, a, axis=axis, fields=_fields(order))


@implements(np.partition)
def partition(
    a: ShardedArray,
    kth: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    descending: Any = None,
) -> Any:
    a, axis = _lanes(in_any_order(a) if axis is None else a, axis)
    kth = _checked_kth(a, kth, axis, kind=kind, order=order, descending=descending)
    if descending:
        return _mirrored(partition(_mirrored(a), kth, axis))
    return apply(sort_p, a, axis=axis, fields=_fields(order), kth=kth)


@implements(np.argpartition)
def argpartition(
    a: ShardedArray,
    kth: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    descending: Any = None,
) -> Any:
    a, axis = flat_unless_axis(a, axis)
    kth = _checked_kth(a, kth, axis, kind=kind, order=order, descending=descending)
    if descending:
        a = _mirrored(a)
    return apply(argsort_p, a, axis=axis, fields=_fields(order), kth=kth)


@implements(np.ndarray.sort)
def sort_in_place(a: ShardedArray, axis: Any = -1, *more: Any, **named: Any) -> None:
    a._writable()
    assign(a, sort(a, normalize_axis_index(axis, a.ndim), *more, **named))


@implements(np.ndarray.partition)
def partition_in_place(a: ShardedArray, kth: Any, axis: Any = -1, *more: Any, **named: Any) -> None:
    a._writable()
    assign(a, partition(a, kth, normalize_axis_index(axis, a.ndim), *more, **named))


@implements(*if_in_numpy("top_k"))
def top_k(
    a: ShardedArray, k: Any, /, *, axis: Any = -1, mode: Any = "largest", sorted: Any = True
) -> tuple[Any, Any]:
    a, axis = _lanes(a, axis)
    if mode not in ("largest", "smallest"):
        raise ValueError(f"mode must be 'largest' or 'smallest', but is {mode!r}.")
    if k < 0 or k > a.shape[axis] > 0:
        raise ValueError(f"k={k} is out of bounds for an axis of length {a.shape[axis]}.")
    order = argsort(a, axis, descending=mode == "largest")[(*[slice(None)] * axis, slice(k))].copy()
    return np.take_along_axis(a, order, axis), order


@implements(np.sort_complex)
def sort_complex(a: ShardedArray) -> Any:
    return sort(a).astype(np.sort_complex(np.empty(0, a.dtype)).dtype, copy=False)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    if isinstance(keys, ShardedArray):
        keys = [along(keys, 0, row) for row in range(len(keys))]
    if not len(keys):
        raise TypeError("lexsort needs at least one key, but was given none.")
    columns: list[Any] = lifted(*keys)
    first, *others = columns
    if any(key.shape != first.shape for key in others):
        raise ValueError(
            f"the keys must have one shape, but have {[key.shape for key in columns]}."
        )
    if not first.ndim:
        return np.lexsort([np.zeros(())], axis)
    axis = normalize_axis_index(axis, first.ndim)
    order = argsort(first, axis)
    for key in others:  # Each stable sort leaves its ties as the keys before it have ordered them.
        ordered: Any = np.take_along_axis(key, order, axis)
        order = np.take_along_axis(order, argsort(ordered, axis), axis)
    return order


def in_any_order(a: ShardedArray) -> ShardedArray:
    """All elements as a vector, each on the rank that has it now."""
    in_rows = not any(a.sharding.axes[1:])  # Then ravel needs no copy.
    line: ShardedArray = _lanes(a, None)[0] if in_rows else apply(blocks_in_line_p, a)
    return line


def _lanes(a: ShardedArray, axis: Any) -> tuple[Any, int]:
    if axis is None:
        return a if a.ndim == 1 else np.ravel(a), 0
    return a, normalize_axis_index(axis, a.ndim)


def _mirrored(a: ShardedArray) -> Any:
    """Keys in the opposite order, with NaN and NaT still last. Mirrored again, they are `a`."""
    if a.dtype.kind in "fc":
        return np.negative(a).astype(a.dtype, copy=False)
    if a.dtype.kind in "mM":  # NaT is the least integer, which is its own negative.
        return np.negative(a.astype(np.int64)).astype(a.dtype)
    if a.dtype.kind in "SU":
        unit, last = ("u1", 0xFF) if a.dtype.kind == "S" else (f"{a.dtype.byteorder}u4", 0x10FFFF)
        return (last - a[..., None].view(unit)).astype(unit, "C").view(a.dtype)[..., 0]
    return np.invert(a).astype(a.dtype, copy=False)


def _given(**options: Any) -> dict[str, Any]:
    """An older NumPy does not know all of them, and a newer one refuses some together."""
    return {name: value for name, value in options.items() if value is not None}


def _fields(order: Any) -> tuple[str, ...]:
    if order is None:
        return ()
    return (order,) if isinstance(order, str) else tuple(order)


def _checked_kth(a: ShardedArray, kth: Any, axis: int, **options: Any) -> tuple[int, ...]:
    positions, length = (
        np.asarray(as_sizes(kth)),
        a.shape[axis],
    )
    np.partition(np.zeros(1, a.dtype), np.zeros_like(positions), **_given(**options))
    for position in (each := positions.astype(np.intp).ravel().tolist()):
        if a.size and not -length <= position < length:
            raise ValueError(f"kth={position} is out of bounds for an axis of length {length}.")
    return tuple(each)
