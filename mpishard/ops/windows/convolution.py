"""Convolutions: NumPy's of two vectors, and XLA's of batches of images with features."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of, relative, shape_of, size_of, stretch
from mpishard.ops.core import Spec, sample
from mpishard.ops.core.primitive import record
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Derived, Dims, Offsets, Rule, Window
from mpishard.ops.windows.sliding import Sliding, spread

_CACHED_BYTES = 1 << 20
"""Windows are unrolled into a matrix of about this size at a time, which stays in the cache."""
_LEAST_PATCHES = 64
"""With fewer columns, a matrix product is bound by reading the weights."""
_MOST_BYTES = 4 << 20
_DEVICE_BYTES = 128 << 20
"""The same on a GPU, where it must take much longer to fill than a kernel takes to start."""


def _convolve_rule(a: Spec, v: Spec, *, start: int, stop: int) -> Rule:
    (size,) = v.shape
    dtype = np.convolve(sample(a), sample(v)).dtype
    window = Window("i", size, low=size - 1 - start)
    return Rule([[window], [None]], ["i"], [dtype], sizes={"i": stop - start})


@blockwise("convolve", _convolve_rule, writes=(), aliases=())
def convolve_p(context: KernelContext, a: Array, v: Array, *, start: int, stop: int) -> Any:
    """`numpy.convolve(a, v)[start:stop]`."""
    count = len(context.elements["i"])
    first = start + context.elements["i"].start - context.boxes[0][0].start
    if context.xp is not np:
        return _convolved_on_device(context, a, v, first)
    if len(a) == count + len(v) - 1:
        return np.convolve(a, v, "valid")
    # Padding with zeros instead would turn an infinite weight into NaN.
    return np.convolve(a, v, "full")[first : first + count]


def _convolved_on_device(context: KernelContext, a: Array, v: Array, first: int) -> Array:
    """By sums of products. CuPy goes by FFT, which spreads a NaN or a large element over the block."""
    xp, out, ends = context.xp, context.empty(), len(v) - 1
    exact = np.dtype(np.float32) if out.dtype == np.float16 else out.dtype
    padded, present = xp.zeros(len(a) + 2 * ends, exact), xp.zeros(len(a) + 2 * ends, bool)
    padded[ends : ends + len(a)], present[ends : ends + len(a)] = a, True
    weights, step = v[::-1, None].astype(exact), _DEVICE_BYTES // (len(v) * exact.itemsize) + 1
    for at in range(0, len(out), step):
        part = out[at : at + step]
        taps, counted = (
            xp.lib.stride_tricks.as_strided(x[first + at :], (len(v), len(part)), x.strides * 2)
            for x in (padded, present)
        )
        part[...] = xp.where(counted, taps * weights, exact.type(0)).sum(0, exact)
    return out


@record
class Convolution(NamedTuple):
    """Each order names an array's dimensions: batch or output feature, feature, then space."""

    lhs_order: tuple[int, ...]
    rhs_order: tuple[int, ...]
    out_order: tuple[int, ...]
    slidings: tuple[Sliding, ...]
    feature_groups: int
    batch_groups: int


def _general_rule(lhs: Spec, rhs: Spec, *, how: Convolution, dtype: np.dtype[Any]) -> Rule:
    """The labels are n (batch), c and o (features in and out), g (group), and 0, 1, ... in space."""
    batch, features, *lengths = (lhs.shape[dim] for dim in how.lhs_order)
    sizes: dict[Any, int] = dict(enumerate(map(Sliding.count, how.slidings, lengths)))
    space = list(sizes)
    image: list[Any] = ["n", "c", *map(Sliding.window, how.slidings, space)]
    weights: list[Any] = ["o", "c", *[None] * len(space)]
    result: list[Any] = ["n", "o", *space]
    whole = ""
    if (groups := how.feature_groups * how.batch_groups) > 1:
        outputs = rhs.shape[how.rhs_order[0]] // groups
        sizes["g"], weights[0] = groups, Window("g", outputs, max(outputs, 1))
        result[1] = Derived("g", partial(_scaled, outputs))
        if how.feature_groups > 1:
            image[1], weights[1] = Window("g", features // groups, max(features // groups, 1)), None
        else:
            image[0] = Window("g", batch // groups, max(batch // groups, 1))
            sizes["n"], whole = batch // groups, "n"
    operands = [_placed(image, how.lhs_order), _placed(weights, how.rhs_order)]
    return Rule(operands, [_placed(result, how.out_order)], [dtype], "sum", tuple(whole), sizes)


@blockwise("conv_general_dilated", _general_rule, writes=(), aliases=())
def conv_general_dilated_p(
    context: KernelContext, lhs: Array, rhs: Array, *, how: Convolution, dtype: np.dtype[Any]
) -> Array:
    result = context.empty()
    if not (lhs.size and rhs.size):
        result[...] = 0
        return result
    groups = len(context.elements.get("g", range(1)))
    exact = np.result_type(lhs.dtype, rhs.dtype, dtype)
    exact = np.promote_types(exact, np.float32) if exact.kind == "f" else exact  # BLAS has no half.
    weights = context.xp.ascontiguousarray(rhs.transpose(how.rhs_order), exact)
    weights = weights.reshape(groups, len(weights) // groups, -1)
    # From here on, both are (group, feature, batch, *space).
    images = _grouped(lhs.transpose(how.lhs_order), groups, by_batch=how.batch_groups > 1)
    out = _grouped(result.transpose(how.out_order), groups, by_batch=False)
    held = tuple(context.boxes[0][dim] for dim in how.lhs_order[2:])
    windows = (range(out.shape[2]), *(context.elements[dim] for dim in range(len(held))))

    room = _CACHED_BYTES if context.xp is np else _DEVICE_BYTES
    count = _windows_at_once(room, groups * weights.shape[2] * exact.itemsize, shape_of(windows))
    for start in range(0, size_of(windows), count):
        for tile in stretch(windows, start, min(start + count, size_of(windows))):
            some = images[:, :, tile[0].start : tile[0].stop]
            patches = _patches(context.xp, some, how.slidings, tile[1:], held, exact)
            target = out[(slice(None), slice(None), *index_of(relative(tile, windows)))]
            target[...] = context.xp.matmul(weights, patches).reshape(target.shape)
    return result


def _patches(
    xp: Any, images: Array, slidings: Sequence[Sliding], windows: Box, held: Box, dtype: Any
) -> Any:
    """For each group, a matrix with a row for each feature and tap, and a column for each window."""
    positions = tuple(map(Sliding.covered, slidings, windows))
    padded = xp.zeros((*images.shape[:3], *shape_of(positions)), dtype)
    spread(padded, images, slidings, positions, held)
    steps = list(zip(slidings, padded.strides[3:]))
    unrolled = xp.lib.stride_tricks.as_strided(
        padded,
        (*padded.shape[:2], *(each.size for each in slidings), padded.shape[2], *shape_of(windows)),
        (
            *padded.strides[:2],
            *(each.dilation * step for each, step in steps),
            padded.strides[2],
            *(each.stride * step for each, step in steps),
        ),
    )
    return xp.ascontiguousarray(unrolled).reshape(
        len(padded), -1, images.shape[2] * size_of(windows)
    )


def _grouped(x: Array, groups: int, by_batch: bool) -> Array:
    """A view of (batch, feature, *space) as (group, feature, batch, *space)."""
    batch, features, *space = x.shape
    rest = range(3, x.ndim + 1)
    if by_batch:
        return x.reshape(groups, batch // groups, features, *space).transpose(0, 2, 1, *rest)
    return x.reshape(batch, groups, features // groups, *space).transpose(1, 2, 0, *rest)


def _windows_at_once(room: int, patch_bytes: int, shape: tuple[int, ...]) -> int:
    """In whole rows or images where those fit, so that the tiles are few."""
    count = max(room // patch_bytes, min(_LEAST_PATCHES, _MOST_BYTES // patch_bytes), 1)
    row = next(n for dim in range(len(shape) + 1) if (n := prod(shape[dim:])) <= count)
    return count - count % row


def _placed(dims: Sequence[Any], order: tuple[int, ...]) -> Dims:
    return [dims[order.index(dim)] for dim in range(len(order))]


def _scaled(factor: int, offsets: Offsets) -> Offsets:
    return tuple(factor * offset for offset in offsets)
