"""XLA's general convolution."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted
from mpishard.arrays.lax.arguments import Padding, integers, padded
from mpishard.layout.box import Shape
from mpishard.ops.windows.convolution import Convolution, conv_general_dilated_p
from mpishard.ops.windows.sliding import Sliding


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Sequence[Any] | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> ShardedArray:
    """Slide the filters `rhs` over the images `lhs`, as `jax.lax.conv_general_dilated` does.

    `dimension_numbers` names the dimensions of `lhs`, `rhs` and the result, as in
    `("NHWC", "HWIO", "NHWC")`; None stands for `("NCHW", "OIHW", "NCHW")`, with any number of
    spatial dimensions. Strides, dilations and (low, high) pairs of `padding` are in the order of the
    spatial dimensions in `rhs`. Every `precision` is met: nothing is computed in fewer bits than the
    operands have.

    A split batch moves nothing but the filters, and split space adds halos. Split input features
    end in a sum over the ranks, unless they are split between groups.
    """
    x, w = lifted(lhs, rhs)
    if x.ndim != w.ndim or x.ndim < 2:
        raise ValueError(
            "lhs and rhs must have equally many dimensions, and at least 2, but have shapes "
            f"{x.shape} and {w.shape}."
        )
    orders = _orders(dimension_numbers, x.ndim)
    images, filters = (tuple(a.shape[dim] for dim in order) for a, order in zip((x, w), orders))
    groups = operator.index(feature_group_count), operator.index(batch_group_count)
    _check_groups(images, filters, *groups)
    unpadded = [
        Sliding(size, stride, spacing=spacing, dilation=dilation)
        for size, stride, spacing, dilation in zip(
            integers("the spatial shape of rhs", filters[2:], x.ndim - 2),
            integers("window_strides", window_strides, x.ndim - 2),
            integers("lhs_dilation", lhs_dilation, x.ndim - 2),
            integers("rhs_dilation", rhs_dilation, x.ndim - 2),
        )
    ]
    if isinstance(padding, str) and any(each.spacing > 1 for each in unpadded):
        raise ValueError(
            f"padding={padding!r} has no agreed meaning together with lhs_dilation.\n"
            "Give a (low, high) pair for each spatial dimension."
        )
    how = Convolution(*orders, padded(unpadded, images[2:], padding), *groups)
    dtype = _result_dtype(x.dtype, w.dtype, preferred_element_type)
    result: ShardedArray = apply(conv_general_dilated_p, x, w, how=how, dtype=dtype)
    return result


def _orders(numbers: Sequence[Any] | None, ndim: int) -> tuple[Shape, Shape, Shape]:
    """Three strings, or three permutations as in JAX's `ConvDimensionNumbers`."""
    orders = [range(ndim)] * 3 if numbers is None else list(numbers)
    if len(orders) == 3 and all(isinstance(each, str) for each in orders):
        names: list[Any] = orders
        space = [letter for letter in names[1] if letter not in "OI"]
        orders = [
            [text.find(letter) for letter in (*first, *space)] if len(text) == ndim else []
            for text, first in zip(names, ("NC", "OI", "NC"))
        ]
    if len(orders) != 3 or any(sorted(order) != list(range(ndim)) for order in orders):
        raise ValueError(
            f"dimension_numbers must name each of the {ndim} dimensions of lhs, rhs and the result "
            f"once, as ('NHWC', 'HWIO', 'NHWC') does for 4, but is {numbers}."
        )
    lhs, rhs, out = (tuple(map(operator.index, order)) for order in orders)
    return lhs, rhs, out


def _check_groups(images: Shape, filters: Shape, feature_groups: int, batch_groups: int) -> None:
    (batch, features), (outputs, inputs) = images[:2], filters[:2]
    if min(feature_groups, batch_groups) != 1:
        raise ValueError(
            "of feature_group_count and batch_group_count, one must be 1 and the other at least 1, "
            f"but they are {feature_groups} and {batch_groups}."
        )
    if features != inputs * feature_groups:
        raise ValueError(
            f"rhs takes {inputs} input features in each of {feature_groups} groups, but lhs has "
            f"{features} features."
        )
    if outputs % (groups := feature_groups * batch_groups):
        raise ValueError(f"the {outputs} output features of rhs do not make {groups} equal groups.")
    if batch % batch_groups:
        raise ValueError(f"the batch of {batch} in lhs does not make {batch_groups} equal groups.")


def _result_dtype(
    lhs: np.dtype[Any], rhs: np.dtype[Any], preferred: DTypeLike | None
) -> np.dtype[Any]:
    common = np.result_type(lhs, rhs)
    dtype = common if preferred is None else np.dtype(preferred)
    if not {common.kind, dtype.kind} <= set("biufc") or not np.can_cast(common, dtype, "same_kind"):
        raise TypeError(f"a convolution of {lhs} with {rhs} cannot give a result of dtype {dtype}.")
    return dtype
