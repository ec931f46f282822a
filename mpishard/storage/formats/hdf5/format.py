"""HDF5 and netCDF 4, through a plain build of h5py: every rank reads, and the first one writes."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

import h5py
import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box
from mpishard.storage.formats.hdf5.defining import defined
from mpishard.storage.formats.hdf5.reader import NETCDF_MARK, Hdf5Reader, has_netcdf_marks, opened
from mpishard.storage.formats.interface import (
    Draft,
    Target,
    Write,
    Writes,
    has_content,
    on_first_rank,
    through_draft,
)
from mpishard.storage.formats.patching import Overlay, patching
from mpishard.storage.formats.registry import format_to_write, superblock_of

_CHEAP_TO_COPY = 256 << 10  # Bytes.

open_reader = Hdf5Reader


def is_netcdf(path: str) -> bool:
    with opened(path) as file:
        return has_netcdf_marks(file)


def drafting(
    target: Target, communicator: Communicator
) -> AbstractContextManager[Mapping[str, Draft]]:
    if communicator.on_first_rank(lambda: _only_adds(target)):
        return on_first_rank(partial(_in_place, target), target, communicator)
    return through_draft(_open_draft, target, communicator)


def _only_adds(target: Target) -> bool:
    """HDF5 forgets the room of a removed array when it closes the file, so replacing takes a copy."""
    if target.mode == "replace" or not has_content(target.path):
        return False
    status = os.stat(target.path)
    if status.st_size <= _CHEAP_TO_COPY or status.st_nlink > 1:
        return False
    with closing(Hdf5Reader(target.path)) as reader:
        return not any(map(reader.describe, target.arrays))


@contextmanager
def _in_place(target: Target) -> Iterator[Writes]:
    def checked(overlay: Overlay, write: Write, box: Box, elements: Array) -> None:
        write(box, elements)
        overlay.check()

    with patching(target.path, _end_of(target.path)) as overlay, h5py.File(overlay, "r+") as file:
        writes = defined(file, target, format_to_write(target.path) == "netcdf")
        yield {name: partial(checked, overlay, write) for name, write in writes.items()}


@contextmanager
def _open_draft(draft: str, target: Target) -> Iterator[Writes]:
    for_netcdf = format_to_write(target.path) == "netcdf"
    if target.mode != "replace" and has_content(target.path) and _holds_more(target):
        file = h5py.File(shutil.copyfile(target.path, draft), "r+", locking=False)
    else:  # The netCDF library changes only a file that keeps the order of its members.
        file = h5py.File(draft, "w", locking=False, track_order=True)
    with file:
        if for_netcdf and not len(file) and NETCDF_MARK not in file.attrs:
            file.attrs[NETCDF_MARK] = np.bytes_(f"version=2,hdf5={h5py.version.hdf5_version}")
        yield defined(file, target, for_netcdf)


def _holds_more(target: Target) -> bool:
    with opened(target.path) as file:
        members: Iterator[tuple[str, Any]] = iter(file.items())
        others = (
            name not in target.arrays or isinstance(node, h5py.Group) for name, node in members
        )
        return bool(set(file.attrs) - {NETCDF_MARK} or file.userblock_size or any(others))


def _end_of(path: str) -> int:
    """Where the superblock says that the file ends. A killed save may have left more bytes."""
    with open(path, "rb") as file:
        file.seek(superblock_of(path) or 0)
        block = file.read(128)
    width, first = (block[9], 12) if block[8] >= 2 else (block[13], 24 + 4 * block[8])
    base, _, end = (
        int.from_bytes(block[at : at + width], "little")
        for at in range(first, first + 3 * width, width)
    )
    return end - base + (superblock_of(path) or 0)
