"""How arrays of indices address an array, and how that work is divided among ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, axis_sizes, splits_of
from mpishard.ops.core import Spec
from mpishard.ops.sharding.partition import Partition
from mpishard.ops.sharding.rule import Label, Rule

Along: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class Lookup:
    """`table[:, ..., :, i, j, k]`, where `start` slices come before the indices.

    The indices have equally many dimensions, and broadcast to a grid of points. `along` has an entry
    for each dimension that a point addresses: None if the next array of indices gives the element, or
    the dimension of the grid whose own position does, as `arange` would.

    The selection is the table with the grid in place of those dimensions. Its dimensions have the
    labels 0, 1, ..., and the table's indexed dimensions -1, -2, ...
    """

    table: Shape
    indices: tuple[Shape, ...]
    start: int
    along: Along

    @cached_property
    def addressed(self) -> range:
        return range(self.start, self.start + len(self.along))

    @cached_property
    def indexed(self) -> list[int]:
        return [dim for dim, follows in zip(self.addressed, self.along) if follows is None]

    @cached_property
    def grid(self) -> range:
        return range(self.start, self.start + len(self.indices[0]))

    @cached_property
    def points(self) -> Shape:
        ranges = [
            self.line(follows, self.table[dim])
            for dim, follows in zip(self.addressed, self.along)
            if follows is not None
        ]
        return broadcast_indices([*ranges, *self.indices])

    @cached_property
    def shape(self) -> Shape:
        return (*self.table[: self.start], *self.points, *self.table[self.addressed.stop :])

    @cached_property
    def labels(self) -> list[int]:
        """Of the table's dimensions."""
        own = iter(range(-1, -len(self.along) - 1, -1))
        addressed = (next(own) if each is None else self.start + each for each in self.along)
        return [*range(self.start), *addressed, *range(self.grid.stop, len(self.shape))]

    @cached_property
    def free(self) -> list[int]:
        """The dimensions of the grid that none of the table's follows."""
        return [dim for dim in self.grid if dim not in self.labels]

    def line(self, dim: int, length: int) -> Shape:
        """The shape of an index that varies only along this dimension of the grid."""
        return tuple(length if each == dim else 1 for each in range(len(self.grid)))

    def rule(self, dtype: np.dtype[Any], values: int = 0) -> Rule:
        """The operands are the table, the indices, and so many arrays shaped like the selection."""
        selection = range(len(self.shape))
        operands = [self.labels, *[self.grid] * len(self.indices), *[selection] * values]
        return Rule(operands, [selection], [dtype], sizes=dict(enumerate(self.shape)))

    def coordinates(self, xp: Any, block: Array, indices: Sequence[Array]) -> list[Array]:
        """An index for each addressed dimension of a block of the table."""
        given = iter(indices)
        return [
            next(given) if follows is None else xp.arange(n).reshape(self.line(follows, n))
            for follows, n in zip(self.along, block.shape[self.start :])
        ]

    def check(self, indices: Sequence[Array], axes: Sequence[int]) -> None:
        """`axes` are the numbers by which the user knows the indexed dimensions."""
        for index, dim, axis in zip(indices, self.indexed, axes):
            if index.size and 0 not in self.points:
                for end in (int(index.max()), int(index.min())):
                    if not -self.table[dim] <= end < self.table[dim]:
                        raise out_of_bounds(end, axis, self.table[dim])


def broadcast_indices(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(map(str, shapes))
        raise IndexError(f"arrays of indices with shapes {found} do not broadcast") from None


def out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def point_splits(lookup: Lookup, spec: Spec) -> dict[int, Split]:
    """Where an array of indices or of values is split along the grid's free dimensions."""
    if not isinstance(spec, ArraySpec):
        return {}
    first = 0 if len(spec.shape) == len(lookup.shape) else lookup.start
    return {
        dim: split
        for dim, split in enumerate(splits_of(spec), first)
        if split.axes and dim in lookup.free and split.length == lookup.shape[dim]
    }


def owning_axes(lookup: Lookup, table: ArraySpec) -> tuple[str, ...]:
    """The mesh axes along which the owner of a point's elements depends on the indices."""
    splits = splits_of(table)
    return tuple(axis for dim in lookup.indexed for axis in splits[dim].axes)


def around_table(lookup: Lookup, specs: tuple[Spec, ...], writes: bool) -> Partition:
    """The table stays where it is, and so do the points, if they can.

    All replicas of a block must see each write, and see it once. So points that write are either
    not split at all, or split over exactly the owning axes.
    """
    table, *others = specs
    assert isinstance(table, ArraySpec)
    mesh, owning = table.sharding.mesh, owning_axes(lookup, table)
    splits: dict[Label, Split] = {dim: Split.whole(n) for dim, n in enumerate(lookup.shape)}
    splits.update(zip(lookup.labels, splits_of(table)))
    spare = set(mesh.names).difference(*table.sharding.axes)
    unused = set(owning) if writes else spare.union(owning)
    for spec in others:
        if isinstance(spec, ArraySpec) and spec.sharding.mesh == mesh:
            for dim, split in point_splits(lookup, spec).items():
                if not splits[dim].axes and unused.issuperset(split.axes):
                    splits[dim] = split
                    unused -= set(split.axes)
    if writes:
        spreads = any(point_splits(lookup, spec) for spec in others)
    else:
        spreads = not any(splits[dim].axes for dim in lookup.free)
    if spreads and lookup.free and (idle := tuple(axis for axis in owning if axis in unused)):
        count = int(np.prod(axis_sizes(mesh, owning)))
        dim = max(lookup.free, key=lambda dim: min(lookup.shape[dim], 4 * count))
        splits[dim] = Split.balanced(mesh, splits[dim].axes + idle, lookup.shape[dim])
    rule = lookup.rule(table.dtype, len(others) - len(lookup.indices))
    return Partition(rule, specs, mesh, splits)
