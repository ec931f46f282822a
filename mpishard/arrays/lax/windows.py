"""Pooling, and its adjoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted
from mpishard.arrays.lax.arguments import Padding, binary_ufunc, integers, padded, scalar
from mpishard.ops.windows.sliding import Sliding
from mpishard.ops.windows.windows import reduce_window_p, scatter_to_chosen_p, select_in_window_p


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: np.ufunc,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> ShardedArray:
    """Reduce each window with a binary ufunc, such as `numpy.maximum` for max pooling.

    `padding` is "VALID", "SAME", "SAME_LOWER", or a (low, high) pair for each dimension.
    `base_dilation` sets the operand's elements apart, and `window_dilation` the window's.
    `init_value` enters each window once; padding and holes add nothing to it.
    The result has the operand's dtype. Only halos move.
    """
    x = lifted(operand, init_value)[0]
    slidings = _slidings(
        x, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    function = binary_ufunc("computation", computation, x.dtype, keeps_dtype=True)
    initial = scalar("init_value", init_value, x.dtype)
    result: ShardedArray = apply(reduce_window_p, x, initial, function=function, slidings=slidings)
    return result


def select_and_scatter(
    operand: Any,
    select: np.ufunc,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None,
    padding: Padding,
    source: Any,
    init_value: Any,
    scatter: np.ufunc,
) -> ShardedArray:
    """Choose an element in each window of `operand`, and send it that window's value from `source`.

    The elements of a window are visited in row-major order, and the choice stands for as long as
    `select(chosen, next)` is true. Padding is never chosen. The result has the operand's shape and
    the source's dtype. It starts as `init_value`, and `scatter` combines what arrives, in the order
    of the windows. With `numpy.greater_equal` and `numpy.add`, this is the gradient of max pooling.
    """
    x, values, _ = lifted(operand, source, init_value)
    slidings = _slidings(x, window_dimensions, window_strides, padding)
    if values.shape != (counts := tuple(map(Sliding.count, slidings, x.shape))):
        raise ValueError(
            f"source must have a value for each window, so shape {counts}, but has {values.shape}."
        )
    select = binary_ufunc("select", select, x.dtype, keeps_dtype=False)
    scatter = binary_ufunc("scatter", scatter, values.dtype, keeps_dtype=True)
    initial = scalar("init_value", init_value, values.dtype)
    chosen = apply(select_in_window_p, x, function=select, slidings=slidings)
    result: ShardedArray = apply(
        scatter_to_chosen_p, x, chosen, values, initial, function=scatter, slidings=slidings
    )
    return result


def _slidings(
    x: ShardedArray,
    sizes: Sequence[int],
    strides: Sequence[int] | None,
    padding: Padding,
    spacings: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> tuple[Sliding, ...]:
    unpadded = [
        Sliding(size, stride, spacing=spacing, dilation=dilation)
        for size, stride, spacing, dilation in zip(
            integers("window_dimensions", sizes, x.ndim),
            integers("window_strides", strides, x.ndim),
            integers("base_dilation", spacings, x.ndim),
            integers("window_dilation", dilations, x.ndim),
        )
    ]
    return padded(unpadded, x.shape, padding)
