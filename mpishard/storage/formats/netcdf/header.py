"""How long a classic netCDF file must be. The library would read zeros past the end of a short one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import BinaryIO

from mpishard.storage.formats.interface import Refusal, version_of

_ITEMSIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))


def check_whole(path: str) -> None:
    _check_once(path, version_of(path))


@lru_cache(4096)  # A dataset opens its file again for each variable.
def _check_once(path: str, version: tuple[int, ...]) -> None:
    with open(path, "rb") as file:
        magic, size = file.read(4), os.path.getsize(path)
        if magic[:3] == b"CDF" and (needed := _Header(file, size, magic[3]).end()) > size:
            raise Refusal(
                f"it is truncated. Its header describes {needed} bytes, but the file has {size}.\n"
                "Copy or write the file again."
            )


class _Header:
    """Walks the header, whose counts are limited by the size of the file."""

    def __init__(self, file: BinaryIO, size: int, version: int) -> None:
        self._file, self._size = file, size
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def end(self) -> int:
        """Where the last element ends."""
        records = self._number()
        lengths = [self._number() for _ in self._named_items()]
        self._skip_attributes()
        ends, slices = [0], []
        for _ in self._named_items():
            shape = [lengths[self._number()] for _ in range(self._count())]
            self._skip_attributes()
            size = prod(filter(None, shape)) * _ITEMSIZES[self._number(4)]
            self._number()  # The size again, but too narrow for large variables.
            end = self._number(self._offset_bytes) + size
            if shape[:1] == [0]:
                slices.append((end, size))
            else:
                ends.append(end)
        # Records interleave their variables, each padded unless it is the only one.
        stride = sum(size + -size % 4 * (len(slices) > 1) for _, size in slices)
        return max(ends + [end + (records - 1) * stride for end, _ in slices if records])

    def _number(self, width: int = 0) -> int:
        data = self._file.read(width := width or self._count_bytes)
        if len(data) < width:
            raise ValueError("it ends within its header")
        return int.from_bytes(data, "big")

    def _count(self) -> int:
        if (count := self._number()) > self._size - self._file.tell():
            raise ValueError(f"its header lists {count} items, which the file cannot hold")
        return count

    def _skip(self, itemsize: int) -> int:
        size = self._count() * itemsize
        self._file.seek(size + -size % 4, os.SEEK_CUR)
        return size

    def _named_items(self) -> Iterator[None]:
        self._number(4)  # The kind of list, which its place tells too.
        for _ in range(self._count()):
            if not self._skip(1):
                raise ValueError("its header has an item without a name")
            yield

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip(_ITEMSIZES[self._number(4)])
