"""Saves a Dataset or a DataArray. xarray encodes its times and strings, and the ranks its numbers."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import xarray as xr

from mpishard.arrays.core.calling import complete
from mpishard.errors import one_or_several
from mpishard.ops.core import bind
from mpishard.storage.datasets.encoding import described, encoded, is_sharded
from mpishard.storage.datasets.primitives import save_dataset_p
from mpishard.storage.formats.reading import beside
from mpishard.storage.formats.registry import format_to_write

_UNNAMED = "__xarray_dataarray_variable__"  # xr.load_dataarray gives it no name.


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
    dataset, name = (given, "") if isinstance(given, xr.Dataset) else _as_dataset(given)
    records = _record_dim(dataset, path) if append else None
    if append:
        dataset = dataset.transpose(records, ...)
    variables, attrs = encoded(dataset, records, kind, path.lower().endswith(".nc3"))
    fields = []
    for key, variable in variables.items():
        full_name = beside(name, key) if isinstance(key, str) and name else key
        is_shared = records not in variable.dims if append else name not in ("", full_name)
        fields.append(described(variable, kind) | {"name": full_name, "is_shared": is_shared})
    bind(
        save_dataset_p,
        *(complete(each.data)._base for each in variables.values() if is_sharded(each)),
        path=path,
        variables=tuple(fields),
        attrs=attrs,
        unlimited=tuple(sorted(one_or_several(dataset.encoding.get("unlimited_dims") or ()))),
        mode="append" if append else "keep" if name else "replace",
        records=beside(name, str(records)) if append else None,
    )


def _as_dataset(array: xr.DataArray) -> tuple[xr.Dataset, str]:
    """With its full name. Its coordinates go into the same group."""
    name = str(array.name) if array.name not in (None, "") else _UNNAMED
    leaf = name.rpartition("/")[2]
    if leaf in array.coords and array.equals(array[leaf]):
        return array.coords.to_dataset(), name
    return array.to_dataset(name=leaf), name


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
