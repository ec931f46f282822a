"""Makes a Dataset of sharded arrays from one file or several."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import new_spec
from mpishard.errors import ShardingError
from mpishard.executor.context import current, placed
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, default_dim, default_sharding
from mpishard.ops.core import bind
from mpishard.ops.core.stack import pushed
from mpishard.storage.datasets import joining
from mpishard.storage.datasets.decoding import Skeleton, skeleton
from mpishard.storage.datasets.primitives import SMALL_BYTES, describe_dataset_p
from mpishard.storage.formats import units
from mpishard.storage.io.joining import agree
from mpishard.storage.primitives import load_p

Split: TypeAlias = Mapping[Hashable, Any]
"""The mesh's axes for each dimension that is split."""


def open_dataset(
    paths: tuple[str, ...], split: Any, mesh: Mesh | None, group: str = "", **options: Any
) -> xr.Dataset:
    """`options` are those of `xr.decode_cf`."""
    mesh = current().default_mesh if mesh is None else placed(mesh)
    with pushed(None):
        described = bind(describe_dataset_p, paths=paths, group=group, ranks=Sharding(mesh))
    if not described:
        raise ValueError(
            "cannot load a dataset from no files.\n"
            "Give at least one path. A pattern may have matched no file."
        )
    series = []
    for files in joining.series_of([skeleton(file, options) for file in described]):
        dim = joining.joining_dim(files) if len(files) > 1 else None
        series.append((files if dim is None else joining.in_order(files, dim), dim))
    axes = _split(split, mesh, series)
    decode = bool(options.get("mask_and_scale", True))
    datasets = [_loaded(files, dim, axes, mesh, decode) for files, dim in series]
    found, first = datasets[0], series[0][0][0]
    for (files, _), other in zip(series[1:], datasets[1:]):
        for name in found.variables.keys() & other.variables.keys():
            if not _equal(found.variables[name], other.variables[name]):
                raise joining.refusal(
                    first, files[0], f"hold other variables, and differ in {name!r}"
                )
        new = other.drop_vars(list(found.variables), errors="ignore")
        found = xr.merge([found, new], compat="override", join="override", combine_attrs="override")
    return found


def _sizes(files: Sequence[Skeleton], dim: Hashable | None) -> dict[Hashable, int]:
    sizes = dict(files[0].dataset.sizes)
    return sizes if dim is None else sizes | {dim: sum(file.dataset.sizes[dim] for file in files)}


def _split(
    split: Any, mesh: Mesh, series: Sequence[tuple[Sequence[Skeleton], Hashable | None]]
) -> Split:
    sizes = {name: length for each in series for name, length in _sizes(*each).items()}
    if split is None:  # As the largest variable would be, so that the others lie alike.
        every = [
            files[0].dataset.variables[name].dims
            for files, _ in series
            for name in files[0].sharded
        ]
        dims = max(every, key=lambda dims: prod(sizes[dim] for dim in dims), default=())
        return (
            {dims[default_dim(mesh, tuple(sizes[dim] for dim in dims))]: mesh.names} if dims else {}
        )
    axes = {split: mesh.names} if isinstance(split, str) else split
    if not isinstance(axes, Mapping) or axes.keys() - sizes.keys():
        raise ShardingError(
            f"cannot split the dataset by {split!r}: its dimensions are {list(sizes)}.\n"
            f"Name one of them, or map them to the mesh's axes {mesh.names} in a dict."
        )
    Sharding(mesh, *axes.values())  # Raises for an axis that the mesh lacks, or that is used twice.
    return axes


def _loaded(
    files: Sequence[Skeleton], dim: Hashable | None, split: Split, mesh: Mesh, decode: bool
) -> xr.Dataset:
    first, sizes, variables = files[0], _sizes(files, dim), {}
    for name, like in first.dataset.variables.items():
        if name not in first.sharded:
            variables[name] = joining.joined(files, name, dim)
            continue
        parts = [joining.variable_in(file, name, first) for file in files]
        shape, dtype = (
            tuple(sizes[each] for each in like.dims),
            np.result_type(*(each.dtype for each in parts)),
        )
        if len({str(each.attrs.get("units")) for each in parts}) > 1 and units.is_time(like.attrs):
            dtype = np.dtype("f8")  # They are brought to the first file's units.
        axes = [
            None if each in like.dims[:n] else split.get(each) for n, each in enumerate(like.dims)
        ]
        is_large = prod(shape) * dtype.itemsize > SMALL_BYTES
        sharding = (
            default_sharding(mesh, shape) if is_large and not any(axes) else Sharding(mesh, *axes)
        )
        load = partial(
            bind,
            load_p,
            spec=new_spec(shape, dtype.newbyteorder("="), sharding),
            name=first.sharded[name],
            decode="times" if dtype.kind in "Mm" else decode,
        )
        if dim in like.dims:
            data = ShardedArray(
                load(paths=tuple(file.path for file in files), axis=like.dims.index(dim))
            )
        else:
            data = ShardedArray(load(paths=(first.path,)))
            for file in files[1:]:  # Asked for the second half of a pair, load makes the two alike.
                pair, rest = (first.path, file.path), np.s_[shape[0] :] if shape else None
                if not agree(data, ShardedArray(load(paths=pair[not shape :], index=rest))):
                    raise joining.differs(first, file, name)
        variables[name] = xr.Variable(like.dims, data, like.attrs, joining.shared_encoding(parts))
    found = xr.Dataset(variables, attrs=first.dataset.attrs).set_coords(list(first.dataset.coords))
    found.encoding = first.dataset.encoding
    return found


def _equal(ours: xr.Variable, theirs: xr.Variable) -> bool:
    if ours.dims != theirs.dims or ours.shape != theirs.shape:
        return False
    return agree(ours.data, theirs.data)
