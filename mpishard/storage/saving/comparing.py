"""A coordinate that the file has already is not written again, and must be the same."""

from __future__ import annotations

from functools import partial

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, whole
from mpishard.storage.formats import units
from mpishard.storage.formats.interface import Entry, Refusal
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.reading import opened
from mpishard.storage.saving.appending import Coder, decoded_copy


def made_comparable(name: str, new: Entry, old: Entry) -> tuple[Coder, ...]:
    """The way from its values to what the stored ones decode to."""
    ndim = len(old.shape) - _is_spelled_out(new, old)
    if new.shape != old.shape[:ndim] or (old.dims and new.dims and old.dims[:ndim] != new.dims):
        raise _differs(name)
    try:
        conversion = units.conversion(new.attrs, old.attrs) if "units" in old.attrs else None
    except LookupError:
        raise _differs(name) from None
    decoded = partial(decoded_copy, Packing(new.dtype, new.attrs))
    return (decoded, conversion.applied) if conversion else (decoded,)


def compare(path: str, name: str, box: Box, elements: Array) -> None:
    with opened(path, name, decode=True) as source:
        stored = source.read((*box, *whole(source.entry.shape[len(box) :])))
    if stored.ndim > elements.ndim:
        stored = np.ascontiguousarray(stored).view(f"S{stored.shape[-1]}")[..., 0]
    if elements.dtype.kind == stored.dtype.kind == "f":  # One may be the other, rounded.
        narrower = min(elements.dtype, stored.dtype, key=lambda dtype: dtype.itemsize)
        elements, stored = elements.astype(narrower), stored.astype(narrower)
    if not np.array_equal(_as_text(elements), _as_text(stored), stored.dtype.kind in "fc"):
        raise _differs(name)


def _is_spelled_out(new: Entry, old: Entry) -> bool:
    """netCDF keeps strings as characters, along one more dimension."""
    return new.dtype.kind in "SUT" and old.dtype == "S1" and len(old.shape) > len(new.shape)


def _as_text(values: Array) -> Array:
    return (
        np.strings.decode(values, "utf-8", "surrogateescape")
        if values.dtype.kind == "S"
        else values
    )


def _differs(name: str) -> Refusal:
    return Refusal(
        f"its {name!r} differs from this one, and what is there relies on it.\n"
        "Rename it, or save to another file. A whole Dataset replaces the file."
    )
