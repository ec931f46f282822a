"""Repeats single elements, or the whole array."""

import operator
from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import flat_unless_axis
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, lifted, splits_in
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign, converted
from mpishard.arrays.core.views import sliced, with_ndim
from mpishard.arrays.numpy.broadcasting import broadcast_to
from mpishard.arrays.rearranging import allocated, as_sizes, reshaped_copy, resplit, unviewed
from mpishard.layout.growing import evened, leaves_idle, outgrows, spread
from mpishard.layout.splits import Split, is_replicated
from mpishard.ops.shape.reshape import repeat_p


@implements(np.repeat)
def repeat(a: ShardedArray, repeats: Any, axis: int | None = None) -> ShardedArray:
    is_array = getattr(repeats, "shape", ())
    counts = arraylike(repeats) if is_array else converted(repeats, np.dtype(np.intp))
    if not np.can_cast(counts.dtype, np.intp):
        raise TypeError(f"repeats must fit dtype {np.dtype(np.intp)}, but have {counts.dtype}.")
    a, dim = flat_unless_axis(a, axis)
    if counts.shape not in ((), (1,), (a.shape[dim],)):
        raise ValueError(f"repeats of shape {counts.shape} do not fit {a.shape[dim]} elements.")
    if counts.size != 1:
        return _each_by_its_count(a, counts, dim)
    inner = [int(counts.item()) if each == dim else 1 for each in range(a.ndim)]
    return _copies(a, [1] * a.ndim, inner)


@implements(np.tile)
def tile(A: Any, reps: Any) -> ShardedArray:
    outer = list(map(operator.index, reps if np.iterable(reps) else [reps]))
    x = with_ndim(lifted(A, reps)[0], len(outer))
    return _copies(x, [1] * (x.ndim - len(outer)) + outer, [1] * x.ndim)


@implements(np.resize)
def resize(a: ShardedArray, new_shape: Any) -> Any:
    shape = np.broadcast_to(False, new_shape).shape
    flat, size = a.reshape(-1), prod(shape)
    if not (flat.size and size):
        return np.zeros_like(a, shape=shape)
    elements = (flat if size <= flat.size else tile(flat, -(-size // flat.size)))[:size]
    result = allocated(
        elements.mesh, [evened(elements.mesh, *splits_in(elements))], np.result_type(a.dtype)
    )
    assign(result, elements)
    return unviewed(result.reshape(shape))


def _copies(x: ShardedArray, outer: list[int], inner: list[int]) -> ShardedArray:
    """Each dimension `outer` times over, with each of its elements `inner` times."""
    if (least := min(outer + inner, default=0)) < 0:
        raise ValueError(f"an array cannot be repeated {least} times.")
    index: list[range | None] = []
    wide = []
    for before, length, after in zip(outer, x.shape, inner):
        index += [range(1)] if length == 1 else [None, range(length), None]
        wide += [before * after] if length == 1 else [before, length, after]
    shape = tuple(map(prod, zip(outer, x.shape, inner)))
    copies = broadcast_to(sliced(x, tuple(index)), wide)
    if outgrows(shape, x._value.spec) and leaves_idle(copies.mesh, splits_in(copies)):
        copies = resplit(copies, copies.mesh, spread(copies.mesh, copies.shape))
    return reshaped_copy(copies, shape)


def _each_by_its_count(x: ShardedArray, counts: Any, dim: int) -> ShardedArray:
    """An element's copies stay on its rank."""
    if np.any(counts < 0):
        raise ValueError("an element cannot be repeated a negative number of times.")
    splits = splits_in(x)
    if isinstance(counts, ShardedArray) and is_replicated(x._value.spec):
        (splits[dim],) = splits_in(counts)
        x = resplit(x, counts.mesh, splits)
    axes, cuts, _ = splits[dim]
    aligned = allocated(x.mesh, [splits[dim]], np.dtype(np.intp))
    assign(aligned, counts)
    ends = as_sizes(np.cumsum(counts, dtype=np.intp)[[cut - 1 for cut in cuts if cut]])
    splits[dim] = Split(axes, (*[0] * cuts.count(0), *map(int, ends)))
    result: ShardedArray = apply(repeat_p, x, aligned, axis=dim, splits=tuple(splits))
    return result
