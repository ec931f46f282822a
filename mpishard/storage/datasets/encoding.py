"""Saves a Dataset or a DataArray. xarray encodes its times and strings, and the ranks its numbers.

This is the one module that calls `xarray.conventions`, which xarray does not document.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from xarray import conventions

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete
from mpishard.errors import one_or_several
from mpishard.ops.core import bind
from mpishard.storage.datasets.primitives import save_dataset_p
from mpishard.storage.formats.packing import KEYS, MARKS
from mpishard.storage.formats.registry import format_to_write

_UNNAMED = "__xarray_dataarray_variable__"  # xr.load_dataarray gives it no name.
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def labelled(
    x: xr.Dataset | xr.DataArray, name: Any, dims: Any, attrs: Any
) -> xr.Dataset | xr.DataArray:
    """With the labels that `save` was given in place of its own."""
    if isinstance(x, xr.Dataset) and (name, dims) != (None, None):
        raise ValueError(
            "a Dataset has its own names and dims.\n"
            "Leave out name= and dims=, or save one of its variables."
        )
    if isinstance(x, xr.DataArray):
        renamed = dict(zip(x.dims, one_or_several(dims), strict=True)) if dims is not None else {}
        x = x.rename({old: new for old, new in renamed.items() if old != new})
        x = x if name is None else x.rename(name.strip("/"))
    return x if attrs is None else x.drop_attrs(deep=False).assign_attrs(attrs)


def save_dataset(path: str, given: xr.Dataset | xr.DataArray, append: bool) -> None:
    kind = format_to_write(path)
    if kind == "npy":
        raise ValueError(
            f"cannot save {path!r}: a .npy file has no room for names and coordinates.\n"
            "End the name in .nc or .zarr, or save a variable's .data."
        )
    dataset, mode, name = given, "replace", None
    if isinstance(dataset, xr.DataArray):
        name = _UNNAMED if dataset.name is None else str(dataset.name)
        dataset = (
            dataset.coords.to_dataset()
            if name in dataset.coords and dataset.equals(dataset[name])
            else dataset.to_dataset(name=name)
        )
        mode = "keep"
    records = _record_dim(dataset, path) if append else None
    if append:
        dataset, mode = dataset.transpose(records, ...), "append"
    variables, attrs = conventions.encode_dataset_coordinates(dataset)
    # Bounds get the units of their times, so those are encoded together.
    others = {
        key: _without_objects(each, key)
        for key, each in variables.items()
        if not _is_sharded(each) and each.dtype.kind not in "biufc"
    }
    variables |= conventions.cf_encoder(others, {})[0]
    arrays, described = [], []
    for key, variable in variables.items():
        if _is_sharded(variable) and variable.dtype.kind in "Mm":
            variable = _as_numbers(variable)
        if kind == "netcdf" and path.lower().endswith(".nc3"):
            variable = _for_classic(variable)
        if _is_sharded(variable):
            arrays.append(complete(variable.data)._base)
        is_shared = records not in variable.dims if append else mode == "keep" and key != name
        described.append(_described(key, variable, kind) | {"is_shared": is_shared})
    unlimited = dataset.encoding.get("unlimited_dims") or ()
    unlimited = tuple(sorted([unlimited] if isinstance(unlimited, str) else unlimited))
    bind(
        save_dataset_p,
        *arrays,
        path=path,
        variables=tuple(described),
        attrs=dict(attrs),
        unlimited=unlimited,
        mode=mode,
    )


def _is_sharded(variable: xr.Variable) -> bool:
    return isinstance(variable.data, ShardedArray)


def _record_dim(dataset: xr.Dataset, path: str) -> Hashable:
    """The first of the variable that has the most."""
    dims = max((each.dims for each in dataset.data_vars.values()), key=len, default=())
    scalar_times = [
        key for key, each in dataset.coords.items() if not each.dims and each.dtype.kind in "MO"
    ]
    if not dims or (scalar_times and dataset[dims[0]].dtype.kind not in "MOm"):
        raise ValueError(
            f"cannot append to {path!r}: the dataset has no dimension of records.\n"
            f"Give it one, as with expand_dims({next(iter(scalar_times), 'time')!r})."
        )
    return dims[0]


def _without_objects(variable: xr.Variable, name: Hashable) -> xr.Variable:
    """xarray's backends turn objects into strings or numbers only after the encoding."""
    if variable.dtype != object or name in (
        variable.to_index().names
        if isinstance(variable, xr.IndexVariable) and variable.to_index().nlevels > 1
        else ()
    ):
        return variable
    items = variable.values.ravel().tolist()
    if any(isinstance(each, str) for each in items) or not items:
        items = np.array(["" if each is None or each != each else each for each in items], object)
        if not all(isinstance(each, str) for each in items):
            raise ValueError(
                f"cannot save {name!r}: it holds strings and other objects.\n"
                "Convert it with astype(str)."
            )
    elif hasattr(items[0], "calendar") or isinstance(items[0], tuple):
        return variable
    elif (items := np.array(items)).dtype == object:
        raise ValueError(
            f"cannot save {name!r}: it holds objects such as {items[0]!r:.100}.\n"
            "Convert them to numbers or strings."
        )
    return xr.Variable(variable.dims, items.reshape(variable.shape), variable.attrs)


def _as_numbers(times: xr.Variable) -> xr.Variable:
    unit, attrs = np.datetime_data(times.dtype)[0], dict(times.attrs)
    if times.dtype.kind == "M":
        attrs |= {
            "units": f"{_TIME_UNITS[unit]} since 1970-01-01",
            "calendar": "proleptic_gregorian",
        }
    else:
        attrs |= {"units": _TIME_UNITS[unit], "dtype": times.dtype.name}
    return xr.Variable(times.dims, times.data.view("i8"), attrs)


def _for_classic(variable: xr.Variable) -> xr.Variable:
    """The classic format has neither 64-bit integers nor strings."""
    if variable.dtype.kind in "UOT":
        encoded = np.char.encode(variable.values.astype(object).astype(str), "utf-8")
        return xr.Variable(variable.dims, encoded, {**variable.attrs, "_Encoding": "utf-8"})
    if (
        variable.dtype.kind in "iu"
        and variable.dtype.str[1:] not in ("i1", "i2", "i4")
        and "dtype" not in variable.encoding
    ) or variable.encoding.get("dtype") == "i8":
        return xr.Variable(
            variable.dims, variable.data, variable.attrs, {**variable.encoding, "dtype": "i4"}
        )
    return variable


def _described(name: Hashable, variable: xr.Variable, kind: str) -> dict[str, Any]:
    encoding, shape, attrs = variable.encoding, variable.shape, dict(variable.attrs)
    attrs |= {key: encoding[key] for key in conventions.CF_RELATED_DATA if key in encoding}
    packing = {key: encoding[key] for key in KEYS if encoding.get(key) is not None}
    stored = (
        np.dtype(encoding.get("dtype", variable.dtype)) if variable.dtype.kind in "iuf" else None
    )
    if stored is not None and stored.kind not in "iuf":
        stored = variable.dtype
    if (
        stored is not None
        and stored.kind == "f"
        and "_FillValue" not in encoding
        and "missing_value" not in packing
    ):
        packing["_FillValue"] = np.nan
    for key in MARKS if stored is not None and stored.kind == "f" else ():
        if key in packing:  # As an element would hold it.
            packing[key] = np.asarray(packing[key], stored)[()]
    chunks = encoding.get("chunks" if kind == "zarr" else "chunksizes") or ()
    fits = (
        isinstance(chunks, tuple | list)
        and len(chunks) == len(shape)
        and all(isinstance(n, int | np.integer) for n in chunks)
        and all(shape)
    )
    compresses = encoding.get("zlib") or encoding.get("compression") in ("zlib", "gzip")
    return {
        "name": name,
        "dims": variable.dims,
        "attrs": attrs,
        "values": None if _is_sharded(variable) else variable.values,
        "dtype": stored,
        "packing": packing,
        "chunks": tuple(int(min(pair)) for pair in zip(chunks, shape)) if fits and shape else None,
        "deflate": int(encoding.get("complevel", 4)) if compresses else 0,
    }
