"""Reads and writes an array whose elements lie in a file in C order.

Each rank handles one stretch of the file, a stripe at a time, and trades the stripe's elements with
their owners. So a tiled array costs a few large accesses, in bounded memory. Writers' stretches
end at aligned offsets, since NFS clients that share a page overwrite each other's bytes.
Blocks of whole rows need next to no trading, and go straight between memory and the file.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any, BinaryIO

import numpy as np

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, Buffers, Elements, Patchwork, to_host
from mpishard.executor.runner import Task
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, Shape, index_of, whole
from mpishard.ops.core import Block
from mpishard.planner.stripes import Restripe, first_element, stripes_of
from mpishard.storage.formats.interface import Raw

_STRIPE_BYTES = 4 << 20
_SIEVE_BYTES = 2 << 20  # Rows that are read to pick a block's elements from stay in the cache.
_LEAST_RUN_BYTES = 8 << 10
_MOST_GAP_BYTES = 16 << 10  # To read more for nothing takes longer than another call.
_MOST_RUNS = 64  # In one call. More gain nothing.
_ALIGNMENTS = (64 << 10, 1 << 20)  # The largest page; and, for larger files, Lustre's stripe.


def read_block(path: str, raw: Raw, block: Block) -> None:
    """Fill each rank's block from the elements that lie as `raw` says."""
    layout, local, place, offset = block.layout, block.local, block.place, raw.offset
    if raw.fortran_order:  # Such a file is a C-order file of the transpose.
        layout, local = layout.transposed(), local.T
    dtype, buffers, shape = local.dtype, place.buffers, layout.shape
    # The ranks of one node share its page cache, and to read twice from that is faster than to trade.
    most_readers = 2 if len(set(place.communicator.nodes)) == 1 else 1
    with _opened(path, "rb", place) as attempt:
        if _blocks_across(layout) <= most_readers:
            attempt(_read_box, offset, shape, layout.box(place.rank), local, buffers)
            return
        count, length = prod(shape), max(1, _STRIPE_BYTES // max(dtype.itemsize, 1))
        ends = [count * rank // place.size for rank in range(place.size + 1)]
        room = buffers.empty((min(length, count),), dtype)
        for stripes in stripes_of(ends, length, layout):
            step, mine = Restripe(layout, stripes, dtype, collects=False), stripes[place.rank]
            elements = room[: len(mine)]
            attempt(_read_box, offset, (count,), (mine,), elements, buffers)
            trade(step, place, local, Patchwork.over(elements, step.boxes(place.rank)))


def write_block(path: str, header: bytes, block: Block) -> None:
    """Write the header and then the elements of each rank's block, and sync them."""
    layout, local, place = block.layout, block.local, block.place
    dtype, buffers, offset = local.dtype, place.buffers, len(header)
    size = offset + prod(layout.shape) * dtype.itemsize

    def covering(stripe: range) -> range:
        """The elements that have a byte in a stripe of the file."""
        if not stripe or stripe.stop <= offset:
            return range(0)
        first = max(stripe.start - offset, 0) // dtype.itemsize
        return range(first, -((offset - stripe.stop) // dtype.itemsize))

    def write(file: BinaryIO, stripe: range, elements: Array) -> None:
        data = to_host(elements).view(np.uint8) if elements.nbytes else np.empty(0, np.uint8)
        first = offset + covering(stripe).start * dtype.itemsize
        file.seek(stripe.start)
        file.write(header[stripe.start : stripe.stop])
        file.write(data[max(stripe.start - first, 0) : max(stripe.stop - first, 0)].data)
        start_syncing(file, stripe)

    unit = _ALIGNMENTS[size // place.size >= _STRIPE_BYTES]
    ends = [min(round(size * rank / place.size / unit) * unit, size) for rank in range(place.size)]
    # A structured dtype always goes through zeros, so that its padding leaks no memory.
    most = min(_STRIPE_BYTES // max(dtype.itemsize, 1) + 2, prod(layout.shape))
    room = (buffers.xp.zeros if dtype.names else buffers.xp.empty)(most, dtype)
    as_in_file = _blocks_across(layout) == 1 and local.flags.c_contiguous and not dtype.names
    own = local.reshape(-1) if as_in_file else room[:0]
    start = first_element(layout.box(place.rank), layout.shape)
    with _opened(path, "r+b", place) as attempt:
        for stripes in stripes_of([*ends, size], _STRIPE_BYTES, layout):
            step = Restripe(layout, tuple(map(covering, stripes)), dtype, collects=True)
            algorithm = algorithm_for(step, place.communicator, place.device)
            mine = step.stripes[place.rank]
            if start <= mine.start and mine.stop <= start + len(own):
                elements = own[mine.start - start : mine.stop - start]
                algorithm.drop_keeps()
            else:
                elements = room[: len(mine)]
            Task(algorithm, buffers, local, Patchwork.over(elements, step.boxes(place.rank))).run()
            attempt(write, stripes[place.rank], elements)
        attempt(_sync)


def trade(step: Restripe, place: Place, local: Elements, stripe: Patchwork) -> None:
    """Run a step between this rank's block and its stripe or slab, whichever way it goes."""
    ends = (local, stripe) if step.collects else (stripe, local)
    Task(algorithm_for(step, place.communicator, place.device), place.buffers, *ends).run()


def _blocks_across(layout: Layout) -> int:
    """How many blocks share a row. If only one, each block is one stretch of the file."""
    return prod(len(offsets) - 1 for offsets in layout.offsets[1:])


@contextmanager
def _opened(path: str, mode: str, place: Place) -> Iterator[Callable[..., None]]:
    """Gives `attempt(action, *arguments)`, which calls `action(file, *arguments)`.

    A rank whose file fails must still trade its stripes, or the others would wait for it. So its
    first error is held back, and raised on all ranks at the end.
    """
    errors: list[Exception] = []

    def attempt(action: Callable[..., None], *arguments: object) -> None:
        try:
            if not errors:
                action(file, *arguments)
        except (OSError, ValueError) as error:
            errors.append(error)

    def finish() -> None:
        stack.close()
        if errors:
            raise errors[0]

    with ExitStack() as stack:
        file = place.communicator.on_every_rank(lambda: stack.enter_context(open(path, mode)))
        yield attempt
        place.communicator.agree(finish)


def _read_box(
    file: BinaryIO, offset: int, shape: Shape, box: Box, elements: Array, buffers: Buffers
) -> None:
    """Fill `elements` with a box: directly if they lie as in the file, else picked from its rows."""
    if not elements.nbytes:
        return
    if not shape:
        shape, box, elements = (1,), (range(1),), elements[None]
    row = prod(shape[1:]) * elements.itemsize
    starts = range(offset + box[0].start * row, offset + box[0].stop * row, row)
    on_host, run = buffers.device == "cpu", elements[:1]
    if on_host and box[1:] == whole(shape[1:]) and elements.flags.c_contiguous:
        _fill(file, starts[0], elements)
    elif row > _SIEVE_BYTES and len(shape) > 1:
        for start, each in zip(starts, elements):
            _read_box(file, start, shape[1:], box[1:], each, buffers)
    elif (
        on_host
        and run.flags.c_contiguous
        and box[2:] == whole(shape[2:])
        and _LEAST_RUN_BYTES <= run.nbytes <= _SIEVE_BYTES
    ):  # The box has one stretch of each row, which is worth a buffer of its own.
        skip = first_element(box[1:], shape[1:]) * elements.itemsize
        _scatter(file, starts[0] + skip, row, elements.reshape(len(elements), -1).view(np.uint8))
    else:
        height = min(len(elements), max(1, _SIEVE_BYTES // row))
        rows = np.empty((height, *shape[1:]), elements.dtype)
        wanted = rows[(slice(None), *index_of(box[1:]))]
        for first in range(0, len(elements), height):
            count = min(height, len(elements) - first)
            _fill(file, starts[first], rows[:count])
            elements[first : first + count] = buffers.adopt(wanted[:count])


def _fill(file: BinaryIO, start: int, elements: Array) -> None:
    file.seek(start)
    found = file.readinto(elements.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
    _check_length(file, found, elements.nbytes)


def _scatter(file: BinaryIO, start: int, step: int, runs: Array) -> None:
    """Fill runs of bytes that start `step` apart in the file. One call reads across short gaps."""
    gap, descriptor = step - runs.shape[1], file.fileno()
    if gap > _MOST_GAP_BYTES:
        found = (os.preadv(descriptor, (run,), start + n * step) for n, run in enumerate(runs))
        _check_length(file, sum(found), runs.nbytes)
        return
    waste = bytearray(gap)
    for first in range(0, len(runs), _MOST_RUNS):
        some = runs[first : first + _MOST_RUNS]
        buffers: list[Any] = [waste] * (2 * len(some) - 1)
        buffers[::2] = some
        length = os.preadv(descriptor, buffers, start + first * step)
        _check_length(file, length, len(some) * step - gap)


def _check_length(file: BinaryIO, found: int, wanted: int) -> None:
    if found != wanted:
        raise ValueError(
            f"cannot load {file.name!r}: it was truncated while it was being read.\n"
            "Wait until whatever writes it has finished."
        )


def start_syncing(file: BinaryIO, stripe: range) -> None:
    """Have the disk take a stripe while the next is gathered. Dirty pages stay in the cache."""
    if sys.platform == "linux" and stripe:
        os.posix_fadvise(file.fileno(), stripe.start, len(stripe), os.POSIX_FADV_DONTNEED)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
