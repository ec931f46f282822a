"""Keeps a window of a large array on the controller, while a script walks through that part of it.

A loop over elements, rows or columns then costs a message for each window, and not for each step.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.client import Client
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, Shape
from mpishard.layout.slicing import BasicIndex
from mpishard.numpy.sizes import limit

_WINDOW_BYTES = 1 << 20
_LEAST_STEPS = 4
"""A window must have room for so many."""
_ENOUGH_VISITS = 8
"""Fewer would not pay for the window, as in a step's boundary conditions."""


class Walk:
    """The small reads and writes of one array since it was last used in any other way.

    An index has an entry for each dimension.
    """

    def __init__(self, form: Callable[[], object], array: ShardedArray, remote: Client) -> None:
        self.form, self._array, self._remote = form, array, remote
        self.box: Box | None = None
        self.window: Array
        self.is_written = False
        self._candidate: Box | None = None
        self._visits = self._hits = 0

    def read(self, index: BasicIndex) -> Array:
        if (local := self._within_window(index)) is not None:
            return np.array(self.window[local])
        if self.is_written and self._meets_window(index):
            self._write_back()
        return self._remote.read(self._array._base, index)

    def write(self, index: BasicIndex, values: Array) -> None:
        target = self._array._writable()
        if (local := self._within_window(index)) is not None:
            self.window[local], self.is_written = values, True
            return
        if self._meets_window(index):
            self.end()
        self._remote.write(target, index, values)
        self._array._record_write()

    def element(self, key: tuple[Any, ...]) -> tuple[int, ...] | None:
        """Its place in the window, if the key is a single element there."""
        box, local = self.box, []
        if box is None or len(key) != len(box):
            return None
        for at, span in zip(key, box):
            if type(at) is not int or at not in span:
                return None
            local.append(at - span.start)
        self._hits += 1
        return tuple(local)

    def end(self) -> None:
        self._write_back()
        self.box = None

    def _write_back(self) -> None:
        if self.is_written and self.box:
            self._remote.write(self._array._writable(), self.box, self.window)
            self._array._record_write()
            self.is_written = False

    def _within_window(self, index: BasicIndex) -> tuple[Any, ...] | None:
        """The window moves when the walk steps over its edge, or keeps coming to one other place."""
        if self.box and (local := _local(index, self.box)) is not None:
            self._hits += 1
            return local
        if self._hits >= _ENOUGH_VISITS and self._meets_window(index, _LEAST_STEPS):
            self._visits = _ENOUGH_VISITS
        elif self._candidate and _local(index, self._candidate) is not None:
            self._visits += 1
        elif self._visits > 0:
            self._visits -= 1
        else:
            self._candidate = self._around(index)
        if self._visits < _ENOUGH_VISITS or _has_other_threads():
            return None
        box, self._candidate, self._visits, self._hits = self._around(index), None, 0, 0
        if box is None:
            return None
        self.end()
        self.window, self.box = self._remote.read(self._array._base, box), box
        return _local(index, box)

    def _meets_window(self, index: BasicIndex, reach: int = 0) -> bool:
        spans = zip(map(_span, index), self.box or ())
        return bool(self.box) and all(
            a.start < b.stop + reach and b.start < a.stop + reach for a, b in spans
        )

    def _around(self, index: BasicIndex) -> Box | None:
        """It grows most where the selection is thinnest, which is where a walk goes."""
        shape: Shape = self._array.shape
        room = min(_WINDOW_BYTES // max(self._array.itemsize, 1), limit.elements)
        spans = list(map(_span, index))
        lengths = list(map(len, spans))
        if not 0 < prod(lengths) * _LEAST_STEPS <= room:
            return None
        thinnest = min(lengths)
        dims = sorted((d for d, n in enumerate(lengths) if n == thinnest), key=shape.__getitem__)
        for done, dim in enumerate(dims):
            factor = (room / prod(lengths)) ** (1 / (len(dims) - done))
            lengths[dim] = min(shape[dim], int(thinnest * factor))
        box = []
        for span, length, whole, last in zip(spans, lengths, shape, self.box or spans):
            # Most of it lies ahead, if the walk has left an earlier one.
            behind = 1 / 8 if span.stop > last.stop else 7 / 8 if span.start < last.start else 1 / 2
            start = max(0, min(span.start - int((length - len(span)) * behind), whole - length))
            box.append(range(start, start + length))
        return tuple(box)


def _span(entry: Any) -> range:
    if type(entry) is int:
        return range(entry, entry + 1)
    return range(min(entry[0], entry[-1]), max(entry[0], entry[-1]) + 1) if entry else range(0)


def _local(index: BasicIndex, box: Box) -> tuple[Any, ...] | None:
    """None unless all of the selection lies in the box."""
    local: list[Any] = []
    for entry, span in zip(index, box):
        if type(entry) is int and entry in span:
            local.append(entry - span.start)
        elif type(entry) is range and entry and entry[0] in span and entry[-1] in span:
            stop = entry.stop - span.start
            local.append(slice(entry.start - span.start, stop if stop >= 0 else None, entry.step))
        else:
            return None
    return (*local, ...)


def _has_other_threads() -> bool:
    """One of them might write into a window that another is giving back."""
    me = threading.current_thread()
    return any(not each.daemon and each is not me for each in threading.enumerate())
