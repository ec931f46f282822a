"""Makes a Dataset of sharded arrays from one file or several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import xarray as xr

from mpishard.errors import ShardingError
from mpishard.executor.context import current, placed
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, default_dim
from mpishard.ops.core import bind
from mpishard.ops.core.stack import pushed
from mpishard.storage.datasets import joining
from mpishard.storage.datasets.decoding import Skeleton, skeleton
from mpishard.storage.datasets.joining import Series
from mpishard.storage.datasets.loading import Split, sharded_variable
from mpishard.storage.datasets.primitives import describe_dataset_p
from mpishard.storage.io.joining import agree


def open_dataset(
    paths: tuple[str, ...], split: Any, mesh: Mesh | None, group: str = "", **options: Any
) -> xr.Dataset:
    """`options` are those of `xr.decode_cf`."""
    mesh = current().default_mesh if mesh is None else placed(mesh)
    # The ranks decode times only as xarray does by default.
    plain_times = not isinstance(options.get("decode_times", True), bool) or any(
        options.get(key) for key in ("use_cftime", "decode_timedelta")
    )
    with pushed(None):
        described = bind(
            describe_dataset_p,
            paths=paths,
            group=group,
            plain_times=plain_times,
            ranks=Sharding(mesh),
        )
    if not described:
        raise ValueError(
            "cannot load a dataset from no files.\n"
            "Give at least one path. A pattern may have matched no file."
        )
    series = joining.series_of([skeleton(file, options) for file in described])
    axes = _default_split(mesh, series) if split is None else _given_split(split, mesh, series)
    datasets = [_loaded(each, axes, mesh, options.get("mask_and_scale", True)) for each in series]
    return _merged(datasets, [each.files[0] for each in series])


def _default_split(mesh: Mesh, series: Sequence[Series]) -> Split:
    """As the largest variable would be, so that the others lie alike."""
    shapes = {
        (dims := each.files[0].dataset.variables[name].dims): tuple(
            map(each.sizes.__getitem__, dims)
        )
        for each in series
        for name in each.files[0].sharded
    }
    dims = max(shapes, key=lambda dims: prod(shapes[dims]), default=())
    return {dims[default_dim(mesh, shapes[dims])]: mesh.names} if dims else {}


def _given_split(split: Any, mesh: Mesh, series: Sequence[Series]) -> Split:
    sizes = {name: length for each in series for name, length in each.sizes.items()}
    axes = {split: mesh.names} if isinstance(split, str) else split
    if not isinstance(axes, Mapping) or axes.keys() - sizes.keys():
        raise ShardingError(
            f"cannot split the dataset by {split!r}: its dimensions are {list(sizes)}.\n"
            f"Name one of them, or map them to the mesh's axes {mesh.names} in a dict."
        )
    Sharding(mesh, *axes.values())  # Raises for an axis that the mesh lacks, or that is used twice.
    return axes


def _loaded(series: Series, split: Split, mesh: Mesh, mask_and_scale: Any) -> xr.Dataset:
    first, variables = series.files[0], {}
    for file in series.files[1:]:
        if extra := file.dataset.variables.keys() - first.dataset.variables.keys():
            raise joining.refusal(first, file, f"do not both have {sorted(map(str, extra))}")
    for name in first.dataset.variables:
        if name in first.sharded:
            decode = (
                mask_and_scale.get(name, True)
                if isinstance(mask_and_scale, Mapping)
                else mask_and_scale
            )
            variables[name] = sharded_variable(series, name, split, mesh, bool(decode))
        else:
            variables[name] = joining.joined(series.files, name, series.dim)
    found = xr.Dataset(variables, attrs=first.dataset.attrs).set_coords(list(first.dataset.coords))
    found.encoding = first.dataset.encoding
    return found


def _merged(datasets: Sequence[xr.Dataset], firsts: Sequence[Skeleton]) -> xr.Dataset:
    """`firsts` are the first file of each."""
    found = datasets[0]
    for other, file in zip(datasets[1:], firsts[1:]):
        for name, theirs in other.variables.items():
            ours = found.variables.get(name)
            if ours is not None and not (
                ours.dims == theirs.dims and agree(ours.data, theirs.data)
            ):
                raise joining.refusal(
                    firsts[0], file, f"hold other variables, and differ in {name!r}"
                )
        new = other.drop_vars(list(found.variables), errors="ignore")
        found = xr.merge([found, new], compat="override", join="override", combine_attrs="override")
    return found
