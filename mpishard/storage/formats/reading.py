"""Opens an array in a file of any format, on one rank, and decodes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mpishard.errors import listing
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, shape_of, whole
from mpishard.storage.formats import units
from mpishard.storage.formats.interface import Entry, Reader, Refusal, reported
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.registry import format_to_read, module_of

_NAMING_COMPANIONS = ("coordinates", "bounds", "grid_mapping")  # Attributes of the CF conventions.

Decoding: TypeAlias = bool | Literal["times"]
"""Whether packing is undone, and whether times then become NumPy's too."""


class Source(NamedTuple):
    """An array in an open file. Its entry describes what `read` gives."""

    path: str
    name: str
    entry: Entry
    reader: Reader
    stored: np.dtype[Any]
    decoded: Callable[[Array], Array]

    def read(self, box: Box) -> Array:
        """The elements of a box, of any steps."""
        if not all(box):
            return np.empty(shape_of(box), self.entry.dtype)
        ascending = tuple(map(_ascending, box))
        with reported("load", self.path):
            found = np.asarray(self.reader.read(self.name, ascending), self.stored)
            found = self.decoded(found.reshape(shape_of(box)))
        backwards = tuple(dim for dim, elements in enumerate(box) if elements.step < 0)
        return np.flip(found, backwards) if backwards else found

    def read_whole(self) -> Array:
        return self.read(whole(self.entry.shape))


@contextmanager
def opened(path: str, name: str | None, decode: Decoding) -> Iterator[Source]:
    """The array of that name, or the file's only one."""
    with open_reader(path) as reader:
        yield source_in(reader, path, name, decode)


def open_reader(path: str) -> closing[Reader]:
    with reported("load", path):
        kind = format_to_read(path)
    module = module_of(kind)
    with reported("load", path):
        return closing(module.open_reader(path))


def source_in(reader: Reader, path: str, name: str | None, decode: Decoding) -> Source:
    with reported("load", path):
        name, stored = chosen(reader, name)
        if stored.problem:
            raise Refusal(f"{name!r} {stored.problem}.\nRead it with the program that wrote it.")
        if not decode:
            return Source(path, name, stored, reader, stored.dtype, np.asarray)
        stored = with_units_of_bounds(reader.describe, name, stored)
        entry, decoded = unpacked(stored), Packing(stored.dtype, stored.attrs).decoded
        if decode == "times":
            decoded = partial(_as_times, stored.attrs)
            dtype = decoded(np.zeros(1, stored.dtype)).dtype
            entry = entry._replace(dtype=dtype, attrs={}, raw=None)
        return Source(path, name, entry, reader, stored.dtype, decoded)


def unpacked(stored: Entry) -> Entry:
    packing = Packing(stored.dtype, stored.attrs)
    raw = None if packing.applies else stored.raw
    return stored._replace(dtype=packing.dtype, attrs=packing.attrs, raw=raw)


def contents(path: str) -> dict[str, Entry]:
    """As they are stored."""
    with open_reader(path) as reader, reported("load", path):
        return entries_of(reader)


def entries_of(reader: Reader) -> dict[str, Entry]:
    return {name: entry for name in reader.names() if (entry := reader.describe(name))}


def chosen(reader: Reader, name: str | None) -> tuple[str, Entry]:
    if name is not None and (entry := reader.describe(name.strip("/"))):
        return name.strip("/"), entry
    entries = entries_of(reader)
    names = without_coordinates(entries) or list(entries)
    if name is None and len(names) == 1:
        return names[0], entries[names[0]]
    if not entries:
        raise Refusal("it holds no array.\nCheck the path.")
    if "" in entries:
        raise Refusal(f"its one array has no name, but {name!r} was asked for.\nLeave out name=.")
    problem = "it holds several arrays" if name is None else f"it has no array named {name!r}"
    known = listing(map(repr, sorted(entries)), 50)
    raise Refusal(f"{problem}.\nPass one of these as name=: {known}.")


def without_coordinates(entries: Mapping[str, Entry]) -> list[str]:
    """A field with its latitudes and longitudes still counts as one array."""
    companions: set[str | None] = set()
    for entry in entries.values():
        companions.update(entry.dims or ())
        for key in _NAMING_COMPANIONS:
            companions.update(str(entry.attrs.get(key, "")).split())
    return [name for name in entries if name.rpartition("/")[2] not in companions]


def beside(name: str, other: str) -> str:
    """The full name of another member of an array's group."""
    return f"{name.rpartition('/')[0]}/{other}".lstrip("/")


def with_units_of_bounds(describe: Callable[[str], Entry | None], name: str, entry: Entry) -> Entry:
    """The bounds of times have the units of those times."""
    if len(entry.shape) == 2 and entry.dims and entry.dims[0] and "units" not in entry.attrs:
        times = describe(beside(name, entry.dims[0]))
        if times and beside(name, str(times.attrs.get("bounds"))) == name:
            found = {key: times.attrs[key] for key in units.KEYS if key in times.attrs}
            return entry._replace(attrs={**found, **entry.attrs})
    return entry


def _as_times(attrs: Mapping[str, Any], stored: Array) -> Array:
    import xarray

    flat = xarray.Dataset({"times": ("index", stored.reshape(-1), attrs)})
    return xarray.decode_cf(flat)["times"].values.reshape(stored.shape)


def _ascending(elements: range) -> range:
    """It also ends at its last element, since zarr visits every chunk up to the end of a slice."""
    first, last = sorted((elements[0], elements[-1]))
    return range(first, last + 1, abs(elements.step))
