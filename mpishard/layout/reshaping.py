"""Which reshapes leave every element on its rank, and which ones NumPy does without a copy."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod

from mpishard.layout.box import Shape
from mpishard.layout.splits import Split

Dims = tuple[int, ...]


@lru_cache(maxsize=256)
def groups(old: Shape, new: Shape) -> tuple[tuple[Dims, Dims], ...]:
    """The shortest runs of old and new dimensions with the same elements, less those of length 1.

    Both shapes have the same size, which is not 0.
    """
    olds, news = ([dim for dim, length in enumerate(each) if length > 1] for each in (old, new))
    found = []
    while olds:
        before, after = [olds.pop(0)], [news.pop(0)]
        while lack := prod(new[dim] for dim in after) - prod(old[dim] for dim in before):
            (before if lack > 0 else after).append((olds if lack > 0 else news).pop(0))
        found.append((tuple(before), tuple(after)))
    return tuple(found)


@lru_cache(maxsize=256)
def reshaped_in_place(splits: tuple[Split, ...], shape: Shape) -> tuple[Split, ...] | None:
    """The result's splits, if each block is a block of the result too."""
    old = tuple(split.length for split in splits)
    if any(split.length == 1 and split.blocks > 1 for split in splits):
        return None
    found = list(map(Split.whole, shape))
    for before, after in groups(old, shape):
        if any(splits[dim].blocks > 1 for dim in before[1:]):
            return None
        first = splits[before[0]]
        old_row, new_row = prod(old[d] for d in before[1:]), prod(shape[d] for d in after[1:])
        if any(offset * old_row % new_row for offset in first.offsets):
            return None
        axes = tuple(name for dim in before for name in splits[dim].axes)
        offsets = tuple(offset * old_row // new_row for offset in first.offsets)
        found[after[0]] = Split(axes, offsets, first.rule)
    return tuple(found)


def view_strides(old: Shape, strides: Sequence[int], new: Shape) -> tuple[int, ...] | None:
    """The strides of the reshaped view, if strides can describe it."""
    found = [0] * len(new)
    for before, after in groups(old, new):
        if any(strides[a] != strides[b] * old[b] for a, b in pairwise(before)):
            return None
        stride = strides[before[-1]]
        for dim in reversed(after):
            found[dim], stride = stride, stride * new[dim]
    return tuple(found)
