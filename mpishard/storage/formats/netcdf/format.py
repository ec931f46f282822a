"""netCDF 4 and classic, through netCDF4: every rank reads, and the first one writes."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

import netCDF4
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
from mpishard.storage.formats.netcdf.classic import check_whole
from mpishard.storage.formats.netcdf.copying import (
    attributes,
    chunks_of,
    copy_all_but,
    groups,
    variables,
)
from mpishard.storage.formats.netcdf.packing import Packing

_LOCK = RLock()  # The library is not safe for threads, which the ranks of `simulate` are.
_CLASSIC_TYPES = ("b1", "i1", "i2", "i4", "f4", "f8", "S1")
_WIDE_TYPES = (*_CLASSIC_TYPES, "u1", "u2", "u4", "i8", "u8")
_TYPES = {"NETCDF4": (*_WIDE_TYPES, "c8", "c16"), "NETCDF3_64BIT_DATA": _WIDE_TYPES}


class NetcdfReader:
    def __init__(self, path: str) -> None:
        with _LOCK:
            self._file = _opened(path)
            self._variables = variables(self._file)

    def names(self) -> list[str]:
        return list(self._variables)

    def describe(self, name: str) -> Entry | None:
        if (variable := self._variables.get(name)) is None:
            return None
        with _LOCK:
            packing, chunks = _packing(variable), chunks_of(variable)
            return Entry(variable.shape, packing.dtype, variable.dimensions, packing.attrs, chunks)

    def read(self, name: str, box: Box) -> Array:
        variable = self._variables[name]
        with _LOCK:
            return _packing(variable).decoded(np.array(variable[index_of(box)], copy=None))

    def close(self) -> None:
        with _LOCK:
            self._file.close()


open_reader = NetcdfReader


@contextmanager
def _open_draft(draft: str, target: Target) -> Iterator[Write]:
    def write(box: Box, elements: Array) -> None:
        with _LOCK:
            variable[index_of(box)] = np.asarray(elements, variable.dtype)

    name = target.name or DEFAULT_NAME
    with _LOCK:
        file = _with_the_others(draft, target.path, name)
    try:
        with _LOCK:
            variable = _created(file, name, target.entry)
        yield write
    finally:
        with _LOCK:
            file.close()


drafting = partial(through_first_rank, _open_draft)


def _opened(path: str) -> netCDF4.Dataset:
    check_whole(path)
    check_heaps(path)
    # Absolute, since the library takes some relative names for addresses.
    file = netCDF4.Dataset(os.path.abspath(path), auto_complex=True)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def _packing(variable: netCDF4.Variable[Any]) -> Packing:
    ragged = isinstance(variable.datatype, netCDF4.VLType)
    return Packing(np.dtype(object if ragged else variable.dtype), attributes(variable))


def _with_the_others(draft: str, path: str, name: str) -> netCDF4.Dataset:
    """The draft, open and holding all of the earlier file but `name`."""
    if not has_content(path):
        classic = path.lower().endswith(".nc3")
        return netCDF4.Dataset(
            draft, "w", format="NETCDF3_64BIT_OFFSET" if classic else "NETCDF4", auto_complex=True
        )
    try:
        earlier = _opened(path)
    except (OSError, ValueError, LookupError) as error:
        raise unreadable(error) from None
    with earlier:
        if f"/{name}" in (group.path for group in groups(earlier)):
            raise would_lose_group(name)
        names = variables(earlier)
        if above := next((each for each in names if name.startswith(f"{each}/")), None):
            raise not_a_group(above)
        if name in names:  # netCDF cannot remove a variable.
            copy_all_but(name, earlier, draft)
        else:
            shutil.copyfile(path, draft)
    return netCDF4.Dataset(draft, "a", auto_complex=True)


def _created(file: netCDF4.Dataset, name: str, entry: Entry) -> netCDF4.Variable[Any]:
    model, dtype, attrs = file.data_model, entry.dtype.newbyteorder("="), dict(entry.attrs)
    above, _, leaf = name.rpartition("/")
    if dtype.str[1:] not in _TYPES.get(model, _CLASSIC_TYPES):
        raise Refusal(
            f"a {model} file has no type for {dtype}.\nConvert it with astype, or save to .zarr."
        )
    if above and model != "NETCDF4":
        raise Refusal(f"a {model} file has no groups.\nChoose a name without a slash.")
    if not all(entry.shape[1:]) and model != "NETCDF4":
        raise Refusal(f"in a {model} file, only the first dimension can be empty.\nSave to .zarr.")
    if dtype.kind == "b":  # As xarray stores it.
        dtype, attrs["dtype"] = np.dtype("i1"), "bool"
    group, dims = file.createGroup(above) if above else file, dims_or_default(name, entry)
    for dim, length in zip(dims, entry.shape):
        owner = group
        while dim not in owner.dimensions and owner.parent is not None:
            owner = owner.parent
        if (found := owner.dimensions.get(dim)) is None:
            group.createDimension(dim, length)
        elif len(found) or not all(entry.shape):  # One without records yet takes any number.
            check_length(dim, length, len(found))
    if model.startswith("NETCDF3") and not any(file.dimensions[dim].isunlimited() for dim in dims):
        file.set_fill_off()  # Else it is all written twice, and once more if closing fails.
    fill = attrs.pop("_FillValue", False)
    with storing_attribute("_FillValue", fill, "netCDF"):
        fill = fill if fill is False else dtype.type(fill)
    variable: netCDF4.Variable[Any] = group.createVariable(leaf, dtype, dims, fill_value=fill)
    variable.set_auto_maskandscale(False)
    for key, value in attrs.items():
        with storing_attribute(key, value, "netCDF"):
            variable.setncattr(key, without_bools(value))
    return variable
