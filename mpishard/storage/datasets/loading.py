"""Loads one variable of a series of files as a sharded array."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import new_spec
from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.ops.core import bind
from mpishard.storage.datasets import joining
from mpishard.storage.datasets.primitives import SMALL_BYTES
from mpishard.storage.formats import units
from mpishard.storage.io.joining import agree
from mpishard.storage.primitives import load_p

Split: TypeAlias = Mapping[Hashable, Any]
"""The mesh's axes for each dimension that is split."""


def sharded_variable(
    series: joining.Series, name: Hashable, split: Split, mesh: Mesh, decode: bool
) -> xr.Variable:
    first, *others = series.files
    parts = [joining.variable_in(file, name, first) for file in series.files]
    dims, dtype = parts[0].dims, _dtype(parts)
    shape = tuple(series.sizes[dim] for dim in dims)
    load = partial(
        bind,
        load_p,
        spec=new_spec(shape, dtype, _sharding(dims, shape, dtype, split, mesh)),
        name=first.sharded[name],
        # xarray makes bools even where it leaves the packing.
        decode="times" if dtype.kind in "Mm" else decode or dtype.kind == "b",
    )
    if series.dim in dims:
        paths = tuple(file.path for file in series.files)
        data = ShardedArray(load(paths=paths, axis=dims.index(series.dim)))
    else:
        data = ShardedArray(load(paths=(first.path,)))
        for file in others:  # Asked for the second half of a pair, load makes the two alike.
            if shape:
                theirs = load(paths=(first.path, file.path), index=np.s_[shape[0] :])
            else:
                theirs = load(paths=(file.path,))
            if not agree(data, ShardedArray(theirs)):
                raise joining.differs(first, file, name)
    return xr.Variable(dims, data, parts[0].attrs, joining.shared_encoding(parts))


def _dtype(parts: Sequence[xr.Variable]) -> np.dtype[Any]:
    if len({str(each.attrs.get("units")) for each in parts}) > 1 and units.is_time(parts[0].attrs):
        return np.dtype("f8")  # They are brought to the first file's units.
    return np.result_type(*(each.dtype for each in parts)).newbyteorder("=")


def _sharding(
    dims: tuple[Hashable, ...], shape: Shape, dtype: np.dtype[Any], split: Split, mesh: Mesh
) -> Sharding:
    axes = [None if dim in dims[:n] else split.get(dim) for n, dim in enumerate(dims)]
    is_large = prod(shape) * dtype.itemsize > SMALL_BYTES
    return default_sharding(mesh, shape) if is_large and not any(axes) else Sharding(mesh, *axes)
