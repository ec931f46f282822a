"""Has xarray decode a file's description, in which stand-ins take the place of the large variables."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mpishard.storage.formats.interface import DEFAULT_NAME, TEXT


class Skeleton(NamedTuple):
    path: str
    dataset: xr.Dataset
    sharded: dict[Any, str]
    """The variables that are yet to be loaded, with their names in the file."""


def skeleton(file: Mapping[str, Any], options: Mapping[str, Any]) -> Skeleton:
    """`options` are those of `xr.decode_cf`."""
    for name, problem in file["skipped"].items():
        warnings.warn(f"{name!r} in {file['path']!r} is left out: it {problem}.", stacklevel=2)
    described = {name or DEFAULT_NAME: each for name, each in file["variables"].items()}
    phony: list[int] = []
    stored = {name: _variable(each, file, phony) for name, each in described.items()}
    dataset = xr.decode_cf(
        xr.Dataset(stored, attrs=_attributes(file["attrs"], file["kind"])), **options
    )
    dataset.encoding = {"source": file["path"]}
    if file["kind"] != "zarr":
        dataset.encoding["unlimited_dims"] = set(file["unlimited"]) & set(dataset.dims)
    sharded = {}
    for name, variable in dataset.variables.items():
        found = described[str(name)]
        if found["values"] is None or (
            name in dataset.data_vars and variable.dtype.kind in "biufc"
        ):
            sharded[name] = found["name"]
        else:
            variable.load()
    return Skeleton(file["path"], dataset, sharded)


def _variable(found: Mapping[str, Any], file: Mapping[str, Any], phony: list[int]) -> xr.Variable:
    shape, dtype, values, kind = found["shape"], found["dtype"], found["values"], file["kind"]
    attrs = _attributes(found["attrs"], kind)
    encoding: dict[str, Any] = {}
    if dtype == TEXT:
        values = values.astype(TEXT if kind == "zarr" else object)
        encoding["dtype"] = TEXT if kind == "zarr" else str
    if dtype.kind == "S" and isinstance(attrs.get("_FillValue"), str):
        attrs["_FillValue"] = attrs["_FillValue"].encode()
    if kind == "zarr":
        encoding["chunks"] = found["chunks"]
    elif found["chunks"]:
        encoding |= {
            "chunksizes": found["chunks"],
            "zlib": bool(found["deflate"]),
            "complevel": found["deflate"],
        }
    if "least_significant_digit" in attrs and kind != "zarr":
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    dims: list[str] = []
    for dim, length in zip(found["dims"] or [None] * len(shape), shape):
        dims.append(dim or _phony_dim(length, dims, phony))
    stand_in = np.broadcast_to(np.zeros((), dtype), shape)
    return xr.Variable(dims, stand_in if values is None else values, attrs, encoding)


def _phony_dim(length: int, taken: list[str], phony: list[int]) -> str:
    """As netCDF names what HDF5 leaves unnamed: arrays share a dimension wherever they can."""
    names = (f"phony_dim_{n}" for n, each in enumerate(phony) if each == length)
    if not (name := next((each for each in names if each not in taken), None)):
        name = f"phony_dim_{len(phony)}"
        phony.append(length)
    return name


def _attributes(attrs: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """netCDF knows no difference between one value and a list of one."""
    single = {key for key in attrs if kind == "hdf5" and np.shape(attrs[key]) == (1,)}
    return {key: value[0] if key in single else value for key, value in attrs.items()}
