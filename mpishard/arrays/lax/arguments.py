"""Checks the arguments that several operations share."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.elementwise import converted
from mpishard.layout.box import Shape
from mpishard.ops.windows.sliding import Sliding

Padding: TypeAlias = str | Sequence[tuple[int, int]]


def integers(name: str, given: Sequence[int] | None, count: int, least: int = 1) -> tuple[int, ...]:
    """One for each of `count` dimensions. None stands for ones."""
    found = (1,) * count if given is None else tuple(map(operator.index, given))
    if len(found) != count or any(each < least for each in found):
        raise ValueError(f"{name} must be {count} integers of at least {least}, but is {given}.")
    return found


def rows(name: str, given: Sequence[Sequence[int]], count: int, *columns: str) -> list[Shape]:
    """A tuple of integers for each of `count` dimensions."""
    if len(given) != count or any(np.shape(row) != (len(columns),) for row in given):
        raise ValueError(
            f"{name} must give ({', '.join(columns)}) for each of {count} dimensions, but is {given}."
        )
    return [tuple(map(operator.index, row)) for row in given]


def padded(slidings: Sequence[Sliding], shape: Shape, padding: Padding) -> tuple[Sliding, ...]:
    """The slidings with this padding, for an operand of this shape."""
    if isinstance(padding, str):
        pairs = [_named_padding(padding, *each) for each in zip(slidings, shape)]
    else:
        pairs = rows("padding", padding, len(shape), "low", "high")
    return tuple(each._replace(low=low, high=high) for each, (low, high) in zip(slidings, pairs))


def scalar(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    """A single value of this dtype, as an operand."""
    element = value.astype(dtype) if isinstance(value, ShardedArray) else converted(value, dtype)
    if element.shape:
        raise ValueError(f"{name} must be a single value, but has shape {element.shape}.")
    return element


def binary_ufunc(name: str, function: Any, dtype: np.dtype[Any], keeps_dtype: bool) -> np.ufunc:
    if not (isinstance(function, np.ufunc) and (function.nin, function.nout) == (2, 1)):
        raise TypeError(
            f"{name} must be a ufunc of two arguments, such as numpy.maximum, but is {function!r}.\n"
            "For any other function, use ms.shard_map with a halo."
        )
    nothing = np.empty(0, dtype)
    function(nothing, nothing, out=nothing if keeps_dtype else None)  # Raises on every rank alike.
    return function


def _named_padding(name: str, sliding: Sliding, length: int) -> Shape:
    windows = -(-length // sliding.stride)
    total = max((windows - 1) * sliding.stride + sliding.extent - length, 0)
    less, more = total // 2, total - total // 2
    known = {"VALID": (0, 0), "SAME": (less, more), "SAME_LOWER": (more, less)}
    if name.upper() not in known:
        raise ValueError(
            f"padding must be 'VALID', 'SAME', 'SAME_LOWER' or (low, high) pairs, but is {name!r}."
        )
    return known[name.upper()]
