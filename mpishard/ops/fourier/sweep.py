"""Runs passes over a block in strips, so that each strip meets all of them while it is in cache."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import (
    Box,
    Index,
    Shape,
    index_of,
    overlap,
    relative,
    shifted,
    size_of,
    whole,
)
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Frame
from mpishard.ops.fourier.roots import twiddles
from mpishard.ops.fourier.stages import Pass, Twiddle

_LEAST_STRIP, _MOST_STRIP = 512 << 10, 1100 << 10
"""In bytes. Larger strips spare calls, but their temporaries must stay small beside the block."""
_MOST_PLANE_BYTES = 2 << 20
_LEAST_RUN = 8
"""Elements along the last dimension, so that a strip of columns uses its cache lines in full."""


def grouped(spec: ArraySpec, passes: Sequence[Pass], device: str) -> Iterator[tuple[Pass, ...]]:
    """The passes of each sweep: as many as act within a plane that fits the cache."""
    group: list[Pass] = []
    for each in passes:
        lengths = {p.axis: max(p.length, spec.shape[p.axis]) for p in (*group, each)}
        plane = prod(lengths.values()) * np.result_type(spec.dtype, 1j).itemsize
        if group and device == "cpu" and plane > _MOST_PLANE_BYTES:
            yield tuple(group)
            group.clear()
        group.append(each)
    if group:
        yield tuple(group)


class Sweep:
    """Takes a rank's block of `source` to its block of `result`, which is split alike."""

    def __init__(
        self, source: ArraySpec, result: ArraySpec, passes: Sequence[Pass], twiddle: Twiddle | None
    ) -> None:
        self._passes, self._twiddle, self._frame = passes, twiddle, Frame.of(result)
        self._buffers = self._frame.place.buffers
        self._keeps_size = source[:2] == result[:2]
        shape, axes = self._frame.shape, {each.axis for each in passes}
        self._strips = [whole(shape)] if prod(shape) else []
        if self._strips and self._buffers.device == "cpu":
            plane = prod(max(source.shape[axis], shape[axis]) for axis in axes)
            self._strips = _strips(shape, axes, plane, result.dtype.itemsize)
        self._reads = [
            tuple(
                slice(None) if dim in axes else elements
                for dim, elements in enumerate(index_of(strip))
            )
            for strip in self._strips
        ]
        self.in_strips = len(self._strips) > 1
        self.deal_to([whole(shape)])

    def deal_to(self, boxes: Sequence[Box]) -> None:
        """Say which boxes of the result `into` will be given arrays for."""
        self._writes = [list(_shares(strip, boxes)) for strip in self._strips]

    def __call__(self, x: Array, spare: bool) -> Array:
        """A `spare` block is a temporary, which may be overwritten or become the result."""
        if len(self._strips) == 1:
            found = self._transformed(x, self._strips[0], spare)
            return self._frame.own(found, () if spare else (x,))
        out = x if spare and self._keeps_size else self._frame.allocate()
        self.into(x, spare, [out])
        return out

    def into(self, x: Array, spare: bool, patches: Sequence[Array]) -> None:
        for strip, read, writes in zip(self._strips, self._reads, self._writes):
            if self.in_strips and x[read].flags.c_contiguous:
                _prefetch(x[read])
            found = self._transformed(x[read], strip, spare)
            if patches[0] is x and self._buffers.same_elements(found, x[read]):
                continue  # It was transformed in place.
            for number, there, here in writes:
                patches[number][there] = found[here]

    @np.errstate(all="ignore")  # An error would be raised on some ranks only.
    def _transformed(self, x: Array, strip: Box, spare: bool) -> Array:
        for kind, axis, n, norm in self._passes:
            x, spare = self._buffers.fft(kind, x, n, axis, norm, spare), True
        if self._twiddle:
            axis, n, sign = self._twiddle
            rows, columns = (
                shifted(strip[dim], self._frame.box[dim].start) for dim in (axis, axis + 1)
            )
            factors = twiddles(self._buffers.xp, rows, columns, n, sign, x.dtype)
            x *= factors[(..., *[None] * (x.ndim - axis - 2))]
        return x


def _prefetch(elements: Array) -> None:
    """The FFT libraries gather a few lines at a time, and would wait for memory at each."""
    elements.view(f"u{min(elements.itemsize, 8)}").max()


def _strips(shape: Shape, whole_axes: set[int], plane: int, itemsize: int) -> list[Box]:
    strip = min(max(prod(shape) * itemsize // 16, _LEAST_STRIP), _MOST_STRIP) // itemsize
    room, counts = strip // plane, [1] * len(shape)
    for dim in reversed(range(len(shape))):
        if dim not in whole_axes:
            least = _LEAST_RUN if dim == len(shape) - 1 and plane <= strip else 1
            counts[dim] = max(1, round(shape[dim] / max(room, least)))
            room = room * counts[dim] // shape[dim]
    ranges = (
        [range(length * i // count, length * (i + 1) // count) for i in range(count)]
        for length, count in zip(shape, counts)
    )
    return list(product(*ranges))


def _shares(strip: Box, boxes: Sequence[Box]) -> Iterator[tuple[int, Index, Index]]:
    """Each box that the strip meets, and where their common elements lie in the box and in the strip."""
    for number, box in enumerate(boxes):
        if size_of(common := tuple(map(overlap, strip, box))):
            yield number, index_of(relative(common, box)), index_of(relative(common, strip))
