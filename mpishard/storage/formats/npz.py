"""NumPy's .npz format, for reading: a zip archive of .npy files."""

from __future__ import annotations

import struct
import zipfile

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box
from mpishard.storage.formats.interface import Entry, Labels
from mpishard.storage.formats.npy import NpyReader

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the two fields after it.


class NpzReader:
    def __init__(self, path: str) -> None:
        self._path, self._archive = path, zipfile.ZipFile(path)
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in self._archive.infolist()
            if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/")
        }
        self._readers: dict[str, NpyReader] = {}

    def names(self) -> list[str]:
        return list(self._members)

    def describe(self, name: str) -> Entry | None:
        if (member := self._members.get(name)) is None:
            return None
        if name not in self._readers:
            self._readers[name] = NpyReader(self._archive.open(member), member.file_size)
        entry = self._readers[name].describe("")
        assert entry
        assert entry.raw
        if member.compress_type != zipfile.ZIP_STORED:
            return entry._replace(raw=None)
        with open(self._path, "rb") as file:
            file.seek(member.header_offset)
            start = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))) + file.tell()
        return entry._replace(raw=entry.raw._replace(offset=start + entry.raw.offset))

    def read(self, name: str, box: Box) -> Array:
        return self._readers[name].read("", box)

    def labels(self) -> Labels:
        return Labels()

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        self._archive.close()


open_reader = NpzReader
