"""Encodes new records as the stored ones are, or refuses them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.planner.printing import array_text
from mpishard.storage.formats import units
from mpishard.storage.formats.interface import Entry, Refusal
from mpishard.storage.formats.packing import Packing
from mpishard.storage.saving.request import Offer

Coder = Callable[[Array], Array]


def appended(offer: Offer, old: Entry) -> tuple[Entry, tuple[Coder, ...]]:
    """The records as they are stored, with the attributes that change, and the way there."""
    new = offer.entry
    given, stored = Packing(new.dtype, new.attrs), Packing(old.dtype, old.attrs)

    def refusal(advice: str) -> Refusal:
        return Refusal(
            f"{array_text(new.shape, new.dtype)} cannot be appended to "
            f"{array_text(old.shape, old.dtype)}.\n{advice}."
        )

    if advice := _misfit(new, old):
        raise refusal(advice)
    own_units = {
        key: attrs[key] for attrs in (old.attrs, new.attrs) for key in units.KEYS if key in attrs
    }
    try:
        conversion = units.conversion(own_units, old.attrs)
    except LookupError:
        raise refusal(
            f"It has {units.units_text(own_units)}, but the stored records have "
            f"{units.units_text(old.attrs)}: convert it to those"
        ) from None
    if given.scales and (
        (given.scale, given.offset) != (stored.scale, stored.offset)
        or not np.can_cast(new.dtype, old.dtype)
    ):
        raise refusal(
            f"It is packed as {given}, but the stored records are {stored}: give the decoded "
            "values, without scale_factor and add_offset"
        )
    is_meant = offer.packing is not None and offer.packing.stored == old.dtype
    is_checked = given.dtype.kind in "biuf" and (stored.applies or units.is_time(old.attrs))
    are_texts = {new.dtype.kind, old.dtype.kind} <= set("UT") and old.dtype.kind == "T"
    if not (is_meant or is_checked or are_texts or np.can_cast(given.dtype, old.dtype)):
        raise refusal("Convert it with astype, if the loss is meant")
    coders: list[Coder] = []
    if conversion or str(given) != str(stored):
        coders += [partial(decoded_copy, given), *([conversion.applied] if conversion else [])]
        coders += [partial(stored.encoded, exact=not is_meant)] * (old.dtype.kind in "iufc")
    changed = {
        key: value
        for key, value in given.attrs.items()
        if key not in old.attrs or key not in units.KEYS
    }
    shape = (1,) * (len(old.shape) - len(new.shape)) + new.shape
    return Entry(shape, old.dtype, old.dims, changed), tuple(coders)


def decoded_copy(packing: Packing, stored: Array) -> Array:
    return packing.decoded(stored.copy()) if packing.applies else stored


def _misfit(new: Entry, old: Entry) -> str | None:
    named = new.dims or ()
    if not old.shape or old.shape[1:] not in (new.shape, new.shape[1:]):
        return "Give it the same shape, apart from the first dimension"
    if len(named) > len(old.shape):
        return f"Its dims {named} make it one record of a larger array: choose another name"
    if named and old.dims and named != old.dims[-len(named) :]:
        return f"Its dims are {named}: make them {old.dims}"
    return None
