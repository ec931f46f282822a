"""Boxes: rectangular parts of an array, as one range per dimension."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from math import prod
from operator import sub
from types import EllipsisType
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[range, ...]
Index: TypeAlias = tuple[slice | EllipsisType, ...]


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return prod(map(len, box))


def index_of(box: Box) -> Index:
    """The index that takes the box out of an array as a view, even with no dimensions."""
    return tuple([slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in box]) or (...,)


def slices_of(box: Box) -> tuple[slice, ...]:
    """The box as users are shown it."""
    return tuple(slice(elements.start, elements.stop) for elements in box)


def shifted(elements: range, by: int) -> range:
    return range(elements.start + by, elements.stop + by, elements.step)


def relative(box: Box, origin: Box) -> Box:
    """The box as seen from the first corner of `origin`."""
    return tuple([shifted(elements, -base.start) for elements, base in zip(box, origin)])


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def longest(offsets: Sequence[int]) -> int:
    """The length of the longest block between these offsets."""
    length: int = max(map(sub, offsets[1:], offsets))
    return length


def cut(elements: range, offsets: Sequence[int]) -> Iterator[tuple[int, range]]:
    """The blocks between `offsets` that `elements` meets, each with its share of them."""
    start = elements.start
    while start < elements.stop:
        block = bisect_right(offsets, start) - 1
        stop = min(offsets[block + 1], elements.stop)
        yield block, range(start, stop)
        start = stop


def stretch(box: Box, start: int, stop: int) -> Iterator[Box]:
    """Elements `start` to `stop` of a box, counted in C order, as at most 2 * ndim - 1 boxes."""
    if not box:
        if start < stop:
            yield box
        return
    rows, rest = box[0], box[1:]
    width = size_of(rest)
    while start < stop:
        row, column = divmod(start, width)
        full_rows = 0 if column else (stop - start) // width
        if full_rows:
            yield (rows[row : row + full_rows], *rest)
            start += full_rows * width
        else:
            end = min(width, column + stop - start)
            yield from ((rows[row : row + 1], *inner) for inner in stretch(rest, column, end))
            start += end - column


def hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop)) if a and b else a or b


def around(inner: Box, outer: Box) -> Iterator[Box]:
    """The part of `outer` that `inner` leaves, as slabs. The first are those of dimension 0."""
    inner = tuple(map(overlap, inner, outer))
    if not all(inner):
        yield outer
        return
    for dim, (kept, elements) in enumerate(zip(inner, outer)):
        for side in range(elements.start, kept.start), range(kept.stop, elements.stop):
            if side:
                yield (*inner[:dim], side, *outer[dim + 1 :])
