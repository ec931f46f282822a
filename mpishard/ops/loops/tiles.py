"""Cuts a rank's share of a loop so that each tile lies within one patch of every input."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from mpishard.layout.box import (
    Box,
    Index,
    Shape,
    index_of,
    overlap,
    relative,
    whole,
)


class Tile(NamedTuple):
    inputs: list[tuple[int, Index | None]]
    """For each, the number of a patch, and the part of it unless that is all."""
    output: Index | None


def tiles_of(shape: Shape, inputs: Sequence[dict[int, Box]]) -> list[Tile]:
    """An input gives its patches' boxes as seen from the loop's block."""
    spans = [_spans(shape, patches) for patches in inputs]
    if not (shape and all(shape)):
        return [Tile([(next(iter(each)), None) for each in inputs], None)]
    cuts = [{0, length} for length in shape]
    for box in (box for each in spans for box in each.values()):
        for ends, elements, length in zip(cuts, box, shape):
            ends.update(at for at in (elements.start, elements.stop) if 0 < at < length)
    boxes = product(*([range(*ends) for ends in pairwise(sorted(each))] for each in cuts))
    return [
        Tile([_source(box, *each) for each in zip(inputs, spans)], _part(box, whole(shape)))
        for box in boxes
    ]


def _spans(shape: Shape, patches: dict[int, Box]) -> dict[int, Box]:
    """The part of the loop that each patch serves, unless there is only one."""
    if len(patches) == 1:
        return {}
    padded = {n: (range(1),) * (len(shape) - len(box)) + box for n, box in patches.items()}
    broadcast = [set(each) == {range(1)} for each in zip(*padded.values())]
    return {
        n: tuple(range(length) if wide else own for own, length, wide in zip(box, shape, broadcast))
        for n, box in padded.items()
    }


def _source(tile: Box, patches: dict[int, Box], spans: dict[int, Box]) -> tuple[int, Index | None]:
    number = next(n for n in patches if not spans or all(map(overlap, tile, spans[n])))
    return number, _part(tile, patches[number])


def _part(tile: Box, box: Box) -> Index | None:
    """Dimensions that the box lacks, or in which it has one element, are broadcast."""
    own = tile[len(tile) - len(box) :]
    wanted = tuple(held if len(held) == 1 else elements for elements, held in zip(own, box))
    return None if wanted == box else index_of(relative(wanted, box))
