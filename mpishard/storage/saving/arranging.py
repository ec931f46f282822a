"""Decides how each array is stored, in view of what the file holds already. One rank does that."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from mpishard.errors import listing
from mpishard.storage.formats.interface import (
    DEFAULT_NAME,
    TEXT,
    Entry,
    Labels,
    Refusal,
    Target,
    has_content,
    reported,
    unreadable,
)
from mpishard.storage.formats.reading import (
    entries_of,
    open_reader,
    with_units_of_bounds,
    without_coordinates,
)
from mpishard.storage.formats.registry import format_to_read
from mpishard.storage.formats.slabs import slab_elements, slab_shape
from mpishard.storage.saving import neighbours
from mpishard.storage.saving.appending import Coder, appended
from mpishard.storage.saving.comparing import made_comparable
from mpishard.storage.saving.inheriting import inheriting
from mpishard.storage.saving.request import Offer, Request

_READ_AS = {"zarr": ("zarr",), "hdf5": ("hdf5",), "netcdf": ("netcdf", "hdf5")}


class Storing(NamedTuple):
    """The way of one array into the file."""

    name: str
    coders: tuple[Coder, ...]
    is_there: bool = False
    """Whether the file has it already, so that it is compared and not written."""


def arranged(request: Request, kind: str) -> tuple[Target, list[Storing]]:
    with reported("save", request.path):
        earlier, labels = _earlier(request, kind)
        offers = {
            name or _default_name(offer, earlier, kind, request.mode): offer
            for name, offer in request.offers.items()
        }
        request, earlier = _what_stays(request, offers, earlier, labels)
        offered = {name: offer.entry for name, offer in offers.items()}
        arrays, storings = {}, []
        for name, offer in offers.items():
            old = earlier.get(name)
            if old and offer.is_shared:
                coders = made_comparable(name, offer.entry, old)
            elif old and request.mode == "append":
                new = offer._replace(entry=with_units_of_bounds(offered.get, name, offer.entry))
                arrays[name], coders = appended(new, with_units_of_bounds(earlier.get, name, old))
            else:
                offer = inheriting(name, offer, earlier) if old else offer
                arrays[name], coders = _stored(offer, kind, request)
            storings.append(Storing(name, coders, is_there=name not in arrays))
        _check_neighbours(request, kind, arrays, earlier)
        return Target(request.path, arrays, request.mode, request.labels), storings


def _earlier(request: Request, kind: str) -> tuple[dict[str, Entry], Labels]:
    path = request.path
    if kind == "npy" or not has_content(path) or (request.mode == "replace" and kind != "zarr"):
        return {}, Labels()
    try:
        if format_to_read(path) not in _READ_AS[kind] or (kind == "zarr" and os.path.isfile(path)):
            raise ValueError(f"it is not {kind}")
        with open_reader(path) as reader, reported("load", path):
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


def _what_stays(
    request: Request, offers: Mapping[str, Offer], earlier: dict[str, Entry], labels: Labels
) -> tuple[Request, dict[str, Entry]]:
    """The request replaces the file if no array would stay. With the arrays that still count."""
    if None in request.offers and "" in earlier and "" not in offers:  # A group takes its place.
        return request._replace(mode="replace"), {DEFAULT_NAME: earlier[""]}
    shares = any(offer.is_shared for offer in offers.values())
    if request.mode == "keep" and shares and earlier.keys() <= offers.keys():
        # No other array relies on the earlier coordinates.
        labels = Labels(labels.groups, request.labels.unlimited or labels.unlimited)
        request = request._replace(mode="replace", labels=labels)
    return request, {} if request.mode == "replace" else earlier


def _stored(offer: Offer, kind: str, request: Request) -> tuple[Entry, tuple[Coder, ...]]:
    entry, packing = offer.entry, offer.packing
    if packing:
        entry = entry._replace(dtype=packing.stored, attrs={**entry.attrs, **packing.own})
    if request.mode == "append" and not offer.is_shared:
        if not entry.shape or len(entry.dims or ()) > len(entry.shape):  # A single record.
            entry = entry._replace(shape=(1, *entry.shape))
        if request.records and entry.dtype.kind == "U":  # Later strings may be longer.
            entry = entry._replace(dtype=TEXT)
    if entry.deflate and not entry.chunks and kind != "zarr" and entry.shape and all(entry.shape):
        elements = slab_elements(entry.shape, offer.entry.dtype.itemsize, 1)
        entry = entry._replace(chunks=slab_shape(entry.shape, elements))
    return entry, (packing.encoded,) if packing else ()


def _check_neighbours(
    request: Request, kind: str, arrays: Mapping[str, Entry], earlier: Mapping[str, Entry]
) -> None:
    others = {name: entry for name, entry in earlier.items() if name not in arrays}
    if request.records:
        neighbours.check_records(request.records, arrays, earlier)
    if kind == "zarr":
        neighbours.check_lengths(arrays, others, request.mode == "append")
    for name in arrays.keys() & earlier.keys() if request.mode == "keep" else ():
        neighbours.check_bounds(name, arrays[name], earlier[name], others)
