"""Applies a function of single elements, and writes into arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpishard.arrays.core.aliases import is_c_order, memory_order
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import (
    apply,
    arraylike,
    holds_sharded,
    operand,
    scalar_if_0d,
    sharded,
)
from mpishard.arrays.core.views import inverse, transposed, with_ndim
from mpishard.ops.core import WEAK_TYPES, RunTimeNumber, bind
from mpishard.ops.core.stack import require_values
from mpishard.ops.loops import scalar
from mpishard.ops.loops.elementwise import elementwise_p, update_p

_NUMBERS = WEAK_TYPES | {np.dtype(code).type for code in "?bBhHiIlLefdFD"}
_UNSAFE = (("casting", "unsafe"),)


def elementwise(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """`function(*operands, **options)` on each rank's elements. An operand must be sharded.

    The function is a ufunc, or one at the top of a module that works on NumPy and CuPy arrays alike.
    As in NumPy, the result of transposed operands is transposed in memory too.
    """
    order = _shared_order(operands)
    if order is None:
        return apply(elementwise_p, *operands, function=function, options=tuple(options.items()))
    found = elementwise(function, *(_permuted(each, order) for each in operands), **options)
    if isinstance(found, tuple):
        return tuple(transposed(each, inverse(order)) for each in found)
    return transposed(found, inverse(order))


def update(
    out: Any, function: Callable[..., Any], /, *operands: Any, where: Any = True, **options: Any
) -> None:
    """`function(*operands, out=out, where=where, **options)`. A plain `out` counts as replicated."""
    if not isinstance(out, ShardedArray):
        with writing_to(out, *operands, where) as target:
            update(target, function, *operands, where=where, **options)
        return
    masked = where is not True
    _update(out, function, (*operands, where) if masked else operands, (*options.items(),), masked)


def _update(
    out: ShardedArray, function: Any, operands: Sequence[Any], options: Any, masked: bool
) -> None:
    values = [*map(operand, operands)]
    bind(update_p, out._writable(), *values, function=function, options=options, masked=masked)
    out._record_write()


@contextmanager
def writing_to(a: Any, *others: Any) -> Iterator[ShardedArray]:
    """The array; or a plain one as replicated among the ranks of the others, and then updated."""
    if isinstance(a, ShardedArray):
        a._writable()
        yield a
        return
    if not (isinstance(a, np.ndarray) or hasattr(a, "__cuda_array_interface__")):
        raise TypeError(
            f"out=, or what is written, must be an array, but is of type {type(a).__name__}."
        )
    require_values(
        "a plain array cannot be written with the elements of a sharded one",
        "Write total = total + x for total += x, or make the array with ms.zeros or ms.asarray.",
    )
    target = sharded(a, *others)
    yield target
    if isinstance(a, np.ndarray) and not np.may_share_memory(a, found := target._base.replica()):
        a[...] = found


def assign(out: Any, value: Any, where: Any = True) -> None:
    """`out[...] = value`, which casts as that does, and drops leading dimensions of length 1."""
    if type(value) in _NUMBERS:
        value = converted(value, out.dtype)
    elif isinstance(value, RunTimeNumber):
        value = value.stored_as(out.dtype)
    elif not isinstance(value, ShardedArray):
        is_array = not isinstance(value, list | tuple) and getattr(value, "shape", None)
        value = arraylike(value) if is_array else converted(value, out.dtype)
    while value.ndim > out.ndim and value.shape[0] == 1:
        value = value[0, ...]
    if where is True and isinstance(out, ShardedArray):
        _update(out, np.copyto, (value,), _UNSAFE, False)
    else:
        update(out, np.copyto, value, where=where, casting="unsafe")


def cast(x: ShardedArray, dtype: Any) -> ShardedArray:
    """The array itself if it has this dtype; else a copy that has."""
    return x if x.dtype == dtype else elementwise(scalar.cast, x, dtype=np.dtype(dtype))


def converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """A number or a list as it would be stored. Sharded arrays in a list stay sharded."""
    shape: tuple[int, ...] = ()
    if type(value) not in _NUMBERS:
        if isinstance(value, RunTimeNumber):
            return value.as_array(dtype)
        if hasattr(value, "__cuda_array_interface__") or holds_sharded(value):
            return arraylike(value)
        if isinstance(value, list | tuple):
            return np.array(value, dtype)
        shape = np.shape(value)
    element = np.empty(shape, dtype)
    element[...] = value
    return element


def delivered(result: Any, out: Any, casting: str = "same_kind") -> Any:
    """How a function with `out=` returns: that array, filled; else the result, or its scalar."""
    if out is None:
        return scalar_if_0d(result)
    if np.shape(out) != np.shape(result):
        raise ValueError(f"out= has shape {np.shape(out)}, but the result has {np.shape(result)}.")
    update(out, np.copyto, result, casting=casting)
    return out


def in_memory_order(result: Any, order: str | None) -> Any:
    """A new result in the order in memory that `order=` asks for. "K" is the one that it has."""
    if order in ("K", None) or not isinstance(result, ShardedArray):
        return result
    return result.astype(result.dtype, order, copy=False)


def _shared_order(operands: Sequence[Any]) -> tuple[int, ...] | None:
    """The order in memory of the sharded operands, if they agree on one other than C's."""
    for each in operands:
        alias = each._alias if type(each) is ShardedArray else None
        if alias and not is_c_order(alias.strides):
            break
    else:
        return None
    arrays = [each for each in operands if isinstance(each, ShardedArray)]
    ndim = max(len(getattr(each, "shape", ())) for each in operands)
    orders = {
        memory_order(each.shape, each._aliased().strides) for each in arrays if each.ndim == ndim
    }
    if len(orders) != 1 or orders == {tuple(range(ndim))}:
        return None
    return None if any(isinstance(each, list | tuple) for each in operands) else orders.pop()


def _permuted(value: Any, order: tuple[int, ...]) -> Any:
    if isinstance(value, ShardedArray):
        return transposed(with_ndim(value, len(order)), order)
    if not getattr(value, "shape", ()):
        return value
    return with_ndim(arraylike(value), len(order)).transpose(order)
