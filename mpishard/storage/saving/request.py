"""What a save asks for, and whether a format can hold its names and attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from mpishard.storage.formats.interface import Entry, Labels, Refusal, reported
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.registry import format_to_write

_RESERVED = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties"}


class Offer(NamedTuple):
    """An array to be saved. Packing among its attributes says that it is packed already."""

    entry: Entry
    packing: Packing | None = None
    """How it is to be packed on its way."""
    keeps_attrs: bool = False
    """Whether an earlier array of its name gives it its attributes."""
    is_shared: bool = False
    """Whether other arrays may rely on an earlier one of its name, as on a coordinate."""


class Request(NamedTuple):
    path: str
    offers: Mapping[str | None, Offer]
    """The one array of a save may go without a name."""
    mode: Literal["keep", "append", "replace"]
    labels: Labels = Labels()
    records: str | None = None
    """The full name of the dimension along which a whole dataset is appended."""


def checked_format(request: Request) -> str:
    """The file's format, if that can hold what is asked of it."""
    kind = format_to_write(request.path)
    with reported("save", request.path):
        if request.mode == "append" and kind != "zarr":
            raise Refusal(
                "only zarr can append safely.\nEnd the name in .zarr, or leave out append=."
            )
        for name, (entry, *_) in request.offers.items():
            _check_labels(name, entry, kind, request.mode == "append")
        for attrs in (
            *(each.entry.attrs for each in request.offers.values()),
            *request.labels.groups.values(),
        ):
            for key, value in attrs.items():
                if not holds_attribute(kind, key, value):
                    raise Refusal(
                        f"{kind} cannot store the attribute {key!r}: {value!r:.100}.\nGive names as "
                        "strings, and values as strings, real numbers or flat lists of them."
                    )
    return kind


def are_dims(dims: Any, ndim: int) -> bool:
    if not isinstance(dims, tuple) or len(dims) != ndim:
        return False
    named = (dim for dim in dims if dim is not None)
    return all(isinstance(dim, str) and _is_name(dim) and "/" not in dim for dim in named)


def holds_attribute(kind: str, key: Any, value: Any) -> bool:
    if not (isinstance(key, str) and key) or kind == "npy":
        return False
    if kind == "zarr":
        return key == "_FillValue" or _is_json(value)
    try:
        found = np.asarray(value)
    except (ValueError, TypeError):
        return False
    if found.dtype.kind == "U":  # Not numbers among strings, which would become strings.
        is_text = all(isinstance(each, str) for each in np.asarray(value, object).flat)
        return is_text and found.ndim <= 1 and key not in _RESERVED
    if isinstance(value, bytes):
        return key not in _RESERVED
    if kind == "hdf5":
        return found.dtype.kind in "biufc" and key not in _RESERVED
    return (
        found.dtype.kind in "biuf" and found.ndim <= 1 and key not in _RESERVED and "/" not in key
    )


def _check_labels(name: str | None, entry: Entry, kind: str, append: bool) -> None:
    dims, ndim = entry.dims, len(entry.shape)
    if kind == "npy" and (name or dims or entry.attrs):
        raise Refusal(
            "a .npy file holds one array, without name=, dims= or attrs=.\n"
            "Leave them out, or end the name in .zarr, .h5 or .nc."
        )
    if name is not None and not (isinstance(name, str) and all(map(_is_name, name.split("/")))):
        raise Refusal(
            f"{name!r} cannot be an array's name.\nUse one such as 'u' or 'ocean/salt', "
            "whose parts do not start with a dot."
        )
    if dims is not None and not (are_dims(dims, ndim) or (append and are_dims(dims, ndim + 1))):
        raise Refusal(
            f"dims={dims!r} does not name the dimensions of an array that has {ndim}.\n"
            "Give one string for each, without a slash."
        )


def _is_name(part: str) -> bool:
    return bool(part) and part[0] != "." and part != "zarr.json" and not {"\0", "\\"} & set(part)


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU" and value.dtype.char != "g"
    return value is None or isinstance(value, str | int | float)
