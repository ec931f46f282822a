"""A matrix whose columns are dealt to the ranks in turn, a panel at a time.

A factorisation works its way from left to right. In this layout, no rank runs out of work on the way.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.layout.mesh import line
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled
from mpishard.ops.comm.movement import resharded
from mpishard.ops.comm.team import Team
from mpishard.ops.core import Block
from mpishard.ops.shape.views import slice_p

LEAST_PANELS = 8
"""For each rank. That balances the work, and keeps a panel, which all ranks get, well below a block."""


@dataclass(eq=False)
class Cyclic:
    place: Place
    columns: int
    width: int
    """Of a panel."""
    local: Array
    """This rank's columns, side by side and in their order."""

    @classmethod
    def zeros(cls, place: Place, shape: tuple[int, ...], dtype: Any, widest: int) -> Cyclic:
        rows, columns = shape
        width = max(min(widest, columns // (LEAST_PANELS * place.size)), 1)
        count = np.count_nonzero(np.arange(columns) // width % place.size == place.rank)
        return cls(place, columns, width, place.buffers.xp.zeros((rows, int(count)), dtype))

    @classmethod
    def dealt(cls, x: Block, dtype: Any, widest: int) -> Cyclic:
        """A copy of `x`, whatever its layout."""
        matrix = cls.zeros(x.place, x.spec.shape, dtype, widest)
        for part, spec, own in matrix._rounds(x):
            own[...] = resharded(part, spec.sharding).local
        return matrix

    def collected(self, spec: ArraySpec) -> Block:
        """A copy in an ordinary layout."""
        x = Block(spec)
        for part, dealt, own in self._rounds(x):
            source = Block(dealt, own.astype(spec.dtype, copy=False))
            part.local[...] = resharded(source, part.spec.sharding).local
        return x

    def transposed(self, widest: int) -> Cyclic:
        mesh, dtype = line(self.place.size)._at(self.place), self.local.dtype
        splits = [Split.balanced(mesh, mesh.names, len(self.local)), Split.whole(self.columns)]
        turned = self.collected(assembled(mesh, splits, dtype)).local.T
        return Cyclic.dealt(Block(assembled(mesh, splits[::-1], dtype), turned), dtype, widest)

    def holding(self, local: Array) -> Cyclic:
        """Another matrix with these columns, such as some of this one's rows."""
        return replace(self, local=local)

    @cached_property
    def team(self) -> Team:
        return Team(self.place.communicator, self.place)

    @cached_property
    def mine(self) -> Array:
        """The numbers of this rank's columns."""
        return np.flatnonzero(self.owner(np.arange(self.columns)) == self.place.rank)

    def owner(self, column: Any) -> Any:
        return column // self.width % self.place.size

    def before(self, column: int) -> int:
        """How many of this rank's columns lie to the left of that one."""
        return int(self.mine.searchsorted(column))

    def panels(self, count: int | None = None) -> list[range]:
        """Of the first `count` columns, or of all."""
        columns = range(self.columns if count is None else count)
        return [columns[start : start + self.width] for start in columns[:: self.width]]

    def part(self, start: int, stop: int | None = None) -> Array:
        """A view of what this rank has of these columns."""
        return self.local[:, self.before(start) : None if stop is None else self.before(stop)]

    def shared(self, rows: range, panel: range) -> Array:
        """Part of a panel, in every rank's host memory. It must not be written."""
        part = self.part(panel.start, panel.stop)[rows.start : rows.stop]
        shape = len(rows), len(panel)
        return self.team.broadcast(
            self.owner(panel.start), shape, part.dtype, lambda: to_host(part)
        )

    def set_diagonal(self, values: Array) -> None:
        adopt = self.place.buffers.adopt
        self.local[adopt(self.mine), adopt(np.arange(len(self.mine)))] = adopt(values[self.mine])

    def diagonal(self) -> Array:
        """On every rank's host."""
        adopt, values = self.place.buffers.adopt, np.zeros(self.columns, self.local.dtype)
        values[self.mine] = to_host(self.local[adopt(self.mine), adopt(np.arange(len(self.mine)))])
        return self.team.merged(values)

    def _rounds(self, x: Block) -> Iterator[tuple[Block, ArraySpec, Array]]:
        """A panel for each rank is an ordinary layout: that part of `x`, the layout, and our panel."""
        size, rows = self.place.size, len(self.local)
        mesh = line(size)._at(self.place)
        for start in range(0, self.columns, size * self.width):
            columns = range(start, min(start + size * self.width, self.columns))
            offsets = tuple(min(n * self.width, len(columns)) for n in range(size + 1))
            spec = assembled(mesh, [Split.whole(rows), Split(mesh.names, offsets)], x.spec.dtype)
            part = slice_p.run((x,), {"index": (range(rows), columns)})
            yield part, spec, self.part(columns.start, columns.stop)
