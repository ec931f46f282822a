"""A sharding applied to a shape: per dimension, a list of intervals and their owners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.box import Box, Index, Shape, index_of, longest, relative, shape_of
from mpishard.layout.grid import Grid, axes_on, grid_of
from mpishard.layout.lazy import lazy
from mpishard.layout.mesh import Mesh


@dataclass(unsafe_hash=True)  # Never changed, but a frozen one takes four times as long to make.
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

    @lazy
    def shape(self) -> Shape:
        return tuple([offsets[-1] for offsets in self.offsets])

    @lazy
    def largest_block(self) -> int:
        return prod(map(longest, self.offsets))

    @lazy
    def has_halo(self) -> bool:
        return any(map(any, self.halo))

    @lazy
    def grid(self) -> Grid:
        return grid_of(self.mesh._key, self.axes, self.vacant)

    @property
    def spare_axes(self) -> tuple[int, ...]:
        """The mesh axes that split nothing."""
        return self.grid.spare_axes

    @property
    def holders(self) -> NDArray[np.intp]:
        """`holders[block]` are the ranks that hold that block."""
        return self.grid.holders

    def grouped(self, *groups: Sequence[int]) -> NDArray[np.intp]:
        return self.grid.grouped(*groups)

    @lazy
    def blocks(self) -> dict[int, tuple[int, ...]]:
        """The block of each rank of the mesh."""
        return self.grid.blocks

    def box(self, rank: int) -> Box:
        """The elements that a rank owns."""
        block = self.blocks.get(rank)
        if block is None:
            return (range(0),) * len(self.axes)
        return tuple([range(cuts[i], cuts[i + 1]) for cuts, i in zip(self.offsets, block)])

    def window(self, rank: int) -> Box:
        """The elements that a rank stores: its box, and the ghost cells around it."""
        if rank not in self.blocks:
            return self.box(rank) or (range(0),)  # No 0-d array is empty, so take a 1-d one.
        if not self.has_halo:
            return self.box(rank)
        return tuple(
            range(elements.start - low, elements.stop + high)
            for elements, (low, high) in zip(self.box(rank), self.halo)
        )

    def padded_shape(self, rank: int) -> Shape:
        return shape_of(self.window(rank))

    def interior(self, rank: int) -> Index:
        """Where a rank's own elements lie in what it stores."""
        return index_of(relative(self.box(rank), self.window(rank)))

    def same_as(self, other: Layout) -> bool:
        """Whether every rank stores the same elements, whatever the meshes are called."""
        return self is other or (
            (self.offsets, self.halo) == (other.offsets, other.halo)
            and (self.blocks, self.terms) == (other.blocks, other.terms)
        )

    @lazy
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
        axes = None if self.partial else axes_on(self.grid, mesh._key)
        if axes is None:
            return None
        return Layout(mesh, axes, self.offsets, self.halo, (), self.reduction, self.vacant)
