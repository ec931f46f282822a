"""What netCDF's data models can hold, whichever library writes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.storage.formats.interface import Entry, Refusal, dims_or_default
from mpishard.storage.formats.packing import holds

_CLASSIC = ("i1", "i2", "i4", "f4", "f8", "S1")
_WIDE = (*_CLASSIC, "u1", "u2", "u4", "i8", "u8")
_TYPES = {"NETCDF4": (*_WIDE, "c8", "c16"), "NETCDF3_64BIT_DATA": _WIDE}


def fitted(name: str, entry: Entry, model: str) -> Entry:
    """Bools become int8 and bytes become characters, as in xarray."""
    shape, dtype, attrs, chunks = entry.shape, entry.dtype, dict(entry.attrs), entry.chunks
    dims = entry.dims
    if dtype.kind == "b":
        dtype, attrs["dtype"] = np.dtype("i1"), "bool"
    elif dtype.kind == "S" and dtype.itemsize > 1:
        dims = (*dims_or_default(name, entry), f"string{dtype.itemsize}")
        shape, chunks, dtype = (*shape, dtype.itemsize), None, np.dtype("S1")
    if dtype.str[1:] not in _TYPES.get(model, _CLASSIC) and not (
        dtype.kind in "UT" and model == "NETCDF4"
    ):
        raise Refusal(
            f"a {model} file has no type for {dtype}, which {name!r} has.\n"
            "Convert it with astype, or save to .zarr."
        )
    if "/" in name and model != "NETCDF4":
        raise Refusal(f"a {model} file has no groups.\nChoose a name without a slash.")
    if not all(shape[1:]) and model != "NETCDF4":
        raise Refusal(f"in a {model} file, only the first dimension can be empty.\nSave to .zarr.")
    if dtype.kind in "iuf":
        dtype = dtype.newbyteorder("=")
        if (fill := attrs.get("_FillValue")) is not None:
            if np.ndim(fill) or not (holds(dtype, fill) or (dtype.kind == "f" and np.isreal(fill))):
                raise Refusal(
                    f"netCDF cannot store the attribute '_FillValue': {fill!r:.100} for {dtype}.\n"
                    "Give one number that an element can hold."
                )
            attrs["_FillValue"] = dtype.type(fill)
    return entry._replace(shape=shape, dtype=dtype, dims=dims, attrs=attrs, chunks=chunks)


def numbers(value: Array, model: str) -> Array:
    """An attribute's, in a type that the model has."""
    known = _TYPES.get(model, _CLASSIC)
    if value.dtype.str[1:] in known:
        return value
    return value.astype("i4" if all(holds(np.dtype("i4"), x) for x in value.flat) else "f8")


def as_stored(elements: Array, dtype: np.dtype[Any], ndim: int) -> Array:
    """For an array of that dtype and that many dimensions, as `fitted` has made it."""
    if elements.ndim < ndim:
        return np.ascontiguousarray(elements).reshape(*elements.shape, 1).view("S1")
    return elements.astype(dtype, copy=False)
