"""Copies one array between files of any formats, with a few slabs in memory at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, Patchwork
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, shape_of, size_of
from mpishard.layout.mesh import Mesh
from mpishard.planner.stripes import Reslab
from mpishard.storage.formats.interface import Entry
from mpishard.storage.formats.raw import trade
from mpishard.storage.formats.slabs import Round
from mpishard.storage.saving.writing import Writer

MOST_READERS = 8
"""For one writer, which holds a slab of each."""

Patches: TypeAlias = list[tuple[Box, Array]]


def copy_elements(
    read: Callable[[Box], Array],
    writer: Writer,
    entry: Entry,
    place: Place,
    advance: Callable[[int], None],
) -> None:
    """Called by all ranks. `advance` hears how many elements each round has written."""
    communicator, one_writer = place.communicator, writer.writers == 1
    held: Patches = []

    def take(box: Box | None) -> None:
        if box is not None:
            held.append((box, np.asarray(read(box), order="C")))

    def write() -> None:
        while held:
            writer.write(*held.pop(0))

    for boxes in _shared_out(writer.rounds(), place.size) if one_writer else writer.rounds():
        communicator.agree(partial(take, boxes[place.rank]))
        if one_writer:
            held = _on_first_rank(held, boxes, entry, place)
        communicator.agree(write)
        advance(sum(size_of(box) for box in boxes if box is not None))


def _shared_out(rounds: Iterator[Round], ranks: int) -> Iterator[Round]:
    """The first rank's next slabs, one for each rank, so that they are decoded in parallel."""
    while boxes := [each[0] for each in islice(rounds, min(ranks, MOST_READERS))]:
        yield (*boxes, *[None] * (ranks - len(boxes)))


def _on_first_rank(held: Patches, boxes: Round, entry: Entry, place: Place) -> Patches:
    """All ranks' slabs on rank 0, in order, and none on the others."""
    ndim, others = len(entry.shape), (None, *boxes[1:])
    offsets = tuple((0, length) for length in entry.shape)
    all_on_first = Layout(Mesh((1,), ("writer",)), ((),) * ndim, offsets, ((0, 0),) * ndim)
    coming = [
        (box, np.zeros(shape_of(box), entry.dtype)) for box in others if box and not place.rank
    ]
    step = Reslab(all_on_first, others, entry.dtype, collects=False)
    trade(step, place, Patchwork(coming), Patchwork(held))
    return [] if place.rank else held + coming
