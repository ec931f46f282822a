"""The layout of a basic slice, whose elements stay on the ranks that own them."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box
from mpishard.layout.mesh import Mesh, bare
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, axis_sizes, splits_of

BasicIndex: TypeAlias = tuple[int | range | None, ...]
"""For each dimension an element or a range of elements, all within the array; None adds a dimension."""


def sliced(spec: ArraySpec, index: BasicIndex) -> ArraySpec:
    """A single element of a split dimension shrinks the mesh, and a negative step mirrors it."""
    mesh, splits = spec.sharding._mesh, []
    picks: list[tuple[tuple[str, ...], int | None]] = []
    old = iter(splits_of(spec))
    for entry in index:
        if entry is None:
            splits.append(Split.whole(1))
            continue
        axes, offsets, rule = next(old)
        if isinstance(entry, int):
            picks.append((axes, bisect_right(offsets, entry) - 1))
        elif entry.step > 0:
            splits.append(Split(axes, tuple([bisect_left(entry, at) for at in offsets]), rule))
        else:
            above = [len(entry) - bisect_left(entry[::-1], at) for at in reversed(offsets)]
            splits.append(Split(axes, tuple(above), rule))
            picks.append((axes, None))
    if picks and (picked := _picked(mesh._key, tuple(picks))):
        mesh = picked._at(mesh._place)
    return assembled(mesh, splits, spec.dtype)


def family_of(layout: Layout, index: BasicIndex) -> Hashable:
    """Equal for slices that differ only in which elements of the same blocks their integers pick."""
    family, offsets = list(index), iter(layout.offsets)
    for number, entry in enumerate(index):
        if entry is not None:
            cuts = next(offsets)
            if isinstance(entry, int):
                family[number] = bisect_right(cuts, entry)
    return tuple(family)


def local_index(index: BasicIndex, box: Box, result: Box) -> tuple[Any, ...]:
    """Takes the slice's block `result` out of the array's block `box`, as a view."""
    entries: list[Any] = []
    held, wanted = iter(box), iter(result)
    for entry in index:
        if isinstance(entry, int):
            entries.append(entry - next(held).start)
            continue
        mine = next(wanted)
        if entry is None:
            entries.append(None)
            continue
        elements, origin = entry[mine.start : mine.stop], next(held).start
        start, stop = (elements.start - origin, elements.stop - origin) if elements else (0, 0)
        entries.append(slice(start, stop if stop >= 0 else None, entry.step if elements else 1))
    return (*entries, ...)


@lru_cache(maxsize=256)
def _picked(mesh_key: Any, picks: tuple[tuple[tuple[str, ...], int | None], ...]) -> Mesh | None:
    """The mesh with one block along each group of axes, or for None mirrored. None if unchanged."""
    mesh = bare(mesh_key)
    taken: dict[str, Any] = dict.fromkeys(mesh.names, slice(None))
    for axes, block in picks:
        if block is None:
            taken.update(dict.fromkeys(axes, slice(None, None, -1)))
        else:
            coords = np.unravel_index(block, axis_sizes(mesh, axes))
            taken.update((name, slice(at, at + 1)) for name, at in zip(axes, coords))
    ranks = np.reshape(mesh.ranks, mesh.shape)[(*taken.values(), ...)]
    if tuple(ranks.flat) == mesh.ranks:
        return None
    return Mesh(ranks.shape, mesh.names, ranks=ranks.ravel().tolist())
