"""The layout of a basic slice, whose elements stay on the ranks that own them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from mpishard.layout.box import Box, index_of, shifted
from mpishard.layout.mesh import Mesh
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, axis_sizes, splits_of

BasicIndex: TypeAlias = tuple[int | range | None, ...]
"""For each dimension an element or a range of elements, all within the array; None adds a dimension."""


def sliced(spec: ArraySpec, index: BasicIndex) -> ArraySpec:
    """A single element of a split dimension shrinks the mesh, and a negative step mirrors it."""
    mesh, splits = spec.sharding.mesh, []
    taken: dict[str, Any] = dict.fromkeys(mesh.names, slice(None))
    old = iter(splits_of(spec))
    for entry in index:
        if entry is None:
            splits.append(Split.whole(1))
            continue
        split = next(old)
        if isinstance(entry, int):
            block = bisect_right(split.offsets, entry) - 1
            coords = np.unravel_index(block, axis_sizes(mesh, split.axes))
            taken.update((name, slice(at, at + 1)) for name, at in zip(split.axes, coords))
        elif entry.step > 0:
            splits.append(split._replace(offsets=_counts_below(entry, split)))
        else:
            below = _counts_below(entry[::-1], split)
            splits.append(split._replace(offsets=tuple(len(entry) - n for n in reversed(below))))
            taken.update(dict.fromkeys(split.axes, slice(None, None, -1)))
    ranks = np.reshape(mesh.ranks, mesh.shape)[(*taken.values(), ...)]
    if tuple(ranks.flat) != mesh.ranks:
        mesh = Mesh(ranks.shape, mesh.names, ranks=ranks.ravel().tolist())._at(mesh._place)
    return assembled(mesh, splits, spec.dtype)


def local_index(index: BasicIndex, box: Box, result: Box) -> tuple[Any, ...]:
    """Takes the slice's block `result` out of the array's block `box`, as a view."""

    def entries() -> Iterator[Any]:
        held, wanted = iter(box), iter(result)
        for entry in index:
            if isinstance(entry, int):
                yield entry - next(held).start
                continue
            mine = next(wanted)
            if entry is None:
                yield None
            else:
                elements = shifted(entry[mine.start : mine.stop], -next(held).start)
                yield from index_of((elements or range(0),))

    return (*entries(), ...)


def _counts_below(elements: range, split: Split) -> tuple[int, ...]:
    return tuple(bisect_left(elements, offset) for offset in split.offsets)
