"""Slabs: the boxes of a few MiB, made of whole chunks, in which an array is read and written."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import TypeAlias

import numpy as np

from mpishard.layout.box import Box, Shape, whole

SLAB_BYTES = 4 << 20
_MOST_CHUNKS = 1024  # In a slab. The libraries take some KiB for each, however small it is.

Grid: TypeAlias = Sequence[Sequence[int]]
"""Per dimension, where each slab starts, and then where the last one ends."""
Round: TypeAlias = tuple[Box | None, ...]
"""The slab that each rank handles at one time."""


def slab_elements(shape: Shape, itemsize: int, ranks: int) -> int:
    """Even of a small array, a slab is only one rank's share."""
    return max(1, min(SLAB_BYTES // max(itemsize, 1), -(-prod(shape) // ranks)))


def slab_shape(shape: Shape, elements: int, chunks: Shape | None = None) -> Shape:
    """One chunk, grown evenly from the last dimension on for as long as it has at most `elements`."""
    slab = list(chunks or (1,) * len(shape))
    for dim in reversed(range(len(shape))):
        count = max(1, -(-shape[dim] // slab[dim]))
        fitting = max(1, elements // prod(max(1, min(pair)) for pair in zip(slab, shape)))
        slab[dim] *= -(-count // -(-count // fitting))
    return tuple(slab)


def grid_over(box: Box, elements: int, chunks: Shape | None) -> list[list[int]]:
    """Cuts a box of a file's array, of any steps, between chunks. Offsets count the box's elements."""
    most, chunks = _MOST_CHUNKS if chunks else elements, chunks or (1,) * len(box)
    per_chunk = tuple(-(-length // abs(taken.step)) for length, taken in zip(chunks, box))
    slab = slab_shape(tuple(map(len, box)), min(elements, most * prod(per_chunk)), per_chunk)
    grid = []
    for taken, length, count, chunk in zip(box, slab, per_chunk, chunks):
        width = length // count * max(chunk, abs(taken.step))
        offsets = [0]
        while offsets[-1] < len(taken):
            within = taken[offsets[-1]] % width
            room = width - within if taken.step > 0 else within + 1
            offsets.append(min(len(taken), offsets[-1] + -(-room // abs(taken.step))))
        grid.append(offsets if length < len(taken) or not taken else [0, len(taken)])
    return grid


class Slabs:
    """The slabs of several grids, numbered through."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self._grids = grids
        self._counts = [tuple(len(offsets) - 1 for offsets in grid) for grid in grids]
        self._starts = [0, *accumulate(map(prod, self._counts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> tuple[int, Box]:
        """The slab's grid, and its box there."""
        which = bisect_right(self._starts, number) - 1
        place = np.unravel_index(number - self._starts[which], self._counts[which])
        return which, tuple(
            range(at[i], at[i + 1]) for at, i in zip(self._grids[which], map(int, place))
        )

    def rounds(self, workers: int, ranks: int) -> Iterator[list[tuple[int, Box] | None]]:
        """Each of the first ranks takes a run of slabs, which in a layout of rows are mostly its own."""
        ends = [-(-len(self) * min(rank, workers) // workers) for rank in range(ranks + 1)]
        runs = [range(start, stop) for start, stop in pairwise(ends)]
        for turn in range(max(map(len, runs))):
            yield [self[run[turn]] if turn < len(run) else None for run in runs]


def slabs_of(shape: Shape, itemsize: int, chunks: Shape | None = None) -> Iterator[Box]:
    """For one rank that handles them all."""
    if all(shape):
        slabs = Slabs([grid_over(whole(shape), slab_elements(shape, itemsize, 1), chunks)])
        yield from (slabs[number][1] for number in range(len(slabs)))
