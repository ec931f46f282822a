"""Refuses a save after which the file's other arrays would not fit, or would mean something else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from mpishard.storage.formats import units
from mpishard.storage.formats.interface import Entry, Refusal, check_length
from mpishard.storage.formats.reading import beside


def lengths_in(entries: Mapping[str, Entry]) -> dict[str, set[int]]:
    """Those that each dimension has, by its full name."""
    found = defaultdict(set)
    for name, entry in entries.items():
        for dim, length in zip(entry.dims or (), entry.shape):
            if dim:
                found[beside(name, dim)].add(length)
    return dict(found)


def check_lengths(arrays: Mapping[str, Entry], others: Mapping[str, Entry], append: bool) -> None:
    """xarray opens no array of a zarr group in which a dimension has two lengths."""
    found = lengths_in(others)
    for name, entry in arrays.items():
        # Arrays may grow one after the other, so the first dimension differs for a while.
        for dim, length in list(zip(entry.dims or (), entry.shape))[append:]:
            if dim and length not in (lengths := found.get(beside(name, dim), {length})):
                check_length(dim, length, min(lengths))


def check_records(records: str, arrays: Mapping[str, Entry], earlier: Mapping[str, Entry]) -> None:
    """A dataset's records stay in step only if all arrays that have them grow together."""
    grown, stored = (
        {name for name, entry in each.items() if records in lengths_in({name: entry})}
        for each in (arrays, earlier)
    )
    lengths = lengths_in(earlier).get(records, {0})
    if lengths != {0} and grown != stored:
        raise Refusal(
            f"it holds records of {sorted(stored)}, but these are of {sorted(grown)}.\n"
            "Append the same variables, with NaN where they have no values."
        )
    if len(lengths) > 1:
        raise Refusal(
            f"its arrays have {sorted(lengths)} records, so the new ones would not line up.\n"
            "Resize them to the shortest with zarr."
        )


def check_bounds(name: str, new: Entry, old: Entry, others: Mapping[str, Entry]) -> None:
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
