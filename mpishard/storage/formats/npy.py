"""NumPy's .npy format: a header, and then the elements in C or Fortran order."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from mpishard.arrays.core.aliases import c_strides
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, Shape, shape_of
from mpishard.planner.printing import array_text
from mpishard.storage.formats.interface import (
    Entry,
    Labels,
    Raw,
    Refusal,
    Target,
    Writes,
    through_draft,
)
from mpishard.storage.formats.slabs import SLAB_BYTES, slab_elements, slab_shape

MAX_HEADER_BYTES = 65_535
_CHEAPER_THAN_A_READ = 32 << 10  # Bytes between wanted elements.


def _checked_header(file: IO[bytes], size: int) -> tuple[Shape, np.dtype[Any], Raw]:
    try:
        shape, dtype, raw = _parsed(file)
    except Exception as error:  # NumPy's parser lets many kinds through.
        raise Refusal(
            f"it is not a .npy file, or is truncated or damaged ({str(error).splitlines()[0]:.200}).\n"
            "Give a whole file, as written by numpy.save or mpishard.save."
        ) from None
    needed = raw.offset + prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise Refusal(
            f"it is truncated. Its header describes {array_text(shape, dtype)}, which needs "
            f"{needed} bytes, but the file has {size}.\nCopy or write the file again."
        )
    return shape, dtype, raw


class NpyReader:
    def __init__(self, file: IO[bytes], size: int) -> None:
        try:
            self._header = _checked_header(file, size)
        except BaseException:
            file.close()
            raise
        self._file, self.close = file, file.close

    def labels(self) -> Labels:
        return Labels()

    def names(self) -> list[str]:
        return [""]

    def describe(self, name: str) -> Entry | None:
        shape, dtype, raw = self._header
        columns = None
        if raw.fortran_order:
            columns = slab_shape(shape[::-1], slab_elements(shape, dtype.itemsize, 1))[::-1]
        return None if name else Entry(shape, dtype, chunks=columns, raw=raw)

    def read(self, name: str, box: Box) -> Array:
        shape, dtype, (offset, fortran_order) = self._header
        if fortran_order:
            shape, box = shape[::-1], box[::-1]
        elements = np.empty(shape_of(box), dtype)
        strides = c_strides(shape, dtype.itemsize)
        start = offset + sum(taken.start * stride for taken, stride in zip(box, strides))
        self._fill(elements, start, [taken.step * stride for taken, stride in zip(box, strides)])
        return elements.T if fortran_order else elements

    def _fill(self, elements: Array, start: int, strides: list[int]) -> None:
        """In one read if the elements lie close together, else half by half."""
        span = elements.itemsize + sum((n - 1) * step for n, step in zip(elements.shape, strides))
        worth_reading = min(SLAB_BYTES, 2 * elements.nbytes + _CHEAPER_THAN_A_READ)
        if elements.size == 1 or span <= worth_reading:
            self._file.seek(start)
            data = self._file.read(span)
            elements[...] = np.ndarray(elements.shape, elements.dtype, data, 0, strides)
            return
        dim = next(dim for dim, length in enumerate(elements.shape) if length > 1)
        half = elements.shape[dim] // 2
        for first, part in zip((0, half), np.split(elements, [half], dim)):
            self._fill(part, start + first * strides[dim], strides)


def open_reader(path: str) -> NpyReader:
    return NpyReader(open(path, "rb"), os.path.getsize(path))


@contextmanager
def _open_draft(draft: str, target: Target) -> Iterator[Writes]:
    """One writer's slabs come in C order."""
    ((name, entry),) = target.arrays.items()
    with open(draft, "wb") as file:

        def write(box: Box, elements: Array) -> None:
            file.write(np.asarray(elements, entry.dtype).tobytes())

        file.write(header_bytes(entry.shape, entry.dtype))
        yield {name: write}


drafting = partial(through_draft, _open_draft)


def header_bytes(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    header = io.BytesIO()
    descr = _InAscii(npy_format.dtype_to_descr(dtype) if dtype.names else dtype.str)
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _parsed(file: IO[bytes]) -> tuple[Shape, np.dtype[Any], Raw]:
    version = npy_format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"unknown format version {version}")
    length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header has {length} bytes, and the limit is {MAX_HEADER_BYTES}")
    # NumPy has no public reader for version 3, which differs from 2 only in being UTF-8.
    text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1")
    shape, dtype, fortran_order = _fields(text)
    return shape, dtype, Raw(file.tell(), fortran_order)


@lru_cache(maxsize=16)
def _fields(text: str) -> tuple[Shape, np.dtype[Any], bool]:
    """A series of files has one header, and to parse it is slower than to read it."""
    escaped = text.encode("ascii", "backslashreplace")
    shape, fortran_order, dtype = npy_format.read_array_header_2_0(
        io.BytesIO(len(escaped).to_bytes(4, "little") + escaped), max_header_size=len(escaped)
    )
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} is negative")
    return shape, dtype, fortran_order


class _InAscii(NamedTuple):
    """Prints with escapes, so that field names in any script fit a version 1 header."""

    value: object

    def __repr__(self) -> str:
        return ascii(self.value)
