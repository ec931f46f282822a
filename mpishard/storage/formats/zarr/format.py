"""zarr 2 and 3 in a folder. Every rank writes, and each chunk or shard has one writer."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.atomic import replacing_folder
from mpishard.layout.box import Box, index_of, shape_of, shifted
from mpishard.storage.formats.interface import (
    Draft,
    Refusal,
    Target,
    dims_or_default,
    reported,
    storing_attribute,
)
from mpishard.storage.formats.slabs import slab_elements, slab_shape
from mpishard.storage.formats.zarr.destination import destination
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
def drafting(target: Target, communicator: Communicator) -> Iterator[Draft]:
    root = Path(target.path)
    with reported("save", target.path):
        if target.entry.dtype.char in "gG":
            raise Refusal(f"zarr has no type for {target.entry.dtype}.\nConvert it with astype.")
        for key, value in target.entry.attrs.items():
            with storing_attribute(key, value, "zarr"):
                json.dumps(_as_json(value))

    def on_first_rank(action: Any, *arguments: Any) -> Any:
        return communicator.on_first_rank(lambda: reported("save", target.path)(action)(*arguments))

    name, version, kept, rows = on_first_rank(destination, target)
    if rows is not None:
        # The new chunks lie beyond the shape, where nobody looks until the metadata is replaced.
        with _filling(root / name, target, communicator, rows) as (draft, array):
            yield draft
        consolidated = on_first_rank(unconsolidate, root, name)
        attrs = {key: value for key, value in target.entry.attrs.items() if key != FILL_KEY}
        on_first_rank(lambda: array.update_attributes(_as_json(attrs)).shape)
    else:
        # What is replaced is the array's folder, or the first group above it that is missing.
        parts = Path(name).parts
        member, inner = "/".join(parts[:kept]), "/".join(parts[kept:])
        with replacing_folder(target.path, communicator, member) as folder:
            on_first_rank(_create, Path(folder), inner, name, target, version, communicator.size)
            with _filling(Path(folder, inner), target, communicator, 0) as (draft, _):
                yield draft
            consolidated = on_first_rank(unconsolidate, root, name)
        if inner and not member:  # A new group, in which xarray will look for it.
            consolidated = [root]
    on_first_rank(consolidate, consolidated)


def _create(
    folder: Path, inner: str, name: str, target: Target, version: Literal[2, 3], ranks: int
) -> None:
    shape, dtype, dims, attrs, *_ = target.entry
    if target.append and (not shape or len(dims or ()) > len(shape)):  # A single record.
        shape = (1, *shape)
    if name or dims:
        dims = dims_or_default(name, target.entry._replace(shape=shape))
    if FILL_KEY in attrs and dtype.kind == "f" and version == 3:
        attrs = {**attrs, FILL_KEY: b64encode(np.array(attrs[FILL_KEY], "<f8").tobytes()).decode()}
    room = tuple(max(n, 1) for n in shape)  # An array that starts empty gets whole records.
    zarr.create_array(
        SyncedStore(folder),
        name=inner or None,
        shape=shape,
        dtype=dtype.newbyteorder("=") if version == 3 else dtype,
        chunks=slab_shape(room, slab_elements(room, dtype.itemsize, ranks)),
        zarr_format=version,
        fill_value=None,  # In zarr 2, xarray would take any other for the mark of a missing element.
        attributes=_as_json(
            {**attrs, DIMS_KEY: dims} if version == 2 and dims is not None else attrs
        ),
        dimension_names=dims if version == 3 else None,
    )


@contextmanager
def _filling(
    folder: Path, target: Target, communicator: Communicator, rows: int
) -> Iterator[tuple[Draft, zarr.Array[Any]]]:
    """Writes from row `rows` on, through an array that is long enough in memory only."""

    @reported("save", target.path)
    def begin() -> zarr.Array[Any]:
        if not isinstance(node := node_at(folder), zarr.Array):
            raise Refusal("this rank cannot see it.\nCheck that every node sees the file system.")
        return node

    stored, shape = communicator.on_every_rank(begin), target.entry.shape
    record = (1,) * (stored.ndim - len(shape))
    grown = tuple(n + rows * (dim == 0) for dim, n in enumerate(record + shape))
    array = zarr.Array(
        zarr.AsyncArray(  # type: ignore[call-overload]
            stored.metadata.update_shape(grown), stored.store_path, {"write_empty_chunks": True}
        )
    )

    def write(box: Box, elements: Array) -> None:
        box = (*map(range, record), *box)
        box = (*(shifted(first, rows) for first in box[:1]), *box[1:])
        array[index_of(box)] = np.asarray(elements, array.dtype).reshape(shape_of(box))

    chunks = (array.shards or array.chunks)[len(record) :]
    try:
        yield Draft(write, communicator.size, chunks, 0 if record else rows), array
    except Exception:
        drop_chunks_from(rows, array, folder)  # They may be what has filled the disk.
        raise


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
