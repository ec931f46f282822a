"""A zarr folder that survives a kill: synced writes, and consolidated metadata that is never stale."""

from __future__ import annotations

import json
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import zarr
from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore, ZipStore

from mpishard.executor.protocols.atomic import sync, write_whole
from mpishard.storage.formats.raw import start_syncing
from mpishard.storage.formats.registry import is_zarr

Node: TypeAlias = "zarr.Array[Any] | zarr.Group"


class SyncedStore(LocalStore):
    """zarr's own does not sync, and a chunk that a crash has lost would read as fill values."""

    _failure: OSError | None = None
    unsynced: list[Path] | None = None
    """A list if nobody looks at the folder yet, so that one wait at the end will do."""

    async def set(self, key: str, value: Buffer) -> None:
        if self._failure:  # zarr goes on with its other chunks, even after the call has raised.
            raise self._failure
        try:
            for folder in reversed(Path(key).parents[:-1]):  # Never a root that has been removed.
                (self.root / folder).mkdir(exist_ok=True)
            if self.unsynced is None:
                write_whole(self.root / key, value.as_numpy_array().data, below=self.root)
                return
            with open(self.root / key, "wb") as file:
                file.write(value.as_numpy_array().data)
                start_syncing(file, range(file.tell()))
            self.unsynced.append(Path(key))
        except OSError as error:
            self._failure = error
            raise

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not (self.root / key).exists():
            await self.set(key, value)

    def finish(self) -> None:
        keys = self.unsynced or []
        for each in (*keys, *{folder for key in keys for folder in key.parents}):
            sync(self.root / each)


def node_at(folder: Path | zipfile.Path, zipped: ZipStore | None = None) -> Node | None:
    """The array or group in a folder, by its own metadata and not by a consolidated copy."""
    if not is_zarr(folder):
        return None
    if (folder / "zarr.json").exists():
        is_array = json.loads((folder / "zarr.json").read_bytes())["node_type"] == "array"
    else:
        is_array = (folder / ".zarray").exists()
    options: dict[str, Any] = (
        {"store": SyncedStore(folder), "mode": "r+"}
        if isinstance(folder, Path)
        else {"store": zipped, "path": folder.at, "mode": "r"}
    )
    return (
        zarr.open_array(**options)
        if is_array
        else zarr.open_group(**options, use_consolidated=False)
    )


def drop_chunks_from(row: int, array: zarr.Array[Any], folder: Path) -> None:
    """Remove the chunks that hold no earlier row."""
    starts = (row, *[0] * array.ndim)
    spans = zip(starts, array.shape, array.shards or array.chunks)
    for chunk in product(*(range(-(-start // n), -(-stop // n)) for start, stop, n in spans)):
        with suppress(OSError):
            (folder / array.metadata.encode_chunk_key(chunk)).unlink()


def unconsolidate(root: Path, name: str) -> list[Path]:
    """Drop the copies of an array's metadata in the groups above it, and return those groups."""
    groups = []
    for folder in map(root.joinpath, Path(name).parents):
        if (folder / ".zmetadata").exists():
            (folder / ".zmetadata").unlink()
            groups.append(folder)
        elif (folder / "zarr.json").exists():
            metadata = json.loads((folder / "zarr.json").read_bytes())
            if metadata.pop("consolidated_metadata", None):
                write_whole(folder / "zarr.json", json.dumps(metadata).encode(), below=folder)
                groups.append(folder)
    return groups


def consolidate(groups: Iterable[Path]) -> None:
    for folder in groups:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That zarr 3 has yet to specify this.
            zarr.consolidate_metadata(SyncedStore(folder))
