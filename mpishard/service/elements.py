"""Reads and writes a few elements for the client. Only their owners take part, and nothing is planned.

That keeps a script quick which walks a large array, with a new index at every step.
"""

from __future__ import annotations

import marshal
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.layout.blocks import Layout
from mpishard.layout.slicing import BasicIndex
from mpishard.ops.core import Block

if TYPE_CHECKING:
    from mpishard.executor.transport.workers import Workers

_INLINE_BYTES = 2048  # So many fit into a notice, beside any index.
_Piece: TypeAlias = tuple[tuple[int, ...], tuple[Any, ...], tuple[slice, ...]]
"""A block's name, an index into it with tuples for slices, and where that lies in the selection."""


class Elements:
    """Rank 0 calls `read` and `write`, with an index that has an entry for each dimension."""

    def __init__(self, workers: Workers, held: Mapping[str, Any]) -> None:
        self._workers, self._held = workers, held

    def read(self, name: str, index: BasicIndex) -> Array:
        block: Block = self._held[name]
        found = np.empty([len(each) for each in index if type(each) is range], block.spec.dtype)
        own, asked = [], []
        for at, local, place in _pieces(block.layout, index):
            if rank := min(block.layout.holders[at].tolist()):
                self._workers.tell(rank, marshal.dumps((name, local, None)))
                asked.append((rank, found[place] if place else found))
            else:
                own.append((local, place))
        for local, place in own:
            found[place] = to_host(block.local[_index(local)])
        for rank, part in asked:
            room = part if part.flags.c_contiguous else np.empty_like(part, order="C")
            self._workers.receive(rank, _bytes(room))
            if room is not part:
                part[...] = room
        return found

    def write(self, name: str, index: BasicIndex, values: Array) -> None:
        """`values` has the array's dtype, and the selection's shape or none."""
        block: Block = self._held[name]
        own = None
        for at, local, place in _pieces(block.layout, index):
            part = values[place] if values.ndim else values
            for rank in block.layout.holders[at].tolist():
                if not rank:
                    own = local, part
                    continue
                inline = part.tobytes() if part.nbytes <= _INLINE_BYTES else b""
                self._workers.tell(rank, marshal.dumps((name, local, (part.shape, inline))))
                if not inline:
                    self._workers.send(rank, _bytes(np.ascontiguousarray(part)))
        if own:
            _store(block, *own)

    def serve(self, notice: memoryview) -> None:
        """Another rank's part."""
        name, local, written = marshal.loads(notice)
        block: Block = self._held[name]
        if written is None:
            self._workers.send(0, _bytes(np.ascontiguousarray(to_host(block.local[_index(local)]))))
            return
        values = np.ndarray(written[0], block.spec.dtype, written[1] or None)
        if not written[1]:
            self._workers.receive(0, _bytes(values))
        _store(block, local, values)


def _pieces(layout: Layout, index: BasicIndex) -> list[_Piece]:
    pieces: list[_Piece] = [((), (), ())]
    for entry, offsets in zip(index, layout.offsets, strict=True):
        if type(entry) is int:
            n = bisect_right(offsets, entry) - 1
            pieces = [
                ((*at, n), (*local, entry - offsets[n]), place) for at, local, place in pieces
            ]
            continue
        assert type(entry) is range
        parts = _parts(entry, offsets)
        pieces = [
            ((*at, n), (*local, own), (*place, where))
            for at, local, place in pieces
            for n, own, where in parts
        ]
    return pieces


def _parts(entry: range, offsets: tuple[int, ...]) -> list[tuple[int, Any, slice]]:
    """For each block along a dimension that has some of the elements."""
    if not entry:
        return []
    ascending, parts = entry if entry.step > 0 else entry[::-1], []
    for n in range(bisect_right(offsets, ascending[0]) - 1, bisect_right(offsets, ascending[-1])):
        low, high = 0, len(entry)
        if len(offsets) > 2:
            low, high = bisect_left(ascending, offsets[n]), bisect_left(ascending, offsets[n + 1])
        if entry.step < 0:
            low, high = len(entry) - high, len(entry) - low
        if low < high:
            first = entry[low] - offsets[n]
            stop = first + (high - low) * entry.step
            parts.append((n, (first, stop if stop >= 0 else None, entry.step), slice(low, high)))
    return parts


def _index(local: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*[each if type(each) is int else slice(*each) for each in local], ...)


def _store(block: Block, local: tuple[Any, ...], values: Array) -> None:
    block.before_write()
    block.local[_index(local)] = block.place.buffers.adopt(values)


def _bytes(array: Array) -> Array:
    return np.ndarray(array.nbytes, np.uint8, array)
