"""Cuts a rank's share of a loop so that each tile lies within one patch of every input."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from mpishard.layout.box import Box, Index, Shape, index_of, overlap, relative, shape_of, size_of


class Tile(NamedTuple):
    shape: Shape
    inputs: list[tuple[int, Index | None]]
    """For each, the number of a patch, and the part of it unless that is all."""
    outputs: list[Index | None]


def tiles_of(
    shape: Shape, inputs: Sequence[dict[int, Box]], outputs: Sequence[Shape]
) -> list[Tile]:
    """The largest comes last. An input gives its patches' boxes as seen from the loop's block."""
    cuts = [{0, length} for length in shape]
    for box in (box for patches in inputs if len(patches) > 1 for box in patches.values()):
        for ends, elements, length in zip(cuts, box, shape):
            ends.update(at for at in (elements.start, elements.stop) if 0 < at < length)
    boxes = product(*([range(*ends) for ends in pairwise(sorted(each))] for each in cuts))
    return [
        Tile(
            shape_of(box),
            [_source(box, patches) for patches in inputs],
            [_part(box, tuple(map(range, each))) for each in outputs],
        )
        for box in sorted(boxes, key=size_of)
    ]


def _source(tile: Box, patches: dict[int, Box]) -> tuple[int, Index | None]:
    return next(
        (number, _part(tile, box))
        for number, box in patches.items()
        if len(patches) == 1 or all(map(overlap, tile, box))
    )


def _part(tile: Box, box: Box) -> Index | None:
    """Dimensions that the box lacks, or in which it has one element, are broadcast."""
    own = tile[len(tile) - len(box) :]
    wanted = tuple(held if len(held) == 1 else elements for elements, held in zip(own, box))
    return None if wanted == box else index_of(relative(wanted, box))
