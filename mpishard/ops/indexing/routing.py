"""Leads each point of a lookup to the rank that owns its elements, a bounded batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.counted import CountedExchange
from mpishard.executor.runner import summarised
from mpishard.layout.box import Box, index_of, longest, shape_of, size_of, stretch, whole
from mpishard.ops.core import RunTimeStep
from mpishard.ops.core.plan import Step
from mpishard.ops.indexing.lookup import Lookup
from mpishard.ops.sharding.partition import Partition

_BATCH_BYTES = 512 << 10
_MOST_BATCHES = 64


class Router:
    """A row is all that one point selects of a block. A block's rows are numbered in C order."""

    def __init__(self, lookup: Lookup, divided: Partition, place: Place, exchanges: bool) -> None:
        table, selection = divided.wanted(0), divided.result(0)
        self._lookup, self._layout, self._buffers = lookup, table.layout, place.buffers
        self._xp, self._communicator = place.buffers.xp, place.communicator
        axes = tuple(axis for dim in lookup.indexed for axis in table.layout.axes[dim])
        self.is_split = bool(axes)
        """Whether a point's row may be on another rank."""
        self.exchanges = exchanges and self.is_split
        self._group = place.communicator.subgroup(divided.mesh, axes) if self.exchanges else None
        members = place.communicator.members(divided.mesh, axes)
        self.member = None if members is None else members.index(place.rank)
        self.box: Box = selection.layout.box(place.rank)[lookup.grid.start : lookup.grid.stop]
        """This rank's points."""
        offsets = selection.layout.offsets[lookup.grid.start : lookup.grid.stop]
        most = prod(map(longest, offsets))
        load = selection.layout.largest_block * table.dtype.itemsize + 8 * most
        self.batch_count = max(min(load // _BATCH_BYTES, most, _MOST_BATCHES), 1)

    def exchanging(self) -> AbstractContextManager[None]:
        """All batches are one step to a profile."""
        return summarised(self._communicator, "exchange") if self.exchanges else nullcontext()

    def batches(self, count: int) -> Iterator[range]:
        total = size_of(self.box)
        return (range(total * n // count, total * (n + 1) // count) for n in range(count))

    def part(self, elements: Array, batch: range) -> Array:
        """A row for each point of the batch, of an array whose first dimensions fit the grid."""
        grid, xp = shape_of(self.box), self._xp
        row = elements.shape[len(grid) :]
        elements = xp.broadcast_to(elements, grid + row)
        boxes = list(stretch(whole(grid), batch.start, batch.stop))
        parts = [elements[index_of(box)].reshape((size_of(box), *row)) for box in boxes]
        if len(parts) == 1:
            return parts[0]  # type: ignore[no-any-return]
        found: Array = xp.concatenate(parts) if parts else xp.empty((0, *row), elements.dtype)
        return found

    def locate(self, block: Array, coordinates: Sequence[Array], batch: range) -> tuple[Any, Array]:
        """For each point, the member that owns its row, and that row's number there."""
        xp, lookup = self._xp, self._lookup
        members, rows = 0, None
        for dim, coordinate in zip(lookup.addressed, coordinates):
            elements, length = self.part(coordinate, batch).astype(np.intp), block.shape[dim]
            if dim in lookup.indexed:
                if elements.size and int(elements.min()) < 0:
                    elements %= lookup.table[dim]
                if self._layout.axes[dim]:
                    offsets = xp.asarray(self._layout.offsets[dim])
                    owners = xp.searchsorted(offsets[1:], elements, "right")
                    elements -= offsets[owners]
                    members = members * (len(offsets) - 1) + owners
                    length = 1 if rows is None else xp.diff(offsets)[owners]
            rows = elements if rows is None else rows * length + elements
        assert rows is not None
        return members, rows

    def connect(self, members: Array) -> tuple[CountedExchange, Array]:
        """The exchange with these members, and the order in which it takes the points."""
        xp, group = self._xp, self._group
        assert group is not None
        counts = [0] * group.size
        if members.size:
            counts = xp.bincount(members, minlength=group.size).tolist()
        # NumPy sorts integers of up to 16 bits by radix, several times faster.
        order = xp.argsort(members.astype(np.min_scalar_type(group.size)), kind="stable")
        return CountedExchange(group, self._buffers, counts), order

    def rows_of(self, block: Array, rows: Array) -> tuple[Array, Any]:
        """A view of a block of the table, and the index that takes these rows out of it."""
        count = len(self._lookup.addressed)
        elements = in_front(block, self._lookup.addressed)
        if count == 1:
            return elements, rows
        if elements.flags.c_contiguous:
            return elements.reshape((prod(elements.shape[:count]), *elements.shape[count:])), rows
        if not rows.size:
            return elements, (rows,) * count
        return elements, tuple(self._xp.unravel_index(rows, elements.shape[:count]))


def in_front(elements: Array, dims: range) -> Array:
    return elements.transpose((*dims, *range(dims.start), *range(dims.stop, elements.ndim)))


def routed_steps(lookup: Lookup, divided: Partition, exchanges: bool) -> list[Step]:
    """What brings the operands, and then the points whose rows lie on other ranks."""
    routed = exchanges and any(divided.wanted(0).layout.axes[dim] for dim in lookup.indexed)
    return [*divided.fetches, *[RunTimeStep.exchange(divided.result(0))] * routed]
