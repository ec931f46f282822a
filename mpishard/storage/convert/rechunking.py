"""Reads an array in slabs that cut across its chunks, and still decodes each chunk only once.

Such as planes from a file of time series, or rows from one in Fortran order. The chunks are first
unpacked into temporary files, from which any part can be read on its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, cut, index_of, overlap, relative, shape_of, size_of, whole
from mpishard.planner.stripes import first_element
from mpishard.storage.formats.interface import Entry, reported
from mpishard.storage.formats.reading import Source
from mpishard.storage.formats.slabs import SLAB_BYTES, Slabs, grid_over, slab_elements, slab_shape

_MOST_DECODINGS = 3  # Of each chunk. Up to here, a pass through the disk would cost as much.


def cuts_across_chunks(entry: Entry) -> bool:
    """Whether slabs in C order would decode the same chunks over and over."""
    shape, itemsize = entry.shape, entry.dtype.itemsize
    if entry.chunks is None or entry.nbytes <= SLAB_BYTES:
        return False
    slab = slab_shape(shape, slab_elements(shape, itemsize, 1))
    touched = (
        min(-(-n // chunk) * chunk, most) for n, chunk, most in zip(slab, entry.chunks, shape)
    )
    return prod(touched) > _MOST_DECODINGS * prod(slab)


class Spool:
    """An array as plain slabs of whole chunks, dealt in turn to one file for each rank."""

    def __init__(self, source: Source, folder: Path, communicator: Communicator) -> None:
        shape, self._dtype, chunks = source.entry.shape, source.entry.dtype, source.entry.chunks
        self._source, self._communicator = source, communicator
        self._grid = grid_over(whole(shape), slab_elements(shape, self._dtype.itemsize, 1), chunks)
        self._slabs = Slabs([self._grid])
        self._slot = size_of(self._slabs[0][1]) * self._dtype.itemsize  # The first is the largest.
        self._paths = [folder / f"{rank}.cells" for rank in range(communicator.size)]

    def fill(self, advance: Callable[[int], None]) -> None:
        """Called by all ranks. `advance` hears how many elements each round has unpacked."""
        rank, size, slabs = self._communicator.rank, self._communicator.size, self._slabs

        def unpack(number: int) -> int:
            if number >= len(slabs):
                return 0
            elements = np.ascontiguousarray(self._source.read(slabs[number][1]))
            path = self._paths[rank]
            with reported("save", str(path)), path.open("r+b" if number >= size else "wb") as file:
                file.seek(number // size * self._slot)
                file.write(elements.reshape(-1).view(np.uint8).data)
            return elements.size

        for first in range(0, len(slabs), size):
            advance(sum(self._communicator.agree(lambda: unpack(first + rank))))  # noqa: B023

    def read(self, box: Box) -> Array:
        """The elements of a slab in C order, whose part in each unpacked slab is one stretch."""
        elements, itemsize = np.empty(shape_of(box), self._dtype), self._dtype.itemsize
        counts = [len(offsets) - 1 for offsets in self._grid]
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("rb")) for path in self._paths[: prod(counts)]]
            for place in product(*([i for i, _ in cut(*dim)] for dim in zip(box, self._grid))):
                slab = tuple(range(at[i], at[i + 1]) for at, i in zip(self._grid, place))
                turn, rank = divmod(int(np.ravel_multi_index(place, counts)), len(self._paths))
                shared = tuple(map(overlap, box, slab))
                start = first_element(relative(shared, slab), shape_of(slab)) * itemsize
                length = size_of(shared) * itemsize
                data = os.pread(files[rank].fileno(), length, turn * self._slot + start)
                elements[index_of(relative(shared, box))] = np.ndarray(
                    shape_of(shared), elements.dtype, data
                )
        return elements
