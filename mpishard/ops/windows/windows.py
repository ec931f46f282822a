"""Primitives in which each element of the result reads a window of the operand. Only halos move."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, shape_of, shifted
from mpishard.ops.core import Spec
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Dims, Rule
from mpishard.ops.windows.sliding import Sliding, spread, taps

Slidings: TypeAlias = tuple[Sliding, ...]
"""One for each dimension."""

_IDEMPOTENT = (np.maximum, np.minimum, np.fmax, np.fmin, np.bitwise_and, np.bitwise_or)
_WITH_IDENTITY = (np.add, np.multiply, np.logaddexp, np.bitwise_xor, np.logical_and, np.logical_or)
_NO_TAP = -1


def _windowed(x: Spec, slidings: Slidings, dtype: np.dtype[Any], *others: Dims) -> Rule:
    """The rule of a result with one element for each window."""
    windows = [sliding.window(dim) for dim, sliding in enumerate(slidings)]
    counts: dict[Any, int] = dict(enumerate(map(Sliding.count, slidings, x.shape)))
    return Rule([windows, *others], [list(counts)], [dtype], sizes=counts)


def _filled(context: KernelContext, value: Any) -> Array:
    block = context.empty()
    block[...] = value
    return block


def _view_rule(x: Spec, *, lengths: tuple[int, ...], axes: tuple[int, ...]) -> Rule:
    extents = [1] * len(x.shape)
    for axis, length in zip(axes, lengths):
        extents[axis] += length - 1
    # A window of no elements reads none, however often its axis is named.
    windows = [Sliding(max(extent, 0)).window(dim) for dim, extent in enumerate(extents)]
    shape = (*(n - extent + 1 for n, extent in zip(x.shape, extents)), *lengths)
    return Rule([windows], [range(len(shape))], [x.dtype], sizes=dict(enumerate(shape)))


@blockwise("sliding_window_view", _view_rule, writes=(), aliases=(0,))
def sliding_window_view_p(
    context: KernelContext, x: Array, *, lengths: tuple[int, ...], axes: tuple[int, ...]
) -> Any:
    """A view of the block; or where its windows reach into other blocks, of a copy with that halo."""
    if context.xp is np:
        return np.lib.stride_tricks.sliding_window_view(x, lengths, axes) if axes else x
    # CuPy's own sorts the axes without their lengths, and refuses one that is named twice.
    strides = (*x.strides, *(x.strides[axis] for axis in axes))
    return context.xp.lib.stride_tricks.as_strided(x, context.results[0].shape, strides)


def _pad_rule(x: Spec, value: Spec, *, slidings: Slidings) -> Rule:
    return _windowed(x, slidings, x.dtype, ())


@blockwise("dilate_and_pad", _pad_rule, writes=(), aliases=())
def dilate_and_pad_p(context: KernelContext, x: Array, value: Any, *, slidings: Slidings) -> Array:
    padded = _filled(context, value)
    positions = (
        shifted(elements, -each.low) for elements, each in zip(context.results[0].box, slidings)
    )
    spread(padded, x, slidings, tuple(positions), context.boxes[0])
    return padded


def _reduce_rule(x: Spec, initial: Spec, *, function: np.ufunc, slidings: Slidings) -> Rule:
    return _windowed(x, slidings, x.dtype, ())


@blockwise("reduce_window", _reduce_rule, writes=(), aliases=())
def reduce_window_p(
    context: KernelContext, x: Array, initial: Any, *, function: np.ufunc, slidings: Slidings
) -> Array:
    windows, held = context.results[0].box, context.boxes[0]
    if function in _IDEMPOTENT + _WITH_IDENTITY:
        # One dimension at a time costs the sum of the window's lengths, not their product.
        for dim in [dim for dim, each in enumerate(slidings) if each.size > 1][:-1]:
            partly = _replaced(held, dim, windows[dim])
            folded = context.buffers.empty(shape_of(partly), x.dtype)
            folded[...] = initial if function in _IDEMPOTENT else function.identity
            alone = _replaced([Sliding()] * x.ndim, dim, slidings[dim])
            x, held = _fold(function, folded, x, alone, partly, held), partly
            slidings = _replaced(slidings, dim, Sliding())
    return _fold(function, _filled(context, initial), x, slidings, windows, held)


def _fold(
    function: np.ufunc, total: Array, x: Array, slidings: Slidings, windows: Box, held: Box
) -> Array:
    for _, into, elements in taps(slidings, windows, held):
        function(total[into], x[elements], out=total[into])
    return total


def _replaced(entries: Sequence[Any], dim: int, entry: Any) -> tuple[Any, ...]:
    return (*entries[:dim], entry, *entries[dim + 1 :])


def _select_rule(x: Spec, *, function: np.ufunc, slidings: Slidings) -> Rule:
    tap_count = prod(sliding.size for sliding in slidings)
    return _windowed(x, slidings, np.min_scalar_type(-tap_count))


@blockwise("select_in_window", _select_rule, writes=(), aliases=())
def select_in_window_p(
    context: KernelContext, x: Array, *, function: np.ufunc, slidings: Slidings
) -> Array:
    """The number of each window's chosen tap. A choice stands while `function(it, next)` holds."""
    chosen = _filled(context, _NO_TAP)
    best = context.xp.zeros(chosen.shape, x.dtype)
    for tap, into, elements in taps(slidings, context.results[0].box, context.boxes[0]):
        displaced = context.xp.logical_not(function(best[into], x[elements])) | (
            chosen[into] == _NO_TAP
        )
        context.xp.copyto(best[into], x[elements], where=displaced)
        context.xp.copyto(chosen[into], chosen.dtype.type(tap), where=displaced)
    return chosen


def _scatter_rule(
    x: Spec, chosen: Spec, source: Spec, initial: Spec, *, function: np.ufunc, slidings: Slidings
) -> Rule:
    dims = range(len(slidings))
    readers = list(map(Sliding.readers, slidings, dims))
    return Rule([dims, readers, readers, ()], [dims], [source.dtype])


@blockwise("scatter_to_chosen", _scatter_rule, writes=(), aliases=())
def scatter_to_chosen_p(
    context: KernelContext,
    x: Array,
    chosen: Array,
    source: Array,
    initial: Any,
    *,
    function: np.ufunc,
    slidings: Slidings,
) -> Array:
    """Each element collects from the windows that chose it. `x` gives only the shape and the layout."""
    total = _filled(context, initial)
    # A later tap meets an element in an earlier window, so backwards is the order of the windows.
    for tap, windows, into in reversed(list(taps(slidings, context.boxes[1], context.boxes[0]))):
        combined = context.xp.asarray(function(total[into], source[windows]))
        context.xp.copyto(total[into], combined, where=chosen[windows] == tap)
    return total
