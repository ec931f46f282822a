"""Padding, and slices that start at run-time values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, lifted
from mpishard.arrays.lax.arguments import integers, rows, scalar
from mpishard.layout.box import Shape
from mpishard.ops.core import RunTimeNumber
from mpishard.ops.indexing.dynamic_slices import dynamic_slice_p, dynamic_update_slice_p
from mpishard.ops.windows.sliding import Sliding
from mpishard.ops.windows.windows import dilate_and_pad_p


def pad(
    operand: Any, padding_value: Any, padding_config: Sequence[tuple[int, int, int]]
) -> ShardedArray:
    """Put `padding_value` around and between the elements, which stay on their ranks.

    `padding_config` gives (low, high, interior) for each dimension. The interior padding is put in
    first; a negative low or high then takes elements away.
    """
    x = lifted(operand, padding_value)[0]
    config = rows("padding_config", padding_config, x.ndim, "low", "high", "interior")
    slidings = tuple(Sliding(low=low, high=high, spacing=gap + 1) for low, high, gap in config)
    if any(each.spacing < 1 or each.padded(n) < 0 for each, n in zip(slidings, x.shape)):
        raise ValueError(
            "padding_config must have no negative interior, and take away no more than there is, "
            f"but is {padding_config} for shape {x.shape}."
        )
    value = scalar("padding_value", padding_value, x.dtype)
    result: ShardedArray = apply(dilate_and_pad_p, x, value, slidings=slidings)
    return result


def dynamic_slice(
    operand: Any,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool = True,
) -> ShardedArray:
    """A copy of the part of shape `slice_sizes` that begins at `start_indices`.

    As in JAX, a negative start counts from the end, unless `allow_negative_indices` is false. Each
    start is then clamped, so that the slice lies within the operand. Wherever it begins, the result
    is split evenly over the operand's mesh axes.
    """
    x = lifted(operand)[0]
    shape = _fitting("slice_sizes", integers("slice_sizes", slice_sizes, x.ndim, least=0), x)
    starts = _starts(start_indices, x.ndim)
    result: ShardedArray = apply(
        dynamic_slice_p, x, *starts, shape=shape, from_end=bool(allow_negative_indices)
    )
    return result


def dynamic_update_slice(
    operand: Any, update: Any, start_indices: Any, *, allow_negative_indices: bool = True
) -> ShardedArray:
    """A copy of `operand`, with its sharding, in which `update` is written at `start_indices`.

    The starts are read and clamped as in `dynamic_slice`.
    """
    x, new = lifted(operand, update)
    _fitting("the shape of update", new.shape, x)
    if not np.can_cast(new.dtype, x.dtype, "same_kind"):
        raise TypeError(
            f"an update of dtype {new.dtype} cannot be written into {x.dtype}.\n"
            "Convert one of the two with astype."
        )
    starts = _starts(start_indices, x.ndim)
    result: ShardedArray = apply(
        dynamic_update_slice_p, x, new, *starts, from_end=bool(allow_negative_indices)
    )
    return result


def _fitting(name: str, shape: Shape, x: ShardedArray) -> Shape:
    if len(shape) != x.ndim or any(size > length for size, length in zip(shape, x.shape)):
        raise ValueError(f"{name} must fit into the operand's shape {x.shape}, but is {shape}.")
    return shape


def _starts(given: Any, count: int) -> list[Any]:
    starts = [x if isinstance(x, RunTimeNumber) else arraylike(x) for x in given]
    kinds = [x.spec if isinstance(x, RunTimeNumber) else x for x in starts]
    if len(starts) != count or any(each.shape for each in kinds):
        raise ValueError(f"start_indices must be {count} single values, but is {given}.")
    if wrong := [each.dtype for each in kinds if each.dtype.kind not in "iu"]:
        raise TypeError(f"start_indices must be integers, but one has dtype {wrong[0]}.")
    return starts
