"""How a window slides along one dimension, in XLA's terms, and which elements it meets there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd
from typing import Any, NamedTuple

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, Index
from mpishard.ops.core.primitive import record
from mpishard.ops.sharding.rule import Label, Window


@record
class Sliding(NamedTuple):
    """The elements are set `spacing` apart and padded; the window's taps are `dilation` apart."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    spacing: int = 1
    dilation: int = 1

    @property
    def extent(self) -> int:
        """From the first tap to the last."""
        return _dilated(self.size, self.dilation)

    def padded(self, length: int) -> int:
        return self.low + _dilated(length, self.spacing) + self.high

    def count(self, length: int) -> int:
        """How many windows fit into an operand of this length."""
        return max((self.padded(length) - self.extent) // self.stride + 1, 0)

    def window(self, label: Label) -> Window:
        """The elements that a window reads."""
        return Window(label, self.extent, self.stride, self.low, self.spacing)

    def readers(self, label: Label) -> Window:
        """The windows that read an element."""
        return Window(label, self.extent, self.spacing, self.extent - 1 - self.low, self.stride)

    def covered(self, windows: range) -> range:
        """The positions under these windows, holes included. The operand's first element is at 0."""
        return Window(None, self.extent, self.stride, self.low).reach(windows)

    def hits(self, windows: range, held: range) -> list[Hit]:
        """For each tap that meets any of the elements `held`: in which windows, and which of them."""
        found = []
        for tap in range(self.size):
            first = windows.start * self.stride - self.low + tap * self.dilation
            positions = range(first, first + len(windows) * self.stride, self.stride)
            if met := _meeting(positions, held, self.spacing):
                found.append(Hit(tap, *met))
        return found


class Hit(NamedTuple):
    tap: int
    windows: slice
    elements: slice


def taps(
    slidings: Sequence[Sliding], windows: Box, held: Box
) -> Iterator[tuple[int, Index, Index]]:
    """The `hits` of all dimensions at once, in row-major order, with the taps numbered in it."""
    for hits in product(*map(Sliding.hits, slidings, windows, held)):
        number = 0
        for sliding, hit in zip(slidings, hits):
            number = number * sliding.size + hit.tap
        yield number, (*(hit.windows for hit in hits), ...), (*(hit.elements for hit in hits), ...)


def spread(target: Array, x: Array, slidings: Sequence[Sliding], positions: Box, held: Box) -> None:
    """Copies elements to their positions, along the last dimensions. Holes and padding stay."""
    spacings = (sliding.spacing for sliding in slidings)
    met: list[Any] = list(map(_meeting, positions, held, spacings))
    if all(met):
        target[(..., *(each[0] for each in met))] = x[(..., *(each[1] for each in met))]


def _meeting(positions: range, held: range, spacing: int) -> tuple[slice, slice] | None:
    """Which of the positions fall on elements that are held, and on which of those."""
    step = positions.step
    start = max(-(-(held.start * spacing - positions.start) // step), 0)
    stop = min(((held.stop - 1) * spacing - positions.start) // step + 1, len(positions))
    period = spacing // gcd(step, spacing)
    first = next((i for i in range(start, stop)[:period] if positions[i] % spacing == 0), None)
    if first is None:
        return None
    met = positions[first:stop:period]
    elements = slice(met[0] // spacing - held.start, met[-1] // spacing - held.start + 1)
    return slice(first, stop, period), slice(elements.start, elements.stop, met.step // spacing)


def _dilated(length: int, dilation: int) -> int:
    return (length - 1) * dilation + 1 if length else 0
