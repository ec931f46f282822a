"""Decides where in a zarr folder an array goes, and refuses a save that would spoil the rest."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import zarr

from mpishard.executor.protocols.atomic import recover
from mpishard.planner.printing import array_text
from mpishard.storage.formats.interface import (
    DEFAULT_NAME,
    Entry,
    Refusal,
    Target,
    check_length,
    unreadable,
    would_lose_group,
)
from mpishard.storage.formats.reading import chosen
from mpishard.storage.formats.registry import is_zarr
from mpishard.storage.formats.zarr.reader import ZarrReader
from mpishard.storage.formats.zarr.store import Node, node_at


class Destination(NamedTuple):
    name: str
    """Empty for a bare array."""
    version: Literal[2, 3]
    groups: int
    """How many of the groups above the array are there already, the root included."""
    rows: int | None = None
    """Those that are there, if the array is appended to."""


def destination(target: Target) -> Destination:
    recover(target.path)
    root = Path(target.path)
    top = _earlier(root)
    name = target.name or _default_name(target, top)
    version = zarr.config.get("default_zarr_format") if top is None else top.metadata.zarr_format
    if name and not target.name and isinstance(top, zarr.Array):  # A group takes its place.
        return Destination(name, version, 0)
    parents = [root / each for each in Path(name).parents]
    for above in parents:
        if isinstance(_earlier(above), zarr.Array):
            raise Refusal(
                f"{str(above)!r} is an array and not a group, so it cannot be kept beside {name!r}.\n"
                "Choose another path or name, or remove that array."
            )
    for each in (root / name, *parents):
        if each.exists() and not is_zarr(each) and (each.is_file() or any(each.iterdir())):
            raise Refusal(
                f"{str(each)!r} is there and is not zarr, so it is not replaced.\n"
                "Remove it, or choose another path."
            )
    earlier, groups = _earlier(root / name), sum(map(is_zarr, parents))
    if isinstance(earlier, zarr.Group):
        raise would_lose_group(name)
    if earlier is not None and target.append:
        _check_fits(target.entry, ZarrReader(target.path).describe(name))
        return Destination(name, version, groups, earlier.shape[0])
    if target.entry.dims and name and groups == len(parents):
        _check_lengths(target, root / name)
    return Destination(name, version, groups)


def _default_name(target: Target, top: Node | None) -> str:
    if isinstance(top, zarr.Group):
        reader = ZarrReader(target.path)
        return chosen(reader, None)[0] if target.append and any(reader.names()) else DEFAULT_NAME
    grows = target.append and top is not None
    # Labels are for xarray, which opens only groups.
    return DEFAULT_NAME if (target.entry.dims or target.entry.attrs) and not grows else ""


def _earlier(folder: Path) -> Node | None:
    try:
        return node_at(folder)
    except (ValueError, TypeError, LookupError) as error:
        raise unreadable(error) from None


def _check_lengths(target: Target, folder: Path) -> None:
    """xarray opens no array of a group in which a dimension has two lengths."""
    reader, found = ZarrReader(str(folder.parent)), dict[str | None, list[int]]()
    for other in folder.parent.iterdir():
        if (
            other != folder
            and _earlier(other) is not None
            and (entry := reader.describe(other.name))
        ):
            for dim, length in zip(entry.dims or (), entry.shape):
                found.setdefault(dim, []).append(length)
    # Arrays grow one after the other, so the first dimension differs for a while.
    dims, shape = (target.entry.dims or ())[target.append :], target.entry.shape
    for dim, length in zip(dims, shape[len(shape) - len(dims) :]):
        if dim and length not in found.get(dim, [length]):
            check_length(dim, length, found[dim][0])


def _check_fits(new: Entry, old: Entry | None) -> None:
    assert old is not None
    named = new.dims or ()
    if not old.shape or old.shape[1:] not in (new.shape, new.shape[1:]):
        advice = "Give it the same shape, apart from the first dimension"
    elif len(named) > len(old.shape):
        advice = f"Its dims {named} make it one record of a larger array: choose another name"
    elif not np.can_cast(new.dtype, old.dtype):
        advice = "Convert it with astype, if the loss is meant"
        if {"scale_factor", "add_offset"} & old.attrs.keys():
            advice = "That array is packed: first undo its add_offset and scale_factor, and round"
    elif named and old.dims and named != old.dims[-len(named) :]:
        advice = f"Its dims are {named}: make them {old.dims}"
    else:
        return
    raise Refusal(
        f"{array_text(new.shape, new.dtype)} cannot be appended to "
        f"{array_text(old.shape, old.dtype)}.\n{advice}."
    )
