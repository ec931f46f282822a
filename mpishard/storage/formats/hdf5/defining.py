"""Makes arrays, groups and attributes in an open HDF5 file, so that netCDF's library reads them too."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import h5py
import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of
from mpishard.storage.formats import netcdf_types
from mpishard.storage.formats.hdf5.dimensions import (
    NOT_A_COORDINATE,
    Dimensions,
    is_bare,
    is_unlimited,
)
from mpishard.storage.formats.hdf5.reader import CLASSIC_MARK
from mpishard.storage.formats.interface import (
    Entry,
    Refusal,
    Target,
    Writes,
    dims_or_default,
    not_a_group,
    would_lose_group,
)
from mpishard.storage.formats.packing import holds
from mpishard.storage.formats.slabs import slab_elements, slab_shape

_COMPLEX_NAMES = {8: "_PFNC_FLOAT_COMPLEX_TYPE", 16: "_PFNC_DOUBLE_COMPLEX_TYPE"}


def defined(file: h5py.File, target: Target, for_netcdf: bool) -> Writes:
    """Defines the target's arrays in place of any of their names."""
    model = ("NETCDF4_CLASSIC" if CLASSIC_MARK in file.attrs else "NETCDF4") if for_netcdf else None
    dimensions, writes = Dimensions(file, target.labels.unlimited, for_netcdf), {}
    for name, attrs in target.labels.groups.items():
        _set_attributes(_group(file, name), attrs, model)
    for name in target.arrays:
        _remove(file, name, dimensions)
    for name, entry in target.arrays.items():
        if model:
            entry = netcdf_types.fitted(name, entry, model)
        elif entry.dtype.kind in "Mm":
            raise Refusal(
                f"HDF5 has no type for {entry.dtype}.\nConvert it with astype, or save to .zarr or .npy."
            )
        dataset = _created(file, name, entry, dimensions, for_netcdf)
        _set_attributes(dataset, entry.attrs, model)
        writes[name] = partial(_write, dataset)
    return writes


def _group(file: h5py.File, name: str) -> h5py.Group:
    group = file
    for part in filter(None, name.split("/")):
        group = group[part] if part in group else group.create_group(part, track_order=True)
        if not isinstance(group, h5py.Group):
            raise not_a_group(group.name[1:])
    return group


def _remove(file: h5py.File, name: str, dimensions: Dimensions) -> None:
    """The dimension of that name stays."""
    above, _, leaf = name.rpartition("/")
    group = _group(file, above)
    link = NOT_A_COORDINATE + leaf if NOT_A_COORDINATE + leaf in group else leaf
    if not isinstance(group.get(link, getlink=True), h5py.HardLink | None):
        del group[link]
    elif isinstance(earlier := group.get(link), h5py.Group):
        raise would_lose_group(name)
    elif earlier is not None and not earlier.is_scale:
        dimensions.remove(earlier)
    elif earlier is not None and not is_bare(earlier):
        dimensions.forget_values(earlier)


def _created(
    file: h5py.File, name: str, entry: Entry, dimensions: Dimensions, for_netcdf: bool
) -> h5py.Dataset:
    above, _, leaf = name.rpartition("/")
    group, shape, dtype = _group(file, above), entry.shape, entry.dtype
    dims = dims_or_default(name, entry) if entry.dims or for_netcdf else ()
    is_scale = dims == (leaf,) or (len(shape) == 1 and not entry.dims and leaf in group)
    if is_scale:
        scales, unlimited = (
            [],
            [dimensions.is_unlimited(group, leaf) or (for_netcdf and not shape[0])],
        )
    else:
        scales = [dimensions.scale(group, dim, length) for dim, length in zip(dims, shape)]
        unlimited = list(map(is_unlimited, scales))
    options: dict[str, Any] = {"track_order": True}
    if dtype.kind in "UT":
        dtype = h5py.string_dtype()
    elif dtype.kind == "c" and for_netcdf:  # There a type of one's own needs a name.
        if (kind := _COMPLEX_NAMES[dtype.itemsize]) not in file:
            file[kind] = dtype
        dtype = file[kind]
    elif dtype.kind in "iuf" and holds(dtype, entry.attrs.get("_FillValue")):
        options["fillvalue"] = entry.attrs["_FillValue"]
    if any(unlimited):  # Records that another program adds need their fill values.
        options["maxshape"] = tuple(
            None if each else max(n, 1) for each, n in zip(unlimited, shape)
        )
    elif entry.dtype.kind in "iuf":
        options["fill_time"] = "never"  # Else it is all written twice.
    if any(unlimited) or (entry.chunks and all(shape)):
        room = tuple(max(n, 1) for n in shape)
        options["chunks"] = entry.chunks or slab_shape(
            room, slab_elements(room, entry.dtype.itemsize, 1)
        )
        options["rdcc_nbytes"] = 1  # Chunks are written whole, and each array would keep a cache.
        if entry.deflate and entry.dtype.kind not in "UT":
            options |= {"compression": "gzip", "compression_opts": entry.deflate, "shuffle": True}
    if is_scale:
        return dimensions.take_over(
            group, leaf, group.create_dataset(None, shape, dtype, **options)
        )
    link = NOT_A_COORDINATE + leaf if leaf in group else leaf
    dataset = group.create_dataset(link, shape, dtype, **options)
    for dim, scale in zip(dataset.dims, scales):
        dim.attach_scale(scale)
    return dataset


def _set_attributes(owner: Any, attrs: Mapping[str, Any], model: str | None) -> None:
    for key, given in attrs.items():
        value = np.asarray(given)
        if key == "_FillValue" and value.dtype.kind == "U" and _holds_strings(owner):
            owner.attrs[key] = np.array([str(given)], h5py.string_dtype())  # Of the array's type.
        elif value.dtype.kind == "S":
            owner.attrs[key] = value
        elif value.dtype.kind != "U":
            value = value.astype("i1") if value.dtype == bool else value  # xarray would drop it.
            owner.attrs[key] = netcdf_types.numbers(value, model).reshape(-1) if model else value
        elif model and not value.ndim and (str(given).isascii() or model != "NETCDF4"):
            owner.attrs[key] = np.bytes_(given.encode())  # Characters, which Fortran expects.
        else:
            owner.attrs[key] = np.array(value.tolist(), h5py.string_dtype())


def _holds_strings(owner: Any) -> bool:
    return isinstance(owner, h5py.Dataset) and owner.dtype.hasobject


def _write(dataset: h5py.Dataset, box: Box, elements: Array) -> None:
    if elements.dtype.kind in "UT":
        elements = elements.astype(object)
    dataset[index_of(box)] = netcdf_types.as_stored(elements, dataset.dtype, dataset.ndim)
