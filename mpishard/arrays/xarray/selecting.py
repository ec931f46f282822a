"""Selection by sharded masks, positions and labels, on which `where(drop=True)` and `idxmax` rest."""

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from mpishard.arrays.core.calling import lifted
from mpishard.arrays.xarray.blocks import on_blocks
from mpishard.arrays.xarray.internals import involves_sharded, is_sharded, replaces
from mpishard.arrays.xarray.keys import data_of, has_plain_along, whole, with_data


@replaces("DataArray.isel", "Dataset.isel")
def isel(original: Any, self: Any, indexers: Any = None, *options: Any, **named: Any) -> Any:
    if involves_sharded(indexers):
        indexers = {dim: _usable(self, dim, key) for dim, key in indexers.items()}
    named = {dim: _usable(self, dim, key) for dim, key in named.items()}
    return original(self, indexers, *options, **named)


def _usable(labelled: Any, dim: Hashable, key: Any) -> Any:
    """Plain if an index must follow it. A mask that can stay sharded becomes positions."""
    if not is_sharded(key) or key.ndim > 1:
        return key
    is_mask, is_along = key.dtype == bool, getattr(key, "dims", (dim,)) == (dim,)
    misfit = is_mask and not (is_along and key.shape == (labelled.sizes.get(dim),))
    if not key.ndim or misfit or (is_along and has_plain_along(labelled, dim)):
        return whole("isel", key)  # xarray words the error for a misfit.
    if not is_mask:
        return key
    (positions,) = np.nonzero(data_of(key))
    return with_data(key[positions], positions) if isinstance(key, xr.DataArray) else positions


@replaces("Variable.getitem")
def getitem(original: Any, self: xr.Variable, key: Any) -> Any:
    """NumPy hands over no `plain[sharded]`, so a plain variable becomes a replicated one."""
    if is_sharded(self):
        return original(self, key)
    if self.dtype.hasobject:
        return original(self, _each(key, lambda part: whole("a selection of Python objects", part)))
    parts = key.values() if isinstance(key, dict) else key if isinstance(key, tuple) else [key]
    table = lifted(self.values, *(data_of(part) for part in parts if is_sharded(part)))[0]
    return original(with_data(self.to_base_variable(), table), key)


def _each(key: Any, change: Any) -> Any:
    if isinstance(key, dict):
        return {dim: change(part) for dim, part in key.items()}
    return tuple(map(change, key)) if isinstance(key, tuple) else change(key)


@replaces("Index.sel")
def sel(original: Any, self: Any, labels: Any, method: Any = None, tolerance: Any = None) -> Any:
    """Every rank has the index, so each looks up its own labels."""
    ((name, label),) = labels.items()
    if not is_sharded(label) or not label.ndim or not label.size:
        return original(self, {name: whole("sel", label)}, method, tolerance)
    if label.dtype == bool:
        return xr.IndexSelResult({self.dim: label})

    def look_up(block: Any) -> Any:
        found = original(self, {name: block.ravel()}, method, tolerance)
        return found.dim_indexers[self.dim].reshape(block.shape)

    (positions,) = on_blocks("sel", look_up, [data_of(label)], [0], 1)
    return xr.IndexSelResult({self.dim: with_data(label, positions)})


@replaces("index")
def index(original: Any, array: Any) -> Any:
    return original(whole("an index", array) if is_sharded(array) and array.ndim == 1 else array)


@replaces("DataArray.idxmax", "DataArray.idxmin")
def label_of_extreme(original: Any, self: Any, dim: Any = None, **options: Any) -> Any:
    """Text and cftime's dates come out as Python objects, which only a plain array can hold."""
    along = self.dims[0] if dim is None and self.ndim == 1 else dim
    if along not in self.dims or self[along].dtype.kind not in "OSUT":
        return original(self, dim, **options)
    labels = self[along].variable.to_base_variable()
    numbered = self.drop_vars(list(self.xindexes.get_all_coords(along, errors="ignore")) or along)
    numbered = numbered.assign_coords({along: np.arange(labels.size)})
    found = original(numbered, dim, **{**options, "fill_value": -1})
    positions = whole("idxmax or idxmin of labels that are not numbers", found)
    found = positions.copy(data=labels.values[positions.values, ...])
    # The dtype and the attributes depend on xarray's version, so a sample of one element asks it.
    sample = xr.DataArray(np.zeros(1, self.dtype), {along: labels[:1]}, attrs=self.attrs)
    sample = original(sample, along, **options)
    if (positions.values < 0).any():
        fill = [options["fill_value"]] if "fill_value" in options else []
        found = found.where(positions.variable >= 0, *fill)
    elif sample.dtype == object:
        found = found.astype(object)
    if found.dtype != object:
        found = found.copy(data=lifted(self.data, found.data)[1])
    found.attrs = sample.attrs
    return found


@replaces("Dataset.sortby")
def sortby(original: Any, self: xr.Dataset, variables: Any, ascending: bool = True) -> Any:
    variables = variables(self) if callable(variables) else variables
    named = variables if isinstance(variables, list) else [variables]
    keys = [each if isinstance(each, xr.DataArray) else self[each] for each in named]
    if not any(map(is_sharded, keys)) or any(key.ndim != 1 for key in keys):
        return original(self, keys, ascending)
    aligned, *others = xr.align(self, *keys, join="left", copy=False)
    orders = {}
    for dim in dict.fromkeys(key.dims[0] for key in keys):
        own: list[Any] = [key for key in reversed(others) if key.dims == (dim,)]
        if has_plain_along(self, dim) or not all(map(is_sharded, own)):
            own = [whole("sortby", key) for key in own]
        if not ascending and _sorts_missing_keys_last():
            own += [key.notnull() for key in own]
        orders[dim] = np.lexsort(tuple(key.data for key in own))[:: 1 if ascending else -1]
    return aligned.isel(orders)


@cache
def _sorts_missing_keys_last() -> bool:
    """In descending order. Older versions of xarray put them first."""
    keys = xr.DataArray([np.nan, 0.0])
    return bool(keys.sortby(keys, ascending=False)[0] == 0)
