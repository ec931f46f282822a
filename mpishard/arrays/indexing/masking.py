"""The elements of an array that one mask selects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, is_split, lifted, operand
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.indexing.selection import Points, fitted, stored
from mpishard.arrays.indexing.unsized import Unsized
from mpishard.arrays.reducing import complain
from mpishard.ops.core import bind
from mpishard.ops.core.stack import pick_form
from mpishard.ops.indexing.masks import compress_p, expand_p, mask_offsets_p, nonzero_p

_BYTES_PER_POINT = 128
"""Finding a point's owner takes about as long as moving this many bytes."""


@dataclass(frozen=True)
class Masked:
    """`x[:, ..., :, mask]`, with `axis` slices before the mask."""

    x: ShardedArray
    mask: Any
    axis: int

    def read(self) -> ShardedArray:
        if not isinstance(self.mask, ShardedArray):
            return self._compressed()
        unsized: Callable[[], ShardedArray] = partial(Unsized.of, self.x, self.mask, self.axis)
        return pick_form(self._compressed, unsized)()

    def _compressed(self) -> ShardedArray:
        x, mask, axis = self.x, self.mask, self.axis
        lead = int(isinstance(mask, ShardedArray) and is_split(mask) and not is_split(x))
        if _interleaves(mask, 0, mask.ndim) if lead else _interleaves(x, axis, mask.ndim):
            return (self._few_points() or self._merged()).read()
        offsets = _offsets(x, mask, axis, lead)
        found: ShardedArray = apply(compress_p, x, mask, axis=axis, lead=lead, offsets=offsets)
        return found

    def write(self, value: Any) -> None:
        x, mask, axis = self.x, self.mask, self.axis
        value, after = stored(value, x.dtype), x.shape[axis + mask.ndim :]
        if value.ndim <= len(after) or value.shape[-len(after) - 1] == 1:
            value = fitted(value, (*x.shape[:axis], 1, *after))
            value = value[(*[slice(None)] * axis, *[None] * (mask.ndim - 1), ...)]
            assign(x, value, where=mask[(..., *[None] * len(after))])
        elif isinstance(mask, ShardedArray):
            pick_form(self._write_by_count, self._write_by_position)(value)
        else:
            self._write_by_count(value)

    def _write_by_count(self, value: Any) -> None:
        x, mask, axis = self.x, self.mask, self.axis
        if _interleaves(x, axis, mask.ndim) and (points := self._few_points()):
            points.write(value)
        elif _interleaves(x, axis, mask.ndim):
            merged = Masked(x.reshard(x.sharding), mask, axis)._merged()
            merged.write(value)
            assign(x, merged.x.reshape(x.shape))
        else:
            offsets = _offsets(x, mask, axis, 0)
            value = fitted(value, (*x.shape[:axis], offsets[-1], *x.shape[axis + mask.ndim :]))
            apply(expand_p, x, mask, value, axis=axis, offsets=offsets)

    def _write_by_position(self, value: Any) -> None:
        """Each selected element looks its value up, so no layout depends on the mask's elements."""
        x, mask, axis = self.x, self.mask, self.axis
        after = x.shape[axis + mask.ndim :]
        count = value.shape[-len(after) - 1]
        value = fitted(value, (*x.shape[:axis], count, *after))
        message = f"{count} values were given for a mask that selects another number of elements."
        complain(np.count_nonzero(mask) != count, message, ValueError)
        if count:
            positions = np.cumsum(mask).reshape(mask.shape) - 1
            spread = np.take(lifted(value, x)[0], positions, axis)
            assign(x, spread, where=mask[(..., *[None] * len(after))])

    def _few_points(self) -> Points | None:
        """The selected elements one by one, if that is cheaper than rearranging all of the array."""
        mask, axis, total = self.mask, self.axis, self.x.nbytes
        count = int(np.count_nonzero(mask))
        if not count or count * (_BYTES_PER_POINT + 4 * total // mask.size) > total:
            return None
        axes = tuple(range(axis, axis + mask.ndim))
        return Points(self.x, mask.nonzero(), axis, (None,) * mask.ndim, axes)

    def _merged(self) -> Masked:
        """With the mask's dimensions made one, which is split in the order of the selection."""
        x, axis, size = self.x, self.axis, prod(self.mask.shape)
        shape = (*x.shape[:axis], size, *x.shape[axis + self.mask.ndim :])
        return Masked(x.reshape(shape), self.mask.reshape(size), axis)


def true_elements(mask: ShardedArray) -> tuple[ShardedArray, ...]:
    """`numpy.nonzero`."""
    if _interleaves(mask, 0, mask.ndim):
        rest: Any = true_elements(mask.reshape(mask.size))[0]
        inner: list[Any] = []
        for length in mask.shape[:0:-1]:
            rest, elements = np.divmod(rest, max(length, 1))
            inner.append(elements)
        return (rest, *inner[::-1])
    found = apply(nonzero_p, mask, offsets=_offsets(mask, mask, 0, 0))
    return found if mask.ndim > 1 else (found,)


def _offsets(x: ShardedArray, mask: Any, axis: int, lead: int) -> tuple[int, ...]:
    return tuple(bind(mask_offsets_p, operand(x), operand(mask), axis=axis, lead=lead))


def _interleaves(x: ShardedArray, axis: int, count: int) -> bool:
    """Whether the ranks' elements alternate, when `count` dimensions from `axis` are read in C order."""
    return any(x.sharding.axes[axis + 1 : axis + count])
