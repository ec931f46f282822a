"""Chooses what a conversion copies, and refuses one that cannot work or would lose something."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpishard.errors import listing
from mpishard.planner.units import size_text
from mpishard.storage.formats.interface import TEXT, Entry, Labels, Refusal, has_content, reported
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.reading import chosen, contents, entries_of, open_reader, unpacked
from mpishard.storage.formats.registry import format_to_write
from mpishard.storage.io.room import memory_limit
from mpishard.storage.saving.request import Offer, Request, are_dims, holds_attribute


class Copy(NamedTuple):
    """One array of a conversion."""

    name: str
    entry: Entry
    """As it is read."""
    decode: bool
    left_out: list[str]
    """The labels that the new file cannot hold."""


class Conversion(NamedTuple):
    request: Request
    copies: list[Copy]
    """In the order of the request's arrays."""
    left_out: list[str]
    """Whole arrays, and attributes of the file."""


def conversion(source: str, target: str, names: Sequence[str]) -> Conversion:
    kind, names = format_to_write(target), list(dict.fromkeys(name.strip("/") for name in names))
    with open_reader(source) as reader:
        with reported("load", source):
            entries, labels = entries_of(reader), reader.labels()
        with reported("convert", source):
            _check_apart(Path(source).resolve(), Path(target).resolve())
            if len(names) > 1 and (kind == "npy" or "" in entries):
                which = target if kind == "npy" else source
                raise Refusal(f"{which!r} has room for one array.\nGive --name once.")
            asked: Sequence[str | None] = names or [
                name
                for name in entries
                if _can_copy(entries[name], kind) and _has_type(kind, entries[name].dtype)
            ]
            if "" in entries or not asked or (kind == "npy" and not names):
                asked = [None]  # As `load` chooses, or refuses.
            found = dict(chosen(reader, name) for name in asked)
            left_out = [
                f"the array {name!r}"
                for name in entries
                if not (names or kind == "npy" or name in found)
            ]
            offers, copies = {}, []
            for name, entry in found.items():
                offer, copy = _copy(name, entry, kind)
                offers[None if kind == "npy" else name or next(iter(names), None)] = offer
                copies.append(copy)
            # One array joins what is there, as in a save.
            replaces = len(found) > 1 or not has_content(target)
            if replaces:
                _check_nothing_lost(target, found)
    groups = {
        group: _holdable(attrs, kind, left_out, f" of {repr(group) if group else 'the file'}")
        for group, attrs in labels.groups.items()
        if replaces
        and kind != "npy"
        and (not names or not group or any(name.startswith(f"{group}/") for name in found))
    }
    request = Request(
        target, offers, "replace" if replaces else "keep", Labels(groups, labels.unlimited)
    )
    return Conversion(request, copies, left_out)


def _can_copy(entry: Entry, kind: str) -> bool:
    return not entry.dtype.hasobject or (entry.dtype == TEXT and kind != "npy")


def _has_type(kind: str, dtype: np.dtype[Any]) -> bool:
    """Whether any version of the format has it."""
    if kind == "netcdf":
        return dtype.kind in "biufcSUT" and dtype.char not in "egG"
    return dtype.char not in {"zarr": "gG", "hdf5": "Mm"}.get(kind, "")


def _copy(name: str, stored: Entry, kind: str) -> tuple[Offer, Copy]:
    which = f"the array {name!r}" if name else "its array"
    if not _can_copy(stored, kind):
        raise Refusal(
            f"{which} {stored.problem or 'holds objects, or strings of varying length'}.\n"
            "Only arrays whose elements have a fixed size can be converted: pick them with --name."
        )
    if stored.chunk_bytes > memory_limit():
        raise Refusal(
            f"{which} needs {size_text(stored.chunk_bytes)} for one chunk, but the memory holds "
            f"{size_text(memory_limit())}.\nIf it should be smaller, the file's header is damaged."
        )
    # It stays packed where the new file then gives the same values.
    packing, left_out = Packing(stored.dtype, stored.attrs), list[str]()
    kept = None if kind == "npy" else packing.portable(as_json=kind == "zarr")
    entry = stored._replace(attrs={**packing.attrs, **kept.own}) if kept else unpacked(stored)
    dims, attrs = entry.dims, entry.attrs
    if dims and (kind == "npy" or not are_dims(dims, len(entry.shape))):
        dims, left_out = None, ["the dims"]
    if kind == "npy":
        attrs, left_out = {}, left_out + ["the attributes"] * bool(attrs)
    if kind == "zarr" and entry.dtype.kind in "SUT" and "_FillValue" in attrs:
        attrs = {key: value for key, value in attrs.items() if key != "_FillValue"}
        left_out.append("the attribute '_FillValue'")  # xarray would not open the store.
    offered = Entry(
        entry.shape, entry.dtype, dims, _holdable(attrs, kind, left_out), deflate=entry.deflate
    )
    return Offer(offered), Copy(name, entry, not kept, left_out)


def _holdable(
    attrs: Mapping[str, Any], kind: str, left_out: list[str], of: str = ""
) -> dict[str, Any]:
    kept = {key: value for key, value in attrs.items() if holds_attribute(kind, key, value)}
    left_out += [f"the attribute {key!r}{of}" for key in attrs if key not in kept]
    return kept


def _check_apart(source: Path, target: Path) -> None:
    if source == target or (target.exists() and source.samefile(target)):
        raise Refusal("the output is the same file.\nGive it another name.")
    if source in target.parents or target in source.parents:
        raise Refusal(
            f"it and {str(target)!r} lie one inside the other.\nPut the output elsewhere."
        )


def _check_nothing_lost(target: str, names: Mapping[str, Entry]) -> None:
    try:
        there = contents(target) if has_content(target) else {}
    except (OSError, ValueError):
        raise Refusal(
            f"{target!r} is there and cannot be read, so it is not replaced.\n"
            "Remove it, or choose another output."
        ) from None
    if lost := [repr(name) if name else "its array" for name in there if name not in names]:
        raise Refusal(
            f"{target!r} would lose {listing(lost)}.\n"
            "Remove it, choose another output, or add one array at a time with --name."
        )
