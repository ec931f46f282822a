"""NumPy's .npy format: a header, and then the cells in C or Fortran order."""

from __future__ import annotations

import io
import os
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from mpishard.layout.box import Shape
from mpishard.ops.block import Block
from mpishard.planner.printing import array_text
from mpishard.storage.raw import read_cells, write_cells

MAX_HEADER_BYTES = 65_535


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int
    """Where the cells start."""


def read_header(path: str) -> Header:
    if not os.path.exists(path):
        raise FileNotFoundError(
            f"cannot load {path!r}: there is no such file (from {os.getcwd()}).\n"
            "Check the name, and that every node sees the file system."
        )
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


def read_block(path: str, offset: int, fortran_order: bool, block: Block) -> None:
    # A Fortran-order file is a C-order file of the transpose.
    layout = block.layout.transposed() if fortran_order else block.layout
    read_cells(path, offset, layout, block.local.T if fortran_order else block.local, block.place)


def write_block(path: str, block: Block) -> None:
    header = io.BytesIO()
    dtype = block.spec.dtype
    descr = _InAscii(npy_format.dtype_to_descr(dtype) if dtype.names else dtype.str)
    fields = {"descr": descr, "fortran_order": False, "shape": block.spec.shape}
    npy_format.write_array_header_1_0(header, fields)
    write_cells(path, header.getvalue(), block.layout, block.local, block.place)


def _parsed(file: BinaryIO) -> Header:
    version = npy_format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"unknown format version {version}")
    length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header has {length} bytes, and the limit is {MAX_HEADER_BYTES}")
    # NumPy has no public reader for version 3, which differs from 2 only in being UTF-8.
    text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1")
    escaped = text.encode("ascii", "backslashreplace")
    shape, fortran_order, dtype = npy_format.read_array_header_2_0(
        io.BytesIO(len(escaped).to_bytes(4, "little") + escaped), max_header_size=len(escaped)
    )
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} is negative")
    return Header(shape, dtype, fortran_order, file.tell())


class _InAscii(NamedTuple):
    """Prints with escapes, so that field names in any script fit a version 1 header."""

    value: object

    def __repr__(self) -> str:
        return ascii(self.value)
