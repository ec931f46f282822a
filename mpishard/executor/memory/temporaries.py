"""Keeps NumPy's hidden temporaries small: they take time, and memory beyond a step's scratch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, TypeVar

import numpy as np

from mpishard.executor.memory.buffers import Array, Pairs
from mpishard.layout.box import Shape

T = TypeVar("T")

NEGLIGIBLE_BYTES = 64 << 10
_BUFFERED_ELEMENTS = 1024
_LONG_ROWS = range(192, 8192)  # Up to the size of NumPy's own buffer.
_LEAST_ELEMENTS = 1 << 15  # That pay for the change of its size.


def in_small_pieces(pairs: Pairs) -> Pairs:
    """Between interleaved views of one block, NumPy first copies the whole source aside."""
    return [piece for source, target in pairs for piece in _pieces(source, target)]


@contextmanager
def small_ufunc_buffers(**errors: Any) -> Iterator[None]:
    """As `numpy.errstate`. A ufunc passes each strided or byte-swapped operand through a buffer."""
    with np.errstate(**errors):  # It restores the size too.
        np.setbufsize(_BUFFERED_ELEMENTS)
        yield


def row_by_row(call: Callable[..., T], shape: Shape) -> Callable[..., T]:
    """`call`, for ufuncs on arrays of this shape, so that NumPy takes their rows where they lie.

    Where several rows of a slice fit its buffer, it would copy them there. Only short ones gain.
    """
    if len(shape) < 2 or prod(shape) < _LEAST_ELEMENTS or shape[-1] not in _LONG_ROWS:
        return call

    @np.errstate()  # It restores the size.
    def unbuffered(*arguments: Any) -> T:
        np.setbufsize(shape[-1] // 16 * 16)
        return call(*arguments)

    return unbuffered


def _pieces(source: Array, target: Array) -> Iterator[tuple[Array, Array]]:
    """One of the two may have length 1 where the other is longer."""
    larger = source if source.size > target.size else target
    small = larger.nbytes <= NEGLIGIBLE_BYTES or larger.size == 1
    if small or not np.may_share_memory(source, target):
        yield source, target
        return
    dim = next(dim for dim, length in enumerate(larger.shape) if length > 1)
    middle = larger.shape[dim] // 2
    for half in slice(middle), slice(middle, None):
        index = (*[slice(None)] * dim, half)
        yield from _pieces(*(a[index] if a.shape[dim] > 1 else a for a in (source, target)))
