"""Turns xarray's variables into numbers and strings, and says how each is to be stored.

This is the one module that calls `xarray.conventions`, which xarray does not document.
"""

from __future__ import annotations

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from xarray import conventions

from mpishard.arrays.core.array import ShardedArray
from mpishard.layout.box import Shape
from mpishard.storage.formats.packing import KEYS, MARKS
from mpishard.storage.formats.slabs import slab_shape

LARGEST_CHUNK_BYTES = 16 << 20
"""One rank holds a chunk, a few times over."""
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def encoded(
    dataset: xr.Dataset, records: Hashable | None, kind: str, is_classic: bool
) -> tuple[dict[Hashable, xr.Variable], dict[Hashable, Any]]:
    """The variables and the file's attributes. `records` is the dimension that will grow."""
    variables, attrs = conventions.encode_dataset_coordinates(dataset)
    others = {}
    for name, variable in variables.items():
        if not isinstance(variable.dtype, np.dtype):
            raise ValueError(
                f"cannot save {name!r}: files have no type for pandas's {variable.dtype}.\n"
                "Convert it to numbers, strings or times without a zone."
            )
        if is_sharded(variable):
            variables[name] = _as_numbers(variable) if variable.dtype.kind in "Mm" else variable
        elif variable.dtype.kind not in "biufc":
            plain = _without_objects(variable, name, kind == "netcdf" and not is_classic)
            others[name] = _with_fine_units(plain) if records in plain.dims else plain
    variables |= conventions.cf_encoder(others, {})[0]  # Together, since bounds share units.
    if is_classic:
        variables = {name: _for_classic(variable) for name, variable in variables.items()}
    return variables, dict(attrs)


def described(variable: xr.Variable, kind: str) -> dict[str, Any]:
    encoding = variable.encoding
    related = {key: encoding[key] for key in conventions.CF_RELATED_DATA if key in encoding}
    stored = _stored_dtype(variable)
    compresses = encoding.get("zlib") or encoding.get("compression") in ("zlib", "gzip")
    return {
        "dims": variable.dims,
        "attrs": {**variable.attrs, **related},
        "values": None if is_sharded(variable) else variable.values,
        "dtype": stored,
        "packing": _packing(encoding, stored),
        "chunks": _chunks(variable, encoding.get("chunks" if kind == "zarr" else "chunksizes")),
        "deflate": int(encoding.get("complevel", 4)) if compresses else 0,
    }


def is_sharded(variable: xr.Variable) -> bool:
    return isinstance(variable.data, ShardedArray)


def _without_objects(variable: xr.Variable, name: Hashable, has_marks: bool) -> xr.Variable:
    """xarray's backends turn objects into strings or numbers only after the encoding.

    A missing string becomes the fill value if the format `has_marks` for strings, and else empty.
    """
    if variable.dtype != object:
        return variable
    items, attrs = variable.values.ravel().tolist(), dict(variable.attrs)
    texts = {kind for kind in (str, bytes) if any(isinstance(each, kind) for each in items)}
    if texts or not items:
        text = next(iter(texts), str)
        if has_marks and isinstance(mark := variable.encoding.get("_FillValue"), text):
            attrs["_FillValue"] = mark
        missing = attrs.get("_FillValue", text())
        items = [missing if each is None or each != each else each for each in items]
        if not all(isinstance(each, text) for each in items):
            raise ValueError(
                f"cannot save {name!r}: it holds strings and other objects.\n"
                "Convert it with astype(str)."
            )
        values = np.array(items, object if text is str else bytes)
    elif hasattr(items[0], "calendar") or isinstance(items[0], tuple):
        return variable  # xarray encodes the dates, and refuses a MultiIndex.
    elif (values := np.array(items)).dtype == object:
        raise ValueError(
            f"cannot save {name!r}: it holds objects such as {items[0]!r:.100}.\n"
            "Convert them to numbers or strings."
        )
    return xr.Variable(variable.dims, values.reshape(variable.shape), attrs)


def _with_fine_units(variable: xr.Variable) -> xr.Variable:
    """xarray takes the coarsest units that fit these times, which later records may not."""
    values, kind = variable.values, variable.dtype.kind
    is_time = kind in "Mm" or (values.size and hasattr(values.flat[0], "calendar"))
    if not is_time or variable.encoding.keys() & {"units", "dtype"}:
        return variable
    unit = "us" if kind == "O" else np.datetime_data(variable.dtype)[0]
    if unit == "ns" and np.array_equal(values.astype(f"{kind}8[us]"), values, equal_nan=True):
        unit = "us"  # Few programs read nanoseconds.
    variable = variable.copy(deep=False)
    variable.encoding["units"] = _TIME_UNITS[unit] + " since 1970-01-01" * (kind != "m")
    return variable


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
    dims, dtype, encoding = variable.dims, variable.dtype, variable.encoding
    if dtype.kind in "UOT":
        characters = np.char.encode(variable.values.astype(object).astype(str), "utf-8")
        return xr.Variable(dims, characters, {**variable.attrs, "_Encoding": "utf-8"})
    is_wide = dtype.kind in "iu" and dtype.str[1:] not in ("i1", "i2", "i4")
    if (is_wide and "dtype" not in encoding) or encoding.get("dtype") == "i8":
        return xr.Variable(dims, variable.data, variable.attrs, {**encoding, "dtype": "i4"})
    return variable


def _stored_dtype(variable: xr.Variable) -> np.dtype[Any] | None:
    """Of real numbers."""
    if variable.dtype.kind not in "iuf":
        return None
    stored: np.dtype[Any] = np.dtype(variable.encoding.get("dtype", variable.dtype))
    return stored if stored.kind in "iuf" else variable.dtype


def _packing(encoding: dict[Any, Any], stored: np.dtype[Any] | None) -> dict[str, Any]:
    packing = {key: encoding[key] for key in KEYS if encoding.get(key) is not None}
    if stored is None or stored.kind != "f":
        return packing
    if "_FillValue" not in encoding and "missing_value" not in packing:
        packing["_FillValue"] = np.nan
    # The marks as an element would hold them.
    return packing | {key: np.asarray(packing[key], stored)[()] for key in MARKS if key in packing}


def _chunks(variable: xr.Variable, given: Any) -> Shape | None:
    """None for those that no longer fit the variable."""
    if not (isinstance(given, tuple | list) and len(given) == variable.ndim > 0 and variable.size):
        return None
    if not all(isinstance(n, int | np.integer) for n in given):
        return None
    # A length of -1 stands for the whole dimension.
    chunks = tuple(int(n) if 0 < n < whole else whole for n, whole in zip(given, variable.shape))
    elements = max(1, LARGEST_CHUNK_BYTES // max(variable.dtype.itemsize, 1))
    return chunks if prod(chunks) <= elements else slab_shape(chunks, elements)
