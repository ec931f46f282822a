"""HDF5, through a plain build of h5py: every rank reads, and the first one writes."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import h5py
import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of
from mpishard.storage.formats.hdf5.heaps import check_heaps
from mpishard.storage.formats.interface import (
    DEFAULT_NAME,
    Entry,
    Refusal,
    Target,
    Write,
    check_length,
    dims_or_default,
    has_content,
    not_a_group,
    storing_attribute,
    through_first_rank,
    unreadable,
    without_bools,
    would_lose_group,
)

# xarray finds dimensions where netCDF does: in scales, which have this name if they hold no values.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_NETCDF_MARK = "_NCProperties"
_BOOKKEEPING = {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
_BOOKKEEPING |= {"_Netcdf4Dimid", "_Netcdf4Coordinates"}


class Hdf5Reader:
    def __init__(self, path: str) -> None:
        self._path, self._file = path, _opened(path)
        self._datasets: dict[str, h5py.Dataset] = {}
        self.close = self._file.close

    def names(self) -> list[str]:
        found: list[str] = []
        self._file.visit_links(found.append)
        return found

    def describe(self, name: str) -> Entry | None:
        if not name or name not in self._file:
            return None
        check_heaps(self._path, name)
        linked = not isinstance(self._file.get(name, getlink=True), h5py.HardLink)
        dataset = self._file.get(name) if linked else self._file[name]  # A link may dangle.
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None or _is_bare(dataset):
            return None
        self._datasets[name] = dataset
        dims = tuple(map(_dim_name, dataset.dims))
        if dataset.is_scale and dataset.ndim == 1:
            dims = (name.rpartition("/")[2],)
        element = np.empty(0, dataset.dtype)  # A dtype such as ("f8", 3) becomes a dimension.
        inner = element.shape[1:]
        return Entry(
            dataset.shape + inner,
            np.lib.format.drop_metadata(element.dtype),
            dims + (None,) * len(inner) if any(dims) else None,
            dict(_attributes(dataset)),
            dataset.chunks and dataset.chunks + inner,
        )

    def read(self, name: str, box: Box) -> Array:
        dataset = self._datasets[name]
        outer, inner = box[: dataset.ndim], box[dataset.ndim :]
        try:
            elements: Array = dataset[index_of(outer)]
        except OSError:
            _check_filters(dataset)
            raise
        return elements[(..., *index_of(inner))] if inner else elements


open_reader = Hdf5Reader


def is_netcdf(path: str) -> bool:
    with _opened(path) as file:
        return _NETCDF_MARK in file.attrs


@contextmanager
def _open_draft(draft: str, target: Target) -> Iterator[Write]:
    name, (shape, dtype, dims, attrs, *_) = target.name or DEFAULT_NAME, target.entry
    if dtype.kind in "UMm":
        raise Refusal(
            f"HDF5 has no type for {dtype}.\nConvert it with astype, or save to .zarr or .npy."
        )
    keeps = has_content(target.path) and _holds_more(target.path, name)
    if keeps:
        shutil.copyfile(target.path, draft)
    with h5py.File(draft, "r+" if keeps else "w", locking=False) as file:
        users = _make_way(file, name)
        dataset = file.create_dataset(name, shape, dtype)
        if users:  # The array gives the coordinates of a dimension that others have.
            leaf = name.rpartition("/")[2]
            if len(shape) != 1:
                raise Refusal(f"{name!r} is a dimension of other arrays.\nChoose another name.")
            dataset.make_scale(leaf)
            for user, axis in users:
                check_length(leaf, shape[0], user.shape[axis])
                user.dims[axis].attach_scale(dataset)
        for key, value in attrs.items():
            with storing_attribute(key, value, "HDF5"):
                is_text = np.ndim(value) and np.asarray(value).dtype.kind == "U"
                value = np.array(value, h5py.string_dtype()) if is_text else value
                dataset.attrs[key] = without_bools(value)
        if dims:
            _name_dims(dataset, dims_or_default(name, target.entry))
        yield lambda box, elements: dataset.__setitem__(index_of(box), elements)


drafting = partial(through_first_rank, _open_draft)


def _opened(path: str) -> h5py.File:
    """Without a lock, which some cluster file systems refuse, unless this process has one already."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")


def _check_filters(dataset: h5py.Dataset) -> None:
    options = dataset.id.get_create_plist()
    for number, *_ in map(options.get_filter, range(options.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            raise Refusal(
                f"it is compressed with filter {number}, which this HDF5 lacks.\n"
                "Install hdf5plugin and import it first, or set HDF5_PLUGIN_PATH."
            )


def _holds_more(path: str, name: str) -> bool:
    try:
        check_heaps(path)
        with _opened(path) as file:
            return list(file) != [name] or bool(file.attrs) or isinstance(file[name], h5py.Group)
    except (OSError, ValueError) as error:
        raise unreadable(error) from None


def _make_way(file: h5py.File, name: str) -> list[tuple[h5py.Dataset, int]]:
    """Remove the earlier array. Gives the arrays and axes whose scale it was."""
    parts = name.split("/")
    for above in ("/".join(parts[:count]) for count in range(1, len(parts))):
        if isinstance(file.get(above), h5py.Dataset):
            raise not_a_group(above)
    earlier = file.get(name)
    if isinstance(earlier, h5py.Group):
        raise would_lose_group(name)
    if earlier is not None and not earlier.is_scale:
        for dim in earlier.dims:
            for scale in dim.values():
                dim.detach_scale(scale)
                if _is_bare(scale) and not _users(scale):
                    del file[scale.name]
    users = [] if earlier is None else _users(earlier)
    for user, axis in users:
        user.dims[axis].detach_scale(earlier)
    if name in file:
        del file[name]
    return users


def _name_dims(dataset: h5py.Dataset, dims: tuple[str, ...]) -> None:
    group = dataset.parent
    for axis, (dim, length) in enumerate(zip(dims, dataset.shape)):
        if dim not in group:
            group.create_dataset(dim, (length,), "f4").make_scale(f"{_BARE_DIMENSION}{length:10}")
        scale = group[dim]
        if getattr(scale, "ndim", None) != 1:
            raise Refusal(f"the dimension {dim!r} is named as something else.\nRename it in dims=.")
        check_length(dim, length, len(scale))
        if not scale.is_scale:
            scale.make_scale(dim)
        if scale != dataset:
            dataset.dims[axis].attach_scale(scale)


def _users(scale: h5py.Dataset) -> list[tuple[h5py.Dataset, int]]:
    return [(scale.file[user], axis) for user, axis in scale.attrs.get("REFERENCE_LIST", ())]


def _is_bare(dataset: h5py.Dataset) -> bool:
    return _BARE_DIMENSION in str(dataset.attrs.get("NAME"))


def _dim_name(dim: Any) -> str | None:
    return dim.label or next((scale.name.rpartition("/")[2] for scale in dim.values()), None)


def _attributes(dataset: h5py.Dataset) -> Iterator[tuple[str, Any]]:
    """Those that are numbers or text. References mean nothing outside the file."""
    scalars_are_lists = _NETCDF_MARK in dataset.file.attrs
    for key in dataset.attrs:
        with suppress(OSError, TypeError):  # A type that h5py cannot read.
            value = np.asarray(dataset.attrs[key])
            if key in _BOOKKEEPING:
                continue
            if value.dtype.kind in "biufc":
                yield key, (value.squeeze() if scalars_are_lists else value)[()]
            elif all(isinstance(each, str | bytes) for each in value.flat):
                texts = [
                    t.decode(errors="replace") if isinstance(t, bytes) else str(t)
                    for t in value.flat
                ]
                yield key, texts if value.ndim else texts[0]
