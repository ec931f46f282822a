"""Finds out how the datasets of several files make one, as `xr.open_mfdataset` would."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import xarray as xr

from mpishard.storage.datasets.decoding import Skeleton
from mpishard.storage.formats import units
from mpishard.storage.formats.packing import KEYS
from mpishard.storage.io.joining import agree


class Series(NamedTuple):
    """Files that continue each other, in order."""

    files: list[Skeleton]
    dim: Hashable | None
    sizes: dict[Hashable, int]


def series_of(files: Sequence[Skeleton]) -> list[Series]:
    """Files with the same variables continue each other. Those with others stand side by side."""
    series: dict[frozenset[Hashable], list[Skeleton]] = {}
    for file in files:
        series.setdefault(frozenset(file.dataset.data_vars), []).append(file)
    return list(map(_series, series.values()))


def _series(files: list[Skeleton]) -> Series:
    if len(files) == 1:
        return Series(files, None, dict(files[0].dataset.sizes))
    files = _in_order(files, dim := _joining_dim(files))
    length = sum(file.dataset.sizes[dim] for file in files)
    return Series(files, dim, {**files[0].dataset.sizes, dim: length})


def _joining_dim(files: Sequence[Skeleton]) -> Hashable:
    """The one whose coordinate or length differs; else the unlimited one; else the first."""
    first = files[0].dataset
    differing = {
        dim: file
        for file in files[1:]
        for dim in first.dims
        if not _same_along(dim, first, file.dataset)
    }
    if len(differing) > 1:
        raise refusal(
            files[0], list(differing.values())[-1], f"differ along all of {list(differing)}"
        )
    largest = max(first.variables.values(), key=lambda variable: variable.size)
    for dim in (*differing, *sorted(first.encoding.get("unlimited_dims", ())), *largest.dims):
        for file in files:
            if dim not in file.dataset.dims:
                raise refusal(files[0], file, f"do not both have the dimension {dim!r}")
        if not differing and _repeats(files, dim):
            raise refusal(
                files[0], files[1], f"have the same coordinates, so {dim!r} would repeat itself"
            )
        return dim
    raise refusal(files[0], files[1], "have no dimension")


def _in_order(files: Sequence[Skeleton], dim: Hashable) -> list[Skeleton]:
    """That of their coordinate, if one continues where the other ends. Otherwise as given."""
    filled = [file for file in files if file.dataset.sizes[dim]]
    if all(dim in file.dataset.indexes for file in filled):
        for descends in (False, True):
            with suppress(TypeError):  # Dates of different calendars, which are refused later.
                ordered = sorted(
                    filled, key=lambda file: file.dataset.indexes[dim][0], reverse=descends
                )
                indexes = [file.dataset.indexes[dim][:: -1 if descends else 1] for file in ordered]
                indexes = indexes[:: -1 if descends else 1]
                is_apart = all(low[-1] < high[0] for low, high in pairwise(indexes))
                if is_apart and all(index.is_monotonic_increasing for index in indexes):
                    return ordered + [file for file in files if not file.dataset.sizes[dim]]
    return list(files)


def joined(files: Sequence[Skeleton], name: Hashable, dim: Hashable | None) -> xr.Variable:
    """A plain variable. One without the dimension must be the same in all files."""
    first, *others = variables = [variable_in(file, name, files[0]) for file in files]
    for file, other in zip(files[1:], others):
        calendars = {each.encoding.get("calendar") for each in (first, other)}
        if (
            first.dtype.kind != other.dtype.kind
            and {first.dtype.kind, other.dtype.kind} & set("MmO")
        ) or (
            first.dtype == object
            and len({type(x) for each in (first, other) for x in each.values.flat[:1]}) > 1
        ):
            raise refusal(
                files[0], file, f"have other kinds of {name!r}, with the calendars {calendars}"
            )
        if dim not in first.dims and not agree(first.values, other.values):
            raise differs(files[0], file, name)
    if dim not in first.dims or not others:
        return first
    for number, (file, other) in enumerate(zip(files[1:], others), 1):
        try:
            if conversion := units.conversion(other.attrs, first.attrs):
                variables[number] = other.copy(data=conversion.applied(other.values))
        except LookupError:
            texts = " and ".join(units.units_text(each.attrs) for each in (first, other))
            raise refusal(files[0], file, f"give {name!r} {texts}") from None
    found: xr.Variable = xr.Variable.concat(variables, dim)  # type: ignore[no-untyped-call]
    found.encoding = shared_encoding(variables)
    return found


def variable_in(file: Skeleton, name: Hashable, first: Skeleton) -> xr.Variable:
    """A plain one has its dimensions in the order of the first file's."""
    dims, found = first.dataset.variables[name].dims, file.dataset.variables.get(name)
    if (
        found is None
        or set(found.dims) != set(dims)
        or (name in file.sharded) != (name in first.sharded)
    ):
        raise refusal(first, file, f"do not both have a {name!r} of one kind, with the dims {dims}")
    return found if found.dims == dims or name in file.sharded else found.transpose(*dims)


def shared_encoding(variables: Sequence[xr.Variable]) -> dict[Any, Any]:
    """One file's packing may not hold another's values."""
    encoding, keys = dict(variables[0].encoding), ("dtype", *KEYS)
    if len({str([each.encoding.get(key) for key in (*keys, "units")]) for each in variables}) > 1:
        return {key: value for key, value in encoding.items() if key not in keys}
    return encoding


def differs(first: Skeleton, other: Skeleton, name: Hashable) -> ValueError:
    return refusal(
        first, other, f"differ in {name!r}, which lacks the dimension that they are joined along"
    )


def refusal(first: Skeleton, other: Skeleton, problem: str) -> ValueError:
    return ValueError(
        f"cannot join the files: {first.path!r} and {other.path!r} {problem}.\n"
        "Load them one by one, make them agree, and join them with xr.concat or xr.merge."
    )


def _repeats(files: Sequence[Skeleton], dim: Hashable) -> bool:
    """As the members of an ensemble do. Some models count with another coordinate than the index."""
    first, other = files[:2]
    names = [name for name, each in first.dataset.coords.items() if each.dims == (dim,)]
    return bool(names) and all(
        name not in first.sharded
        and agree(first.dataset[name].values, variable_in(other, name, first).values)
        for name in names
    )


def _same_along(dim: Hashable, first: xr.Dataset, other: xr.Dataset) -> bool:
    if dim in first.indexes and dim in other.indexes:
        with suppress(TypeError):
            return agree(first[dim].values, other[dim].values)
        return False
    return first.sizes[dim] == other.sizes.get(dim)
