"""Opens an array in a file of any format, on one rank."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from mpishard.errors import listing
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, shape_of
from mpishard.storage.formats.interface import Entry, Reader, Refusal, reported
from mpishard.storage.formats.registry import format_to_read, module_of

_NAMING_COMPANIONS = ("coordinates", "bounds", "grid_mapping")  # Attributes of the CF conventions.


class Source(NamedTuple):
    """An array in an open file."""

    path: str
    name: str
    entry: Entry
    reader: Reader

    def read(self, box: Box) -> Array:
        """The elements of a box, of any steps."""
        if not all(box):
            return np.empty(shape_of(box), self.entry.dtype)
        ascending = tuple(map(_ascending, box))
        with reported("load", self.path):
            found = np.asarray(self.reader.read(self.name, ascending), self.entry.dtype)
            found = found.reshape(shape_of(box))
        backwards = tuple(dim for dim, elements in enumerate(box) if elements.step < 0)
        return np.flip(found, backwards) if backwards else found


@contextmanager
def opened(path: str, name: str | None = None) -> Iterator[Source]:
    """The array of that name, or the file's only one."""
    with _reader(path) as reader:
        with reported("load", path):
            name, entry = chosen(reader, name)
        yield Source(path, name, entry, reader)


def contents(path: str) -> dict[str, Entry]:
    with _reader(path) as reader, reported("load", path):
        return _entries(reader)


def chosen(reader: Reader, name: str | None) -> tuple[str, Entry]:
    if name is not None and (entry := reader.describe(name.strip("/"))):
        return name.strip("/"), entry
    entries = _entries(reader)
    names = _without_coordinates(entries) or list(entries)
    if name is None and len(names) == 1:
        return names[0], entries[names[0]]
    if not entries:
        raise Refusal("it holds no array.\nCheck the path.")
    if "" in entries:
        raise Refusal(f"its one array has no name, but {name!r} was asked for.\nLeave out name=.")
    problem = "it holds several arrays" if name is None else f"it has no array named {name!r}"
    raise Refusal(f"{problem}.\nPass one of these as name=: {listing(map(repr, entries), 50)}.")


def _ascending(elements: range) -> range:
    """It also ends at its last element, since zarr visits every chunk up to the end of a slice."""
    first, last = sorted((elements[0], elements[-1]))
    return range(first, last + 1, abs(elements.step))


def _reader(path: str) -> closing[Reader]:
    with reported("load", path):
        kind = format_to_read(path)
    module = module_of(kind)
    with reported("load", path):
        return closing(module.open_reader(path))


def _entries(reader: Reader) -> dict[str, Entry]:
    return {name: entry for name in sorted(reader.names()) if (entry := reader.describe(name))}


def _without_coordinates(entries: Mapping[str, Entry]) -> list[str]:
    """A field with its latitudes and longitudes still counts as one array."""
    companions: set[str | None] = set()
    for entry in entries.values():
        companions.update(entry.dims or ())
        for key in _NAMING_COMPANIONS:
            companions.update(str(entry.attrs.get(key, "")).split())
    return [name for name in entries if name.rpartition("/")[2] not in companions]
