"""A sharding applied to a shape: per dimension, a list of intervals and their owners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.box import Box, Index, Shape, index_of, longest, relative, shape_of
from mpishard.layout.mesh import Mesh


@dataclass(frozen=True)
class Layout:
    """The blocks of an array. A block is named by its number along each dimension."""

    mesh: Mesh
    axes: tuple[tuple[int, ...], ...]
    """Per dimension, the mesh axes that split it, major first. Axes of size 1 are left out."""
    offsets: tuple[tuple[int, ...], ...]
    """Per dimension, where each block starts, and then where the last one ends."""
    halo: tuple[tuple[int, int], ...]
    partial: tuple[int, ...] = ()
    """The mesh axes over which the blocks are terms that `reduction` has still to combine."""
    reduction: str = "sum"
    vacant: tuple[int, ...] = ()
    """The mesh axes along which only coordinate 0 has blocks. Used within plans only."""

    @cached_property
    def shape(self) -> Shape:
        return tuple(offsets[-1] for offsets in self.offsets)

    @cached_property
    def largest_block(self) -> int:
        return prod(map(longest, self.offsets))

    @cached_property
    def has_halo(self) -> bool:
        return any(map(any, self.halo))

    @cached_property
    def spare_axes(self) -> tuple[int, ...]:
        """The mesh axes that split nothing."""
        used = {axis for axes in self.axes for axis in axes}.union(self.vacant)
        return tuple(a for a, size in enumerate(self.mesh.shape) if size > 1 and a not in used)

    @cached_property
    def holders(self) -> NDArray[np.intp]:
        """`holders[block]` are the ranks that hold that block."""
        return self.grouped(*self.axes)

    def grouped(self, *groups: Sequence[int]) -> NDArray[np.intp]:
        """The ranks that have blocks, with a dimension for each group of axes, and one for the rest."""
        ranks: NDArray[np.intp] = self.mesh._grouped(self.vacant, *groups)[0]
        return ranks

    @cached_property
    def blocks(self) -> dict[int, tuple[int, ...]]:
        """The block of each rank of the mesh."""
        *counts, replicas = self.holders.shape
        names = product(*map(range, counts))
        holders = self.holders.reshape(-1, replicas).tolist()
        return {rank: block for block, ranks in zip(names, holders) for rank in ranks}

    def box(self, rank: int) -> Box:
        """The elements that a rank owns."""
        block = self.blocks.get(rank)
        if block is None:
            return (range(0),) * len(self.axes)
        return tuple(range(offsets[i], offsets[i + 1]) for offsets, i in zip(self.offsets, block))

    def window(self, rank: int) -> Box:
        """The elements that a rank stores: its box, and the ghost cells around it."""
        if rank not in self.blocks:
            return self.box(rank) or (range(0),)  # No 0-d array is empty, so take a 1-d one.
        return tuple(
            range(elements.start - low, elements.stop + high)
            for elements, (low, high) in zip(self.box(rank), self.halo)
        )

    def padded_shape(self, rank: int) -> Shape:
        return shape_of(self.window(rank))

    def storage(self, rank: int) -> tuple[Shape, Index]:
        """The shape that a rank stores, and where its own elements lie in that."""
        if rank not in self._storage:
            window = self.window(rank)
            self._storage[rank] = shape_of(window), index_of(relative(self.box(rank), window))
        return self._storage[rank]

    @cached_property
    def _storage(self) -> dict[int, tuple[Shape, Index]]:
        return {}

    def same_as(self, other: Layout) -> bool:
        """Whether every rank stores the same elements, whatever the meshes are called."""
        mine, theirs = (
            (each.offsets, each.halo, each.blocks, each.terms) for each in (self, other)
        )
        return mine == theirs

    @cached_property
    def terms(self) -> tuple[str, list[list[int]]] | None:
        """If partial: the reduction, and for each term the ranks that hold blocks of it."""
        if not self.partial:
            return None
        return self.reduction, np.sort(self.grouped(self.partial)).tolist()

    def without_halo(self) -> Layout:
        return replace(self, halo=((0, 0),) * len(self.halo)) if self.has_halo else self

    def complete(self) -> Layout:
        """The same blocks, taken as values rather than as terms."""
        return replace(self, partial=(), reduction="sum") if self.partial else self

    def transposed(self) -> Layout:
        return replace(self, axes=self.axes[::-1], offsets=self.offsets[::-1], halo=self.halo[::-1])

    def on(self, mesh: Mesh) -> Layout | None:
        """The same blocks on the same ranks in terms of another mesh's axes, if it has such."""
        if mesh == self.mesh:
            return self
        if self.partial or mesh._positions.keys() != self.blocks.keys():
            return None
        # One step along a mesh axis shows which dimension it splits, and how major it is there.
        ranks = mesh.ranks
        steps = {
            axis: self.blocks[ranks[prod(mesh.shape[axis + 1 :])]]
            for axis, size in enumerate(mesh.shape)
            if size > 1
        }
        axes = tuple(
            tuple(
                axis for _, axis in sorted((-s[dim], axis) for axis, s in steps.items() if s[dim])
            )
            for dim in range(len(self.axes))
        )
        used = [axis for group in axes for axis in group]
        guess = replace(self, mesh=mesh, axes=axes)
        return guess if len(set(used)) == len(used) and guess.blocks == self.blocks else None
