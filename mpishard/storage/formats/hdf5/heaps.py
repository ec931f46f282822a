"""Finds a damaged global heap, on which the HDF5 library would loop forever.

The heap holds the strings and dimensions among a file's attributes, in netCDF 4 too, and has no
checksum. So h5py first reads those through a file object that looks at each heap on its way.
"""

from __future__ import annotations

import io
import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

import h5py

from mpishard.storage.formats.interface import version_of

_SIGNATURE = b"GCOL\1"
_HEADER_BYTES = 16  # Of the heap, and of each object in it. Their sizes stand from byte 8 on.


def check_heaps(path: str, name: str | None = None) -> None:
    """Raises ValueError for the heaps of one object, or of all. Other faults are left to the reader."""
    _check_once(path, name, version_of(path))


@lru_cache(4096)  # A load opens each of its files up to three times.
def _check_once(path: str, name: str | None, version: tuple[int, ...]) -> None:
    with _Watched(path) as watched:
        with suppress(Exception), h5py.File(watched, "r") as file:
            watched.size_bytes = file.id.get_create_plist().get_sizes()[1]
            _touch(name, file[name or "/"])
            if name is None:
                file.visititems(_touch)
        if watched.damage:
            raise watched.damage


def _touch(name: str | None, node: Any) -> None:
    for key in node.attrs:
        with suppress(OSError, TypeError, ValueError):  # A type that h5py cannot read.
            if node.attrs.get_id(key).dtype.hasobject:
                node.attrs[key]
    if isinstance(node, h5py.Dataset):
        node.id.get_create_plist()  # With the fill value, which may be a string.


class _Watched(io.FileIO):
    size_bytes = 8
    damage: ValueError | None = None

    def readinto(self, buffer: Any, /) -> int | None:
        start = self.tell()
        if os.pread(self.fileno(), len(_SIGNATURE), start) == _SIGNATURE and not self._sound(start):
            self.damage = ValueError(f"the heap at byte {start} does not add up")
            raise self.damage
        return super().readinto(buffer)

    def _sound(self, start: int) -> bool:
        at, end = start + _HEADER_BYTES, start + self._number(start + 8, self.size_bytes)
        while at + _HEADER_BYTES <= end:
            size = self._number(at + 8, self.size_bytes)
            if self._number(at, 2):  # Else it is the free space, whose size counts its header.
                size += _HEADER_BYTES + -size % 8
            if not size:
                return False
            at += size
        return at <= end

    def _number(self, at: int, width: int) -> int:
        return int.from_bytes(os.pread(self.fileno(), width, at), "little")
