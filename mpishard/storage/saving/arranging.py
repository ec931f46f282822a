"""Decides how each array is stored, in view of what the file holds already. One rank does that."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpishard.errors import listing
from mpishard.storage.formats import units
from mpishard.storage.formats.interface import (
    DEFAULT_NAME,
    Entry,
    Labels,
    Refusal,
    Target,
    check_length,
    has_content,
    reported,
    unreadable,
)
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.reading import (
    beside,
    entries_of,
    open_reader,
    with_units_of_bounds,
    without_coordinates,
)
from mpishard.storage.formats.registry import format_to_read
from mpishard.storage.formats.slabs import slab_elements, slab_shape
from mpishard.storage.saving.appending import Coder, appended, decoded_copy
from mpishard.storage.saving.request import Offer, Request

_RANGES = ("valid_min", "valid_max", "valid_range")  # These count in stored values.
_FAMILIES = {"netcdf": "hdf5"}


class Storing(NamedTuple):
    """The way of one array into the file."""

    name: str
    coders: tuple[Coder, ...]
    is_there: bool = False
    """Whether the file has it already, so that it is compared and not written."""


def arranged(request: Request, kind: str) -> tuple[Target, list[Storing]]:
    with reported("save", request.path):
        earlier, labels = ({}, Labels()) if kind == "npy" else _earlier(request, kind)
        mode, given = request.mode, request.labels
        offers = {
            name or _default_name(offer, earlier, kind, mode): offer
            for name, offer in request.offers.items()
        }
        shares = any(offer.is_shared for offer in offers.values())
        if (
            None in request.offers and "" in earlier and "" not in offers
        ):  # A group takes its place.
            mode, earlier = "replace", {DEFAULT_NAME: earlier[""]}
        elif mode == "replace":
            earlier = {}
        elif mode == "keep" and shares and set(without_coordinates(earlier)) <= offers.keys():
            # The earlier coordinates were only this array's.
            mode, given = "replace", Labels(labels.groups, given.unlimited or labels.unlimited)
            earlier = {}
        arrays, storings = {}, []
        for name, offer in offers.items():
            old = earlier.get(name)
            if old and offer.is_shared:
                storings.append(_compared(name, offer.entry, old))
                continue
            if old and mode == "append":
                new = with_units_of_bounds(
                    {k: v.entry for k, v in offers.items()}.get, name, offer.entry
                )
                old = with_units_of_bounds(earlier.get, name, old)
                arrays[name], coders = appended(offer._replace(entry=new), old)
            else:
                offer = _inheriting(name, offer, earlier) if old else offer
                arrays[name], coders = _stored(
                    offer, kind, mode == "append" and not offer.is_shared
                )
            storings.append(Storing(name, coders))
        if kind == "zarr" and mode != "replace":
            for name, entry in arrays.items():
                _check_lengths(
                    name,
                    entry,
                    {k: v for k, v in earlier.items() if k not in arrays},
                    mode == "append",
                )
        for name, entry in arrays.items():
            if name in earlier and mode == "keep":
                _check_bounds(
                    name,
                    entry,
                    {k: v for k, v in earlier.items() if k not in arrays},
                    earlier[name],
                )
        return Target(request.path, arrays, mode, given), storings


def _earlier(request: Request, kind: str) -> tuple[dict[str, Entry], Labels]:
    if not has_content(request.path) or (request.mode == "replace" and kind != "zarr"):
        return {}, Labels()
    try:
        found = format_to_read(request.path)
        if (
            _FAMILIES.get(found, found) != _FAMILIES.get(kind, kind)
            or (kind, found) == ("hdf5", "netcdf")
            or (kind == "zarr" and os.path.isfile(request.path))
        ):
            raise ValueError(f"it is not {kind}")
        with open_reader(request.path) as reader, reported("load", request.path):
            shares = any(offer.is_shared for offer in request.offers.values())
            return entries_of(reader), reader.labels() if shares else Labels()
    except ValueError as error:
        raise unreadable(str(error).splitlines()[0].split(": ", 1)[-1].rstrip(".")) from None


def _default_name(offer: Offer, earlier: Mapping[str, Entry], kind: str, mode: str) -> str:
    if kind != "zarr":
        return "" if kind == "npy" else DEFAULT_NAME
    if earlier and mode == "append":
        if len(names := without_coordinates(earlier) or list(earlier)) > 1:
            raise Refusal(
                f"it holds several arrays.\nPass one of these as name=: {listing(map(repr, names), 50)}."
            )
        return names[0]
    # Labels are for xarray, which opens only groups.
    is_labelled = offer.entry.dims or offer.entry.attrs
    return DEFAULT_NAME if is_labelled or (earlier and "" not in earlier) else ""


def _inheriting(name: str, offer: Offer, earlier: Mapping[str, Entry]) -> Offer:
    """With the labels of the array that it replaces, where it brings none."""
    new, old = offer.entry, earlier[name]
    if new.dims is None and old.dims and len(old.dims) == len(new.shape):
        others = _lengths(name, {k: v for k, v in earlier.items() if k != name})
        fits = (
            dim == name or length in others.get(dim, [length])
            for dim, length in zip(old.dims, new.shape)
        )
        dims = tuple(dim if fit else None for dim, fit in zip(old.dims, fits))
        new = new._replace(dims=dims if any(dims) else None)
    if old.deflate and not new.deflate:
        new = new._replace(deflate=old.deflate)
    if not offer.keeps_attrs:
        return offer._replace(entry=new)
    packing = Packing(old.dtype, old.attrs)
    attrs, kept = dict(packing.attrs), None
    for key in attrs.keys() & _RANGES if packing.scales else ():
        if np.asarray(attrs[key]).dtype.kind in "iu":
            attrs[key] = np.multiply(attrs[key], 1 if packing.scale is None else packing.scale) + (
                packing.offset or 0
            )
    # To pack the new values would round them, but the mark of a missing float loses nothing.
    if new.dtype.kind == old.dtype.kind == "f" and not packing.scales:
        kept = Packing(new.dtype, packing.own).portable(as_json=False)
    return Offer(new._replace(attrs=attrs), kept)


def _stored(offer: Offer, kind: str, append: bool) -> tuple[Entry, tuple[Coder, ...]]:
    entry, packing, coders = offer.entry, offer.packing, list[Coder]()
    if packing:
        entry = entry._replace(dtype=packing.stored, attrs={**entry.attrs, **packing.own})
        coders.append(packing.encoded)
    if append and (not entry.shape or len(entry.dims or ()) > len(entry.shape)):  # A single record.
        entry = entry._replace(shape=(1, *entry.shape))
    if entry.deflate and not entry.chunks and kind != "zarr" and entry.shape and all(entry.shape):
        elements = slab_elements(entry.shape, offer.entry.dtype.itemsize, 1)
        entry = entry._replace(chunks=slab_shape(entry.shape, elements))
    return entry, tuple(coders)


def _compared(name: str, new: Entry, old: Entry) -> Storing:
    """Its values are brought to what the stored ones decode to."""
    try:
        if new.shape != old.shape or (old.dims and new.dims and old.dims != new.dims):
            raise LookupError
        conversion = units.conversion(new.attrs, old.attrs) if "units" in old.attrs else None
    except LookupError:
        raise differs(name) from None
    decoded = partial(decoded_copy, Packing(new.dtype, new.attrs))
    return Storing(name, (decoded, conversion.applied) if conversion else (decoded,), is_there=True)


def differs(name: str) -> Refusal:
    return Refusal(
        f"its {name!r} differs from this one, and what is there relies on it.\n"
        "Rename it, or save to another file. A whole Dataset replaces the file."
    )


def _lengths(name: str, others: Mapping[str, Entry]) -> dict[Any, list[int]]:
    """Those that each dimension has in an array's group."""
    found: dict[Any, list[int]] = {}
    for other, entry in others.items():
        if beside(other, "") == beside(name, ""):
            for dim, length in zip(entry.dims or (), entry.shape):
                found.setdefault(dim, []).append(length)
    return found


def _check_lengths(name: str, entry: Entry, others: Mapping[str, Entry], append: bool) -> None:
    """xarray opens no array of a group in which a dimension has two lengths."""
    found = _lengths(name, others)
    # Arrays grow one after the other, so the first dimension differs for a while.
    for dim, length in list(zip(entry.dims or (), entry.shape))[append:]:
        if dim and length not in found.get(dim, [length]):
            check_length(dim, length, found[dim][0])


def _check_bounds(name: str, new: Entry, others: Mapping[str, Entry], old: Entry) -> None:
    """Bounds without units of their own have those of their times."""
    bounds = others.get(beside(name, str(old.attrs.get("bounds"))))
    changes = any(
        str(new.attrs.get(key)) != str(old.attrs.get(key)) for key in (*units.KEYS, "bounds")
    )
    if bounds and "units" not in bounds.attrs and units.is_date(old.attrs) and changes:
        raise Refusal(
            f"{old.attrs['bounds']!r} takes its units from {name!r}, and would mean other times.\n"
            "Leave out attrs=, or keep their units, calendar and bounds."
        )
