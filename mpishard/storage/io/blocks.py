"""Moves elements between files and blocks. One rank handles each slab, and trades it with the owners."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from mpishard.executor.memory.buffers import Array, Patchwork, to_host
from mpishard.layout.box import Box, shape_of
from mpishard.ops.core import Block
from mpishard.planner.stripes import Reslab
from mpishard.storage.formats.raw import trade
from mpishard.storage.formats.reading import Decoding, Source, opened
from mpishard.storage.formats.slabs import Slabs, grid_over, slab_elements
from mpishard.storage.io.joining import Part
from mpishard.storage.io.selection import Selection
from mpishard.storage.saving.writing import Writer


def read_slabs(block: Block, files: Sequence[Part], selection: Selection, decode: Decoding) -> None:
    place, layout, dtype = block.place, block.layout, block.spec.dtype
    parts = list(selection.parts())
    size = slab_elements(selection.shape, dtype.itemsize, place.size)
    slabs = Slabs([grid_over(box, size, files[file].entry.chunks) for file, box, _ in parts])
    sources: dict[int, Source] = {}
    held: list[tuple[Box, Array]] = []

    def read(slab: tuple[int, Box] | None, box: Box | None) -> None:
        held.clear()
        if slab is None or box is None:
            return
        file, taken, _ = parts[slab[0]]
        if file not in sources:  # One at a time, since there may be thousands.
            sources.clear()
            stack.close()
            sources[file] = stack.enter_context(opened(files[file].path, files[file].name, decode))
        elements = files[file].read(
            sources[file], tuple(a[b.start : b.stop] for a, b in zip(taken, slab[1]))
        )
        elements = np.asarray(elements, dtype, order="C").reshape(shape_of(box))
        held.append((box, place.buffers.adopt(elements)))

    with ExitStack() as stack:
        for each in slabs.rounds(place.size, place.size):
            boxes = tuple(slab and selection.in_result(slab[1], parts[slab[0]][2]) for slab in each)
            place.communicator.agree(partial(read, each[place.rank], boxes[place.rank]))
            trade(Reslab(layout, boxes, dtype, collects=False), place, block.local, Patchwork(held))


def write_slabs(block: Block, writer: Writer) -> None:
    place, layout, dtype = block.place, block.layout, block.spec.dtype

    def write() -> None:
        for box, elements in held:
            writer.write(box, to_host(elements))
        held.clear()

    for boxes in writer.rounds():
        box = boxes[place.rank]
        # Zeros, so that the padding of a structured dtype leaks no memory into the file.
        held = [] if box is None else [(box, place.buffers.xp.zeros(shape_of(box), dtype))]
        trade(Reslab(layout, boxes, dtype, collects=True), place, block.local, Patchwork(held))
        place.communicator.agree(write)
