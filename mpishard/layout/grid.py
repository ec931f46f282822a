"""Which rank holds which block. That depends on no shape, so all windows of an array share it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.lazy import lazy
from mpishard.layout.mesh import Mesh, bare

Axes: TypeAlias = tuple[tuple[int, ...], ...]


class Grid:
    """A `Layout` without its offsets. Made by `grid_of`, and compared by identity."""

    def __init__(self, mesh: Mesh, axes: Axes, vacant: tuple[int, ...]) -> None:
        self.mesh, self.axes, self.vacant = mesh, axes, vacant

    @lazy
    def spare_axes(self) -> tuple[int, ...]:
        used = {axis for axes in self.axes for axis in axes}.union(self.vacant)
        return tuple(a for a, size in enumerate(self.mesh.shape) if size > 1 and a not in used)

    @lazy
    def holders(self) -> NDArray[np.intp]:
        return self.grouped(*self.axes)

    def grouped(self, *groups: Sequence[int]) -> NDArray[np.intp]:
        """The ranks that have blocks, with a dimension for each group of axes, and one for the rest."""
        ranks: NDArray[np.intp] = self.mesh._grouped(self.vacant, *groups)[0]
        return ranks

    @lazy
    def blocks(self) -> dict[int, tuple[int, ...]]:
        *counts, replicas = self.holders.shape
        names = product(*map(range, counts))
        holders = self.holders.reshape(-1, replicas).tolist()
        return {rank: block for block, ranks in zip(names, holders) for rank in ranks}


@lru_cache(maxsize=256)
def grid_of(mesh_key: tuple[Any, ...], axes: Axes, vacant: tuple[int, ...]) -> Grid:
    return Grid(bare(mesh_key), axes, vacant)


@lru_cache(maxsize=256)
def axes_on(grid: Grid, mesh_key: tuple[Any, ...]) -> Axes | None:
    """The axes of another mesh that put the same blocks on the same ranks, if it has such."""
    mesh = bare(mesh_key)
    if mesh._positions.keys() != grid.blocks.keys():
        return None
    # One step along a mesh axis shows which dimension it splits, and how major it is there.
    ranks = mesh.ranks
    steps = {
        axis: grid.blocks[ranks[prod(mesh.shape[axis + 1 :])]]
        for axis, size in enumerate(mesh.shape)
        if size > 1
    }
    axes = tuple(
        tuple(axis for _, axis in sorted((-s[dim], axis) for axis, s in steps.items() if s[dim]))
        for dim in range(len(grid.axes))
    )
    used = [axis for group in axes for axis in group]
    fits = len(set(used)) == len(used) and Grid(mesh, axes, grid.vacant).blocks == grid.blocks
    return axes if fits else None
