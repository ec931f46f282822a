"""Reads zarr 2 and 3."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of
from mpishard.storage.formats.interface import Entry, Refusal
from mpishard.storage.formats.registry import is_zarr
from mpishard.storage.formats.zarr.store import node_at

DIMS_KEY = "_ARRAY_DIMENSIONS"  # Where xarray keeps them in zarr 2.
FILL_KEY = "_FillValue"  # For floats in zarr 3, xarray writes it in base64.


class ZarrReader:
    def __init__(self, path: str) -> None:
        self._root, self._node = Path(path), cache(lambda name: node_at(Path(path, name)))
        if self._node("") is None:
            raise Refusal(
                "it is not a zarr folder: there is no zarr.json, .zarray or .zgroup in it.\n"
                "Check the path, and that hidden files were copied too."
            )

    def names(self, name: str = "") -> Iterator[str]:
        """From the folders, since consolidated metadata may be out of date."""
        if isinstance(self._node(name), zarr.Array):
            yield name
            return
        for folder in filter(is_zarr, (self._root / name).iterdir()):
            yield from self.names(folder.relative_to(self._root).as_posix())

    def describe(self, name: str) -> Entry | None:
        array = self._node(name)
        if not isinstance(array, zarr.Array):
            return None
        attrs: dict[str, Any] = dict(array.attrs)
        if DIMS_KEY in attrs and array.metadata.zarr_format == 2 and array.dtype.kind in "iuf":
            # There xarray keeps the mark of a missing element as the fill value.
            attrs |= {} if array.fill_value is None else {FILL_KEY: array.fill_value.item()}
        dims = attrs.pop(DIMS_KEY, getattr(array.metadata, "dimension_names", None))
        if str(attrs.get(FILL_KEY)).endswith("=") and array.dtype.kind == "f":  # Not "NaN".
            attrs[FILL_KEY] = np.frombuffer(b64decode(attrs[FILL_KEY]), "<f8").item()
        if not all(array.chunks) and all(array.shape):
            raise ValueError(f"its chunks have the shape {array.chunks}")
        return Entry(array.shape, array.dtype, tuple(dims) if dims else None, attrs, array.chunks)

    def read(self, name: str, box: Box) -> Array:
        array = self._node(name)
        assert isinstance(array, zarr.Array)
        return np.asarray(array[index_of(box)])

    def close(self) -> None:
        """No file stays open."""
