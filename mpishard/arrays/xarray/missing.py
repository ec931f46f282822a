"""Skips, drops and fills missing values."""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard.arrays.xarray.internals import replaces


def _present(values: Any) -> Any:
    return values == values  # NaN and NaT alone differ from themselves.


@replaces("first")
def first(original: Any, values: Any, axis: Any, keepdims: bool = False) -> Any:
    (axis,) = normalize_axis_tuple(axis, values.ndim)
    positions = np.argmax(_present(values), axis, keepdims=True)
    found = np.take_along_axis(values, positions, axis)
    return found if keepdims else np.squeeze(found, axis)


@replaces("last")
def last(original: Any, values: Any, axis: Any, keepdims: bool = False) -> Any:
    return first(original, np.flip(values, axis), axis, keepdims)


@replaces("fill")
def fill_forward(original: Any, array: Any, n: int | None = None, axis: int = -1) -> Any:
    """Each element comes from the latest position that has a value, if that is at most `n` back."""
    axis = normalize_axis_index(axis, array.ndim)
    own = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - axis - 1))
    latest = np.maximum.accumulate(np.where(_present(array), own, 0), axis)
    filled = np.take_along_axis(array, latest, axis)
    return filled if n is None or n >= len(own) else np.where(own - latest <= n, filled, array)


@replaces("Dataset.dropna")
def dropna(
    original: Any,
    self: xr.Dataset,
    dim: Hashable,
    *,
    how: Any = "any",
    thresh: int | None = None,
    subset: Any = None,
) -> Any:
    names = list(self.data_vars if subset is None else subset)
    counted = [each for each in map(self.variables.__getitem__, names) if dim in each.dims]
    if not counted or (thresh is None and how not in ("any", "all")):
        return original(self, dim, how=how, thresh=thresh, subset=[])
    count = sum(each.count([d for d in each.dims if d != dim]).data for each in counted)
    if thresh is None:
        full = sum(prod(n for d, n in each.sizes.items() if d != dim) for each in counted)
        thresh = full if how == "any" else 1
    return self.isel({dim: count >= thresh})
