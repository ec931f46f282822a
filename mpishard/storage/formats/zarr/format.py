"""zarr 2 and 3 in a folder. Every rank writes, and each chunk or shard has one writer."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import zarr

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.atomic import replacing_folder
from mpishard.layout.box import Box, index_of, shifted
from mpishard.storage.formats.interface import (
    TEXT,
    Draft,
    Entry,
    Refusal,
    Target,
    dims_or_default,
    reported,
)
from mpishard.storage.formats.slabs import slab_elements, slab_shape
from mpishard.storage.formats.zarr.destination import destinations
from mpishard.storage.formats.zarr.reader import DIMS_KEY, FILL_KEY, ZarrReader
from mpishard.storage.formats.zarr.store import (
    SyncedStore,
    consolidate,
    drop_chunks_from,
    node_at,
    unconsolidate,
)

open_reader = ZarrReader


@contextmanager
def drafting(target: Target, communicator: Communicator) -> Iterator[dict[str, Draft]]:
    def on_first_rank(action: Callable[..., Any], *arguments: Any) -> Any:
        return communicator.on_first_rank(lambda: reported("save", target.path)(action)(*arguments))

    root, found = Path(target.path), on_first_rank(destinations, target)
    # What is replaced is each array's folder, or the first group above it that is missing.
    members: dict[str, list[str]] = defaultdict(list, {} if target.arrays else {"": []})
    for name, (_, groups, rows) in found.items():
        if rows is None:
            members["/".join(Path(name).parts[:groups])].append(name)
    version = next((each.version for each in found.values()), 3)
    folders = {name: root / name for name in found}
    with ExitStack() as stack:
        for member, names in members.items():
            folder = Path(stack.enter_context(replacing_folder(target.path, communicator, member)))
            on_first_rank(_create, folder, member, names, target, version, communicator.size)
            folders |= {name: folder / Path(name).relative_to(member) for name in names}
        arrays = communicator.on_every_rank(
            reported("save", target.path)(
                lambda: {
                    name: _grown(folders[name], entry, found[name].rows)
                    for name, entry in target.arrays.items()
                }
            )
        )
        try:
            yield {
                name: _draft(array, found[name].rows or 0, communicator.size)
                for name, array in arrays.items()
            }
            communicator.agree(reported("save", target.path)(partial(_sync, arrays.values())))
        except Exception:
            for name, array in arrays.items():  # They may be what has filled the disk.
                drop_chunks_from(found[name].rows or 0, array, folders[name])
            raise
        consolidated = set()
        for name in () if "" in members else found:
            consolidated.update(on_first_rank(unconsolidate, root, name))
        # Appended chunks lie beyond the shape, where nobody looks until the metadata is replaced.
        appended = {name: arrays[name] for name in found if found[name].rows is not None}
        on_first_rank(_publish, appended, target)
    on_first_rank(consolidate, sorted(consolidated))


def _create(
    folder: Path, member: str, names: list[str], target: Target, version: Literal[2, 3], ranks: int
) -> None:
    store, is_new_group = SyncedStore(folder), not member and names != [""]
    for name, attrs in ({"": {}, **target.labels.groups} if is_new_group else {}).items():
        zarr.create_group(store, path=name, zarr_format=version, attributes=_as_json(attrs))
    for name in names:
        shape, dtype, dims, attrs, chunks, *_ = entry = target.arrays[name]
        if dtype.char in "gG":
            raise Refusal(f"zarr has no type for {dtype}.\nConvert it with astype.")
        dims = dims_or_default(name, entry) if name or dims else None
        if FILL_KEY in attrs and dtype.kind in "fc" and version == 3:
            parts = np.array([attrs[FILL_KEY]], "<c16" if dtype.kind == "c" else "<f8").view("<f8")
            texts = [b64encode(part.astype("<f8").tobytes()).decode() for part in parts]
            attrs = {**attrs, FILL_KEY: texts if dtype.kind == "c" else texts[0]}
        room = tuple(max(n, 1) for n in shape)  # An array that starts empty gets whole records.
        with warnings.catch_warnings(
            action="ignore"
        ):  # That zarr 3 has yet to specify some dtypes.
            zarr.create_array(
                store,
                name=name.removeprefix(member).strip("/") or None,
                shape=shape,
                dtype=dtype.newbyteorder("=") if version == 3 and dtype != TEXT else dtype,
                chunks=chunks or slab_shape(room, slab_elements(room, dtype.itemsize, ranks)),
                zarr_format=version,
                fill_value=None,  # In zarr 2, xarray would take any other to mark a missing element.
                attributes=_as_json(
                    {**attrs, DIMS_KEY: dims} if version == 2 and dims is not None else attrs
                ),
                dimension_names=dims if version == 3 else None,
            )
    if is_new_group:  # xarray will look for that.
        consolidate([folder])


def _grown(folder: Path, entry: Entry, rows: int | None) -> zarr.Array[Any]:
    """An array that is long enough in memory only."""
    if not isinstance(stored := node_at(folder), zarr.Array):
        raise Refusal("this rank cannot see it.\nCheck that every node sees the file system.")
    assert isinstance(stored.store, SyncedStore)
    stored.store.unsynced = [] if rows is None else None
    grown = tuple(n + (rows or 0) * (dim == 0) for dim, n in enumerate(entry.shape))
    return zarr.Array(
        zarr.AsyncArray(  # type: ignore[call-overload]
            stored.metadata.update_shape(grown), stored.store_path, {"write_empty_chunks": True}
        )
    )


def _draft(array: zarr.Array[Any], rows: int, ranks: int) -> Draft:
    def write(box: Box, elements: Array) -> None:
        box = (*(shifted(first, rows) for first in box[:1]), *box[1:])
        array[index_of(box)] = np.asarray(elements, array.dtype)

    return Draft(write, ranks, array.shards or array.chunks, rows)


def _sync(arrays: Iterable[zarr.Array[Any]]) -> None:
    for array in arrays:
        cast(SyncedStore, array.store).finish()


def _publish(arrays: Mapping[str, zarr.Array[Any]], target: Target) -> None:
    with warnings.catch_warnings(action="ignore"):
        for name, array in arrays.items():
            array.update_attributes(_as_json(target.arrays[name].attrs))


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
