"""netCDF. Version 4 is HDF5 with conventions, and only the classic formats need its own library."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box
from mpishard.storage.formats.hdf5 import format as hdf5
from mpishard.storage.formats.hdf5.heaps import check_heaps
from mpishard.storage.formats.hdf5.reader import Hdf5Reader, MissingFilter
from mpishard.storage.formats.interface import (
    Draft,
    Entry,
    Reader,
    Target,
    has_content,
    through_draft,
)
from mpishard.storage.formats.netcdf.classic import LibraryReader, open_draft
from mpishard.storage.formats.registry import superblock_of


class Netcdf4Reader(Hdf5Reader):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.is_netcdf = True
        self._library: LibraryReader | None = None

    def describe(self, name: str) -> Entry | None:
        entry = super().describe(name)
        if entry and not entry.dtype.isnative:
            return entry._replace(dtype=entry.dtype.newbyteorder("="))
        return entry

    def read(self, name: str, box: Box) -> Array:
        try:
            return super().read(name, box)
        except MissingFilter:  # netCDF's library brings zstd, bzip2 and blosc with it.
            check_heaps(self._path)
            self._library = self._library or LibraryReader(self._path)
            return self._library.read(name, box)

    def close(self) -> None:
        super().close()
        if self._library:
            self._library.close()


def open_reader(path: str) -> Reader:
    return LibraryReader(path) if _is_classic(path) else Netcdf4Reader(path)


def drafting(
    target: Target, communicator: Communicator
) -> AbstractContextManager[Mapping[str, Draft]]:
    def stays_classic() -> bool:
        if target.mode != "replace" and has_content(target.path):
            return _is_classic(target.path)
        return target.path.lower().endswith(".nc3")

    if communicator.on_first_rank(stays_classic):
        return through_draft(open_draft, target, communicator)
    return hdf5.drafting(target, communicator)


def _is_classic(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(3) == b"CDF" or superblock_of(path) is None
