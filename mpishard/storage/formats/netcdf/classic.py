"""Classic netCDF, through netCDF4: every rank reads, and the first one writes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from threading import RLock
from typing import Any

import netCDF4
import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of
from mpishard.storage.formats import netcdf_types
from mpishard.storage.formats.interface import (
    Entry,
    Labels,
    Refusal,
    Target,
    Writes,
    check_length,
    dims_or_default,
    has_content,
)
from mpishard.storage.formats.netcdf.header import check_whole
from mpishard.storage.formats.reading import entries_of
from mpishard.storage.formats.slabs import slabs_of

_LOCK = RLock()  # The library is not safe for threads, which the ranks of `simulate` are.
_SPARE = "_spare"
# Under its own name, the library would cast a fill value such as NaN to an integer, or refuse it.
_FILL_LATER = "_FillLater"


class LibraryReader:
    def __init__(self, path: str) -> None:
        check_whole(path)
        with _LOCK:  # Absolute, since the library takes some relative names for addresses.
            self.file = netCDF4.Dataset(os.path.abspath(path), auto_complex=True)
            self.file.set_auto_maskandscale(False)
            self.file.set_auto_chartostring(False)

    def names(self) -> list[str]:
        return list(self.file.variables)

    def describe(self, name: str) -> Entry | None:
        if (found := self.file.variables.get(name)) is None:
            return None
        with _LOCK:
            return Entry(found.shape, found.dtype, found.dimensions, _attributes(found))

    def read(self, name: str, box: Box) -> Array:
        with _LOCK:
            return np.asarray(self.file[name][index_of(box)])

    def labels(self) -> Labels:
        with _LOCK:
            unlimited = (name for name, dim in self.file.dimensions.items() if dim.isunlimited())
            return Labels({"": _attributes(self.file)}, tuple(unlimited))

    def close(self) -> None:
        with _LOCK:
            self.file.close()


@contextmanager
def open_draft(draft: str, target: Target) -> Iterator[Writes]:
    """The format can remove no variable, and moves all to add one. So the others are written anew."""
    model: Any = "NETCDF3_64BIT_OFFSET"
    labels, kept = target.labels, {}
    with ExitStack() as stack:
        if target.mode != "replace" and has_content(target.path):
            earlier = stack.enter_context(closing(LibraryReader(target.path)))
            model, labels = earlier.file.data_model, earlier.labels()
            kept = {k: v for k, v in entries_of(earlier).items() if k not in target.arrays}
        if any(labels.groups):
            raise Refusal(f"a {model} file has no groups.\nEnd the name in .nc.")
        new = {
            name: netcdf_types.fitted(name, entry, model) for name, entry in target.arrays.items()
        }
        with _LOCK:
            file = netCDF4.Dataset(draft, "w", format=model)
            stack.callback(_close, file)
            _define(file, kept | new, labels)
        for name, entry in kept.items():
            for box in slabs_of(entry.shape, entry.dtype.itemsize):
                _write(file[name], box, earlier.read(name, box))
        yield {name: partial(_write, file[name]) for name in new}
        with _LOCK:
            owners: list[Any] = [file, *file.variables.values()]
            for owner in owners:
                if _FILL_LATER in owner.ncattrs():
                    owner.renameAttribute(_FILL_LATER, "_FillValue")


def _define(file: netCDF4.Dataset, entries: Mapping[str, Entry], labels: Labels) -> None:
    file.set_fill_off()  # Else it is all written twice, and once more if closing fails.
    _set_attributes(file, labels.groups.get("", {}), file.data_model)
    # The library moves all variables whenever the header outgrows its room.
    if len(entries) > 1:
        file.setncattr(_SPARE, " " * (4 * len(repr(entries))))
    dims = {name: dims_or_default(name, entry) for name, entry in entries.items()}
    later = {dim for each in dims.values() for dim in each[1:]}
    unlimited = [dim for dim in labels.unlimited if dim not in later][:1]
    lengths: dict[str, int] = {}
    for name, entry in entries.items():
        for dim, length in zip(dims[name], entry.shape):
            if dim not in lengths:
                file.createDimension(dim, None if dim in unlimited else length)
            check_length(dim, length, lengths.setdefault(dim, length))
        variable = file.createVariable(name, entry.dtype, dims[name])
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        if _SPARE in file.ncattrs():
            file.delncattr(_SPARE)
        _set_attributes(variable, entry.attrs, file.data_model)


def _set_attributes(owner: Any, attrs: Mapping[str, Any], model: str) -> None:
    for key, value in attrs.items():
        if np.asarray(value).dtype.kind == "U" and np.ndim(value):
            raise Refusal(
                f"a {model} file cannot store the attribute {key!r}: {value!r:.100}.\nGive one string."
            )
        if not isinstance(value, str | bytes):
            value = netcdf_types.numbers(np.asarray(value), model)
        owner.setncattr(_FILL_LATER if key == "_FillValue" else key, value)


def _attributes(owner: Any) -> dict[str, Any]:
    found = {key: owner.getncattr(key) for key in owner.ncattrs()}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in found.items()}


def _write(variable: Any, box: Box, elements: Array) -> None:
    with _LOCK:
        variable[index_of(box)] = netcdf_types.as_stored(elements, variable.dtype, variable.ndim)


def _close(file: netCDF4.Dataset) -> None:
    with _LOCK:
        file.close()
