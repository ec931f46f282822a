"""What a fused loop computes, apart from any layout. It is hashable, and holds no data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.loops.scalar import Options


class Input(NamedTuple):
    dtype: np.dtype[Any]
    weak: type | None = None
    """For a Python number, its type."""


class Node(NamedTuple):
    """`function(*operands, **options)` for one element. Inputs are numbered before nodes."""

    function: Callable[..., Any]
    operands: tuple[int, ...]
    dtype: np.dtype[Any]
    options: Options = ()


class Output(NamedTuple):
    """An input or a node, cast to `dtype`; and stored, or combined into the output along `axes`."""

    source: int
    dtype: np.dtype[Any]
    reduction: np.ufunc | None = None
    axes: tuple[int, ...] = ()


class Loop(NamedTuple):
    ndim: int
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]
    predicate: int | None = None
    """An input or a node. Where it is false the outputs stay as they are, so elements may be skipped."""


class Kernel(Protocol):
    def __call__(
        self, shape: tuple[int, ...], inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> None:
        """Runs the loop over a box of this shape, which is not empty.

        An input is a number, or an array with any strides that broadcasts to the shape. A stored
        output has the shape. A reduced one has length 1 along its axes, and already holds a value.
        An output may be the very elements of an input, but overlaps nothing in any other way.
        """
