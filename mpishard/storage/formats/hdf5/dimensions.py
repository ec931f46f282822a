"""Named dimensions in HDF5, kept as netCDF 4 keeps them, which is where xarray looks.

A dimension is a dataset that is marked as a scale, and attached to the arrays that have it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import h5py
import numpy as np

from mpishard.storage.formats.interface import Refusal, check_length

NUMBER = "_Netcdf4Dimid"
NOT_A_COORDINATE = "_nc4_non_coord_"
"""Stands before the name of an array that is named as a dimension, and is not its scale."""
_BARE = "This is a netCDF dimension but not a netCDF variable."


def is_bare(dataset: h5py.Dataset) -> bool:
    """Whether it is a dimension without values."""
    return _BARE in str(dataset.attrs.get("NAME"))


def is_unlimited(scale: h5py.Dataset) -> bool:
    return scale.maxshape[0] is None


def leaf_of(node: Any) -> str:
    return str(node.name.rpartition("/")[2])


def users_of(scale: h5py.Dataset) -> list[tuple[h5py.Dataset, int]]:
    return [(scale.file[user], axis) for user, axis in scale.attrs.get("REFERENCE_LIST", ())]


def is_used(scale: h5py.Dataset) -> bool:
    return "REFERENCE_LIST" in scale.attrs and any(scale.attrs.get_id("REFERENCE_LIST").shape)


def length_of(scale: h5py.Dataset) -> int:
    """An unlimited dimension is as long as the longest array that has it."""
    if not is_unlimited(scale):
        return len(scale)
    own = 0 if is_bare(scale) else len(scale)
    return int(max([own, *(user.shape[axis] for user, axis in users_of(scale))]))


def scales_of(dataset: h5py.Dataset) -> list[h5py.Dataset | None]:
    if not (dataset.is_scale and dataset.ndim):
        return [next(iter(dim.values()), None) for dim in dataset.dims]
    # A scale cannot have scales, so netCDF lists the numbers of its further dimensions.
    numbers = dataset.attrs.get("_Netcdf4Coordinates", [None] * dataset.ndim)[1:]
    known = (
        {each.attrs.get(NUMBER): each for each in all_scales(dataset.file)}
        if any(n is not None for n in numbers)
        else {}
    )
    return [dataset, *map(known.get, numbers)]


def all_scales(group: h5py.Group) -> list[h5py.Dataset]:
    found: list[Any] = []
    group.visititems(lambda _, node: found.append(node))
    return [node for node in found if isinstance(node, h5py.Dataset) and node.is_scale]


class Dimensions:
    """Those of a file that is being written."""

    def __init__(self, file: h5py.File, unlimited: tuple[str, ...], is_netcdf: bool) -> None:
        self._unlimited, self._is_netcdf = set(unlimited), is_netcdf
        scales = all_scales(file)
        self._numbers = {scale.attrs.get(NUMBER) for scale in scales}
        self._lengths = {scale.name: length_of(scale) for scale in scales}

    def scale(self, group: h5py.Group, dim: str, length: int) -> h5py.Dataset:
        """The dimension as the group's arrays see it, which is made if there is none."""
        if (scale := group.get(dim)) is not None:
            return self._fitted(group, dim, scale, length)
        for owner in self._above(group):
            scale = owner.get(dim)
            if getattr(scale, "is_scale", False) and self._length(scale) == length:
                return scale
        unlimited = dim in self._unlimited or (self._is_netcdf and not length)
        return self.take_over(group, dim, self._bare(group, length, unlimited), is_bare=True)

    def is_unlimited(self, group: h5py.Group, dim: str) -> bool:
        scale = group.get(dim)
        return is_unlimited(scale) if getattr(scale, "is_scale", False) else dim in self._unlimited

    def take_over(
        self, group: h5py.Group, dim: str, scale: h5py.Dataset, is_bare: bool = False
    ) -> h5py.Dataset:
        """Makes a dataset that has no name yet the dimension, in place of any earlier one."""
        users, number = [], None
        if (earlier := group.get(dim)) is not None:
            users, number = (
                users_of(earlier),
                earlier.attrs.get(NUMBER) if earlier.is_scale else None,
            )
            if users and length_of(earlier):
                longest = max(user.shape[axis] for user, axis in users)
                if longest != len(scale):
                    check_length(dim, len(scale), length_of(earlier))
            for user, axis in users:
                user.dims[axis].detach_scale(earlier)
            self.remove(earlier)
        group[dim] = scale
        if not is_bare:
            self._lengths[group[dim].name] = len(scale)
        self._mark(scale := group[dim], f"{_BARE}{len(scale):10}" if is_bare else dim, number)
        for user, axis in users:
            user.dims[axis].attach_scale(scale)
        return scale

    def remove(self, dataset: h5py.Dataset) -> None:
        file = dataset.file
        for dim in () if dataset.is_scale else dataset.dims:
            for scale in dim.values():
                dim.detach_scale(scale)
                # netCDF's classic model counts on the numbers of its dimensions having no gap.
                if is_bare(scale) and not is_used(scale) and not self._is_netcdf:
                    del file[scale.name]
        del file[dataset.name]

    def forget_values(self, scale: h5py.Dataset) -> None:
        bare = self._bare(scale.parent, length_of(scale), is_unlimited(scale))
        self.take_over(scale.parent, leaf_of(scale), bare, is_bare=True)

    def _fitted(self, group: h5py.Group, dim: str, scale: Any, length: int) -> h5py.Dataset:
        """The group's own member of that name, as a dimension of that length."""
        if not getattr(scale, "is_scale", False):
            if getattr(scale, "ndim", None) != 1:
                raise Refusal(
                    f"the dimension {dim!r} is named as something else.\nRename it in dims=."
                )
            self._mark(scale, dim, None)
        if is_unlimited(scale):
            # One without records takes any number, and any other as many as it had.
            if length != self._length(scale) and (found := length_of(scale)):
                check_length(dim, length, found)
            self._lengths[scale.name] = length
        elif len(scale) != length:
            if is_bare(scale) and not is_used(scale):
                return self.take_over(group, dim, self._bare(group, length, False), is_bare=True)
            check_length(dim, length, len(scale))
        return scale

    def _length(self, scale: h5py.Dataset) -> int:
        """Remembered where it takes a look at every array."""
        if not is_unlimited(scale):
            return len(scale)
        if scale.name not in self._lengths:
            self._lengths[scale.name] = length_of(scale)
        return self._lengths[scale.name]

    def _above(self, group: h5py.Group) -> Iterator[h5py.Group]:
        while self._is_netcdf and group.name != "/":
            yield (group := group.parent)

    def _bare(self, group: h5py.Group, length: int, unlimited: bool) -> h5py.Dataset:
        options = {"maxshape": (None,), "chunks": (1024,)} if unlimited else {}
        return group.create_dataset(None, (length,), ">f4", track_order=True, **options)

    def _mark(self, scale: h5py.Dataset, name: str, number: int | None) -> None:
        scale.make_scale(name)
        if None not in self._numbers:  # Otherwise netCDF counts them as it finds them.
            if number is None:
                self._numbers.add(number := next(n for n in count() if n not in self._numbers))
            scale.attrs[NUMBER] = np.int32(number)
