"""NumPy's .npy format: a header, and then the elements in C or Fortran order."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from mpishard.arrays.core.aliases import c_strides
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, Shape, shape_of
from mpishard.ops.core import Block
from mpishard.planner.printing import array_text
from mpishard.storage.formats.interface import Draft, Entry, Raw, Target, Write, through_first_rank
from mpishard.storage.formats.raw import read_elements, write_elements
from mpishard.storage.formats.slabs import SLAB_BYTES, slab_elements, slab_shape

MAX_HEADER_BYTES = 65_535
_CHEAPER_THAN_A_READ = 32 << 10  # Bytes between wanted elements.


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int
    """Where the elements start."""


def _checked_header(path: str) -> Header:
    with open(path, "rb") as file:
        try:
            header = _parsed(file)
        except Exception as error:  # NumPy's parser lets many kinds through.
            file.seek(0)
            advice = (
                "It is a zip archive, as .npz files are: save the array in it with numpy.save."
                if file.read(2) == b"PK"
                else "Give a whole file, as written by numpy.save or mpishard.save."
            )
            raise ValueError(
                f"cannot load {path!r}: it is not a .npy file, or is truncated or damaged "
                f"({str(error).splitlines()[0]:.200}).\n{advice}"
            ) from None
        size = file.seek(0, os.SEEK_END)
    needed = header.offset + prod(header.shape) * header.dtype.itemsize
    if size < needed and not header.dtype.hasobject:
        raise ValueError(
            f"cannot load {path!r}: it is truncated. Its header describes "
            f"{array_text(header.shape, header.dtype)}, which needs {needed} bytes, but the file "
            f"has {size}.\nCopy or write the file again."
        )
    return header


def read_block(path: str, raw: Raw, block: Block) -> None:
    offset, fortran_order = raw
    # A Fortran-order file is a C-order file of the transpose.
    layout = block.layout.transposed() if fortran_order else block.layout
    read_elements(
        path, offset, layout, block.local.T if fortran_order else block.local, block.place
    )


def write_block(path: str, block: Block) -> None:
    header = _header_bytes(block.spec.shape, block.spec.dtype)
    write_elements(path, header, block.layout, block.local, block.place)


class NpyReader:
    def __init__(self, path: str) -> None:
        self._header = _checked_header(path)
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.close = self._file.close

    def names(self) -> list[str]:
        return [""]

    def describe(self, name: str) -> Entry | None:
        shape, dtype, fortran_order, offset = self._header
        entry = Entry(shape, dtype, raw=Raw(offset, fortran_order))
        if fortran_order:
            columns = slab_shape(shape[::-1], slab_elements(shape, dtype.itemsize, 1))[::-1]
            entry = entry._replace(chunks=columns)
        return None if name else entry

    def read(self, name: str, box: Box) -> Array:
        shape, dtype, fortran_order, offset = self._header
        if fortran_order:
            shape, box = shape[::-1], box[::-1]
        elements = np.empty(shape_of(box), dtype)
        strides = c_strides(shape, dtype.itemsize)
        start = offset + sum(taken.start * stride for taken, stride in zip(box, strides))
        self._fill(elements, start, [taken.step * stride for taken, stride in zip(box, strides)])
        return elements.T if fortran_order else elements

    def _fill(self, elements: Array, start: int, strides: list[int]) -> None:
        """In one read if the elements lie close together, else half by half."""
        span = elements.itemsize + sum(
            (n - 1) * stride for n, stride in zip(elements.shape, strides)
        )
        if elements.size == 1 or span <= min(
            SLAB_BYTES, 2 * elements.nbytes + _CHEAPER_THAN_A_READ
        ):
            data = os.pread(self._file.fileno(), span, start)
            elements[...] = np.ndarray(elements.shape, elements.dtype, data, 0, strides)
            return
        dim = next(dim for dim, length in enumerate(elements.shape) if length > 1)
        half = elements.shape[dim] // 2
        for first, part in zip((0, half), np.split(elements, [half], dim)):
            self._fill(part, start + first * strides[dim], strides)


open_reader = NpyReader


def drafting(target: Target, communicator: Communicator) -> AbstractContextManager[Draft]:
    return through_first_rank(target, communicator, _open_draft)


@contextmanager
def _open_draft(draft: str, target: Target) -> Iterator[Write]:
    """One writer's slabs come in C order."""
    with open(draft, "wb") as file:

        def write(box: Box, elements: Array) -> None:
            file.write(np.asarray(elements, target.entry.dtype).tobytes())

        file.write(_header_bytes(target.entry.shape, target.entry.dtype))
        yield write


def _header_bytes(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    header = io.BytesIO()
    descr = _InAscii(npy_format.dtype_to_descr(dtype) if dtype.names else dtype.str)
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _parsed(file: BinaryIO) -> Header:
    version = npy_format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"unknown format version {version}")
    length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header has {length} bytes, and the limit is {MAX_HEADER_BYTES}")
    # NumPy has no public reader for version 3, which differs from 2 only in being UTF-8.
    text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1")
    return Header(*_fields(text), file.tell())


@lru_cache(
    maxsize=16
)  # A series of files has one header, and to parse it is slower than to read it.
def _fields(text: str) -> tuple[Shape, np.dtype[Any], bool]:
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
