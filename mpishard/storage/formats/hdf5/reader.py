"""Reads HDF5, and so netCDF 4."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import h5py
import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of, shape_of, whole
from mpishard.storage.formats.hdf5.dimensions import (
    NOT_A_COORDINATE,
    NUMBER,
    all_scales,
    is_bare,
    is_unlimited,
    leaf_of,
    length_of,
    scales_of,
)
from mpishard.storage.formats.hdf5.heaps import check_heaps
from mpishard.storage.formats.interface import TEXT, Entry, Labels, Refusal, version_of
from mpishard.storage.formats.packing import holds

NETCDF_MARK, CLASSIC_MARK = "_NCProperties", "_nc3_strict"
_BOOKKEEPING = {"DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "CLASS", "NAME"}
_BOOKKEEPING |= {NUMBER, "_Netcdf4Coordinates", NETCDF_MARK, CLASSIC_MARK}


class MissingFilter(Refusal):
    pass


class Hdf5Reader:
    def __init__(self, path: str) -> None:
        self._path, self._file = path, opened(path)
        self._version = version_of(path)
        self._datasets: dict[str, h5py.Dataset] = {}
        self._checked: set[str] = set()
        self.is_netcdf = has_netcdf_marks(self._file)

    def names(self) -> list[str]:
        return [name.replace(NOT_A_COORDINATE, "") for name in _links(self._file, set())]

    def describe(self, name: str) -> Entry | None:
        above, slash, leaf = name.rpartition("/")
        link = next(
            (
                each
                for each in (above + slash + NOT_A_COORDINATE + leaf, name)
                if each and each in self._file
            ),
            None,
        )
        if link is None:
            return None
        check_heaps(self._path, link)
        linked = not isinstance(self._file.get(link, getlink=True), h5py.HardLink)
        dataset = self._file.get(link) if linked else self._file[link]  # A link may dangle.
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None or is_bare(dataset):
            return None
        self._datasets[name] = dataset
        found, shape = list(map(self._dimension, scales_of(dataset))), dataset.shape
        dims = tuple(dim.label or leaf for dim, (leaf, _) in zip(dataset.dims, found))
        if self.is_netcdf:  # An array may lack the last records of an unlimited dimension.
            shape = tuple(max(n, length) for n, (_, length) in zip(shape, found))
        attrs = dict(self._attributes(dataset))
        try:
            element = np.empty(0, dataset.dtype)  # A dtype such as ("f8", 3) becomes a dimension.
        except (ValueError, TypeError) as error:
            problem = f"has a type that NumPy lacks ({error})"
            return Entry(
                shape, np.dtype(object), dims if any(dims) else None, attrs, problem=problem
            )
        inner = element.shape[1:]
        return Entry(
            shape + inner,
            TEXT if _is_text(dataset) else np.lib.format.drop_metadata(element.dtype),
            dims + (None,) * len(inner) if any(dims) else None,
            attrs,
            dataset.chunks and dataset.chunks + inner,
            deflate=dataset.compression_opts if dataset.compression == "gzip" else 0,
        )

    def read(self, name: str, box: Box) -> Array:
        dataset = self._datasets[name]
        if name not in self._checked:
            _check_sources(dataset)
            self._checked.add(name)
        outer, inner = box[: dataset.ndim], box[dataset.ndim :]
        stored = tuple(
            range(each.start, min(each.stop, n), each.step) for each, n in zip(outer, dataset.shape)
        )
        source = dataset.asstr("utf-8", "replace") if _is_text(dataset) else dataset
        try:
            elements: Array = source[index_of(stored)] if all(stored) else np.empty(0)
        except OSError:
            _check_filters(dataset)
            raise
        if stored != outer:
            padded = np.full(shape_of(outer), _fill_value(dataset), dataset.dtype)
            if all(stored):
                padded[index_of(whole(shape_of(stored)))] = elements
            elements = padded
        return elements[(..., *index_of(inner))] if inner else elements

    def labels(self) -> Labels:
        check_heaps(self._path)
        groups = {"": dict(self._attributes(self._file))}
        for name in _links(self._file, set()):
            if isinstance(group := self._file.get(name), h5py.Group):
                groups[name] = dict(self._attributes(group))
        return Labels(groups, tuple(map(leaf_of, filter(is_unlimited, all_scales(self._file)))))

    def close(self) -> None:
        self._file.close()

    def _dimension(self, scale: h5py.Dataset | None) -> tuple[str | None, int]:
        """Its name and its length."""
        if scale is None:
            return None, 0
        known = (
            _dimensions_in(self._version, self.is_netcdf)
            if scale.id.fileno == self._file.id.fileno
            else {}
        )
        if (address := h5py.h5o.get_info(scale.id).addr) not in known:
            known[address] = leaf_of(scale), length_of(scale) if self.is_netcdf else 0
        return known[address]

    def _attributes(self, owner: Any) -> Iterator[tuple[str, Any]]:
        """Those that are numbers or text. References mean nothing outside the file."""
        for key in owner.attrs:
            if key in _BOOKKEEPING:
                continue
            with suppress(OSError, TypeError, ValueError):  # A type that h5py cannot read.
                if isinstance(value := owner.attrs[key], h5py.Empty):
                    value = "" if value.dtype.kind in "SO" else np.empty(0, value.dtype)
                value = np.asarray(value)
                value = value.reshape(()) if self.is_netcdf and value.size == 1 else value
                if value.dtype.kind in "biufc":
                    yield key, value.astype(value.dtype.newbyteorder("="))[()]
                elif all(isinstance(each, str | bytes) for each in value.flat):
                    texts = [
                        t.decode(errors="replace") if isinstance(t, bytes) else str(t)
                        for t in value.flat
                    ]
                    yield key, texts if value.ndim else texts[0]


def opened(path: str) -> h5py.File:
    """Without a lock, which some cluster file systems refuse, unless this process has one already."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")


def has_netcdf_marks(file: h5py.File) -> bool:
    """Files from before netCDF 4.4.1 show it only in their dimensions."""
    if NETCDF_MARK in file.attrs or CLASSIC_MARK in file.attrs:
        return True
    return any(NUMBER in getattr(file.get(name), "attrs", ()) for name in islice(file, 64))


@lru_cache(4096)
def _dimensions_in(version: tuple[int, ...], is_netcdf: bool) -> dict[int, tuple[str, int]]:
    """What is known of a file's dimensions, by address.

    A name or a length takes a look at all its arrays, and a dataset opens it again for each.
    """
    return {}


def _links(group: h5py.Group, above: set[Any]) -> Iterator[str]:
    """In the order in which they were made, where the file has kept that."""
    for leaf in group:
        if leaf in ("#refs#", "#subsystem#"):  # MATLAB's own.
            continue
        yield leaf
        is_own = isinstance(group.get(leaf, getlink=True), h5py.HardLink)
        if is_own and isinstance(inner := group[leaf], h5py.Group) and inner not in above:
            yield from (f"{leaf}/{name}" for name in _links(inner, {*above, group}))


def _is_text(dataset: h5py.Dataset) -> bool:
    return bool(dataset.dtype.hasobject and h5py.check_string_dtype(dataset.dtype))


def _fill_value(dataset: h5py.Dataset) -> Any:
    if _is_text(dataset):
        mark = next(iter(np.ravel(dataset.attrs.get("_FillValue", ()))), "")
        return mark.decode(errors="replace") if isinstance(mark, bytes) else str(mark)
    marks = np.ravel(dataset.attrs.get("_FillValue", ()))
    return next((mark for mark in marks if holds(dataset.dtype, mark)), dataset.fillvalue)


def _check_filters(dataset: h5py.Dataset) -> None:
    options = dataset.id.get_create_plist()
    for number, *_ in map(options.get_filter, range(options.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            raise MissingFilter(
                f"it is compressed with filter {number}, which this HDF5 lacks.\n"
                "Install hdf5plugin and import it first, or set HDF5_PLUGIN_PATH."
            )


def _check_sources(dataset: h5py.Dataset, depth: int = 0) -> None:
    """HDF5 reads fill values where a virtual dataset's source is missing."""
    if not dataset.is_virtual or depth > 8:
        return
    options, own = dataset.id.get_create_plist(), os.path.abspath(dataset.file.filename)
    sources = (
        (options.get_virtual_filename(n), options.get_virtual_dsetname(n))
        for n in range(options.get_virtual_count())
    )
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", os.path.dirname(own))
    for path, name in dict.fromkeys(sources):
        if "%b" in path + name:  # A series, which ends with the first that is missing.
            continue
        path, name = own if path == "." else path.replace("%%", "%"), name.replace("%%", "%")
        rest = os.path.basename(path) if os.path.isabs(path) else path
        folders = (*filter(None, prefixes.split(":")), os.path.dirname(own), ".")
        places = [path] * os.path.isabs(path) + [os.path.join(each, rest) for each in folders]
        if place := next(filter(os.path.isfile, places), None):
            with opened(place) as file:
                if isinstance(source := file.get(name), h5py.Dataset):
                    _check_sources(source, depth + 1)
                    continue
        raise Refusal(
            f"{dataset.name[1:]!r} is a virtual dataset, and its source {name!r} in {path!r} is "
            "missing.\nPut that file beside this one, or set HDF5_VDS_PREFIX."
        )
