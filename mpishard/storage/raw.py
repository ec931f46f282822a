"""Reads and writes an array whose cells lie in a file in C order.

Each rank handles one stretch of the file, a stripe at a time, and trades the stripe's cells with
their owners. So a tiled array costs a few large accesses, in bounded memory. Writers' stretches
end at aligned offsets, since NFS clients that share a page overwrite each other's bytes.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from math import prod
from typing import BinaryIO

import numpy as np

from mpishard.executor.buffers import Array, Buffers, Patchwork, to_host
from mpishard.executor.choice import lower
from mpishard.executor.context import Place
from mpishard.executor.runner import Task
from mpishard.layout.blocks import Layout
from mpishard.layout.box import index_of, shape_of, stretch, whole
from mpishard.planner.stripes import Restripe

_STRIPE_BYTES = 4 << 20
_ALIGNMENTS = (64 << 10, 1 << 20)  # The largest page; and, for larger files, Lustre's stripe.


def read_cells(path: str, offset: int, layout: Layout, local: Array, place: Place) -> None:
    """Fill each rank's `local` from the cells that start at `offset`."""
    dtype, buffers = local.dtype, place.buffers
    with _opened(path, "rb", place) as attempt:
        if not any(layout.axes[1:]):  # Each block is one stretch already.
            box = layout.box(place.rank)
            first = box[0].start * prod(layout.shape[1:]) if box else 0
            attempt(_read_into, offset + first * dtype.itemsize, local, buffers)
            return
        count = prod(layout.shape)
        ends = [count * rank // place.size for rank in range(place.size + 1)]
        for stripes in _stripes(ends, max(1, _STRIPE_BYTES // max(dtype.itemsize, 1))):
            step, mine = Restripe(layout, stripes, dtype, collects=False), stripes[place.rank]
            cells = buffers.xp.empty(len(mine), dtype)
            attempt(_read_into, offset + mine.start * dtype.itemsize, cells, buffers)
            Task(
                lower(step, place.communicator, place.device),
                buffers,
                Patchwork.over(cells, step.boxes(place.rank)),
                local,
            ).run()
            del cells


def write_cells(path: str, header: bytes, layout: Layout, local: Array, place: Place) -> None:
    """Write the header and then the cells of each rank's `local`, and sync them."""
    dtype, buffers, offset = local.dtype, place.buffers, len(header)
    size = offset + prod(layout.shape) * dtype.itemsize

    def covering(stripe: range) -> range:
        """The cells that have a byte in a stripe of the file."""
        if not stripe or stripe.stop <= offset:
            return range(0)
        first = max(stripe.start - offset, 0) // dtype.itemsize
        return range(first, -((offset - stripe.stop) // dtype.itemsize))

    def write(file: BinaryIO, stripe: range, cells: Array) -> None:
        data = to_host(cells).view(np.uint8) if cells.nbytes else np.empty(0, np.uint8)
        first = offset + covering(stripe).start * dtype.itemsize
        file.seek(stripe.start)
        file.write(header[stripe.start : stripe.stop])
        file.write(data[max(stripe.start - first, 0) : max(stripe.stop - first, 0)].data)

    unit = _ALIGNMENTS[size // place.size >= _STRIPE_BYTES]
    ends = [min(round(size * rank / place.size / unit) * unit, size) for rank in range(place.size)]
    with _opened(path, "r+b", place) as attempt:
        for stripes in _stripes([*ends, size], _STRIPE_BYTES):
            step = Restripe(layout, tuple(map(covering, stripes)), dtype, collects=True)
            # Zeros, so that the padding of a structured dtype leaks no memory into the file.
            cells = (buffers.xp.zeros if dtype.names else buffers.xp.empty)(
                len(step.stripes[place.rank]), dtype
            )
            Task(
                lower(step, place.communicator, place.device),
                buffers,
                local,
                Patchwork.over(cells, step.boxes(place.rank)),
            ).run()
            attempt(write, stripes[place.rank], cells)
            del cells
        attempt(_sync)


def _stripes(ends: list[int], length: int) -> Iterator[tuple[range, ...]]:
    """Round by round, the next stripe of each rank's stretch."""
    stretches = [range(start, stop) for start, stop in pairwise(ends)]
    for first in range(0, max(map(len, stretches)), length):
        yield tuple(each[first : first + length] for each in stretches)


@contextmanager
def _opened(path: str, mode: str, place: Place) -> Iterator[Callable[..., None]]:
    """Gives `attempt(action, *arguments)`, which calls `action(file, *arguments)`.

    A rank whose file fails must still trade its stripes, or the others would wait for it. So its
    first error is held back, and raised on all ranks at the end.
    """
    files: list[BinaryIO] = []
    errors: list[Exception] = []

    def attempt(action: Callable[..., None], *arguments: object) -> None:
        try:
            if not errors:
                action(files[0], *arguments)
        except (OSError, ValueError) as error:
            errors.append(error)

    def finish() -> None:
        stack.close()
        if errors:
            raise errors[0]

    with ExitStack() as stack:
        place.communicator.agree(lambda: files.append(stack.enter_context(open(path, mode))))  # type: ignore[arg-type]
        yield attempt
        place.communicator.agree(finish)


def _read_into(file: BinaryIO, start: int, cells: Array, buffers: Buffers) -> None:
    """Fill `cells` in C order: directly if they are contiguous on the host, else part by part."""
    file.seek(start)
    if not cells.nbytes or (buffers.device == "cpu" and cells.flags.c_contiguous):
        _fill(file, cells)
        return
    length = max(1, _STRIPE_BYTES // cells.itemsize)
    for first in range(0, cells.size, length):
        for box in stretch(whole(cells.shape), first, min(first + length, cells.size)):
            part = np.empty(shape_of(box), cells.dtype)
            _fill(file, part)
            cells[index_of(box)] = buffers.adopt(part)


def _fill(file: BinaryIO, cells: Array) -> None:
    if cells.nbytes and file.readinto(cells.reshape(-1).view(np.uint8)) != cells.nbytes:  # type: ignore[attr-defined]
        raise ValueError(
            f"cannot load {file.name!r}: it was truncated while it was being read.\n"
            "Wait until whatever writes it has finished."
        )


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
