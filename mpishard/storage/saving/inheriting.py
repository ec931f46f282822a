"""Gives an array the labels of the one that it replaces, where it brings none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpishard.storage.formats.interface import Entry
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.reading import beside
from mpishard.storage.saving.neighbours import lengths_in
from mpishard.storage.saving.request import Offer

_RANGES = ("valid_min", "valid_max", "valid_range")  # These count in stored values.


def inheriting(name: str, offer: Offer, earlier: Mapping[str, Entry]) -> Offer:
    new, old = offer.entry, earlier[name]
    new = new._replace(deflate=new.deflate or old.deflate)
    if new.dims is None:
        new = new._replace(dims=_fitting_dims(name, new, earlier))
    if not offer.keeps_attrs:
        return offer._replace(entry=new)
    packing, kept = Packing(old.dtype, old.attrs), None
    # To pack the new values would round them, but the mark of a missing float loses nothing.
    if new.dtype.kind == old.dtype.kind == "f" and not packing.scales:
        kept = Packing(new.dtype, packing.own).portable(as_json=False)
    return Offer(new._replace(attrs=_unpacked_attrs(packing)), kept)


def _fitting_dims(
    name: str, new: Entry, earlier: Mapping[str, Entry]
) -> tuple[str | None, ...] | None:
    """The earlier ones, apart from those that other arrays have with another length."""
    dims = earlier[name].dims or ()
    if len(dims) != len(new.shape):
        return None
    others = lengths_in({key: entry for key, entry in earlier.items() if key != name})
    dims = tuple(
        dim if dim == name or n in others.get(beside(name, dim or ""), {n}) else None
        for dim, n in zip(dims, new.shape)
    )
    return dims if any(dims) else None


def _unpacked_attrs(packing: Packing) -> dict[str, Any]:
    attrs = dict(packing.attrs)
    for key in attrs.keys() & _RANGES if packing.scales else ():
        if np.asarray(attrs[key]).dtype.kind in "iu":
            scaled = np.multiply(attrs[key], 1 if packing.scale is None else packing.scale)
            attrs[key] = scaled + (packing.offset or 0)
    return attrs
