"""Decides where in a zarr folder an array goes, and refuses a save that would spoil the rest."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

import zarr

from mpishard.storage.formats.interface import Refusal, Target, would_lose_group
from mpishard.storage.formats.registry import is_zarr
from mpishard.storage.formats.zarr.store import node_at


class Destination(NamedTuple):
    version: Literal[2, 3]
    groups: int = 0
    """How many of the groups above the array are there already, the root included."""
    rows: int | None = None
    """Those that are there, if the array is appended to."""


def destinations(target: Target) -> dict[str, Destination]:
    root = Path(target.path)
    top = node_at(root)
    version = zarr.config.get("default_zarr_format") if top is None else top.metadata.zarr_format
    if target.mode == "replace":
        return dict.fromkeys(target.arrays, Destination(version))
    return {
        name: _destination(root, name, version, target.mode == "append") for name in target.arrays
    }


def _destination(root: Path, name: str, version: Literal[2, 3], append: bool) -> Destination:
    parents = [root / each for each in Path(name).parents]
    for above in parents:
        if isinstance(node_at(above), zarr.Array):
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
    earlier = node_at(root / name)
    if isinstance(earlier, zarr.Group):
        raise would_lose_group(name)
    rows = earlier.shape[0] if earlier is not None and append else None
    return Destination(version, sum(map(is_zarr, parents)), rows)
