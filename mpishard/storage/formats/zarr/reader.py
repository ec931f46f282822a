"""Reads zarr 2 and 3, from a folder or a zip archive of one."""

from __future__ import annotations

import os
import zipfile
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import ZipStore

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of
from mpishard.storage.formats.interface import Entry, Labels, Refusal
from mpishard.storage.formats.registry import is_zarr
from mpishard.storage.formats.zarr.store import Node, node_at

DIMS_KEY = "_ARRAY_DIMENSIONS"  # Where xarray keeps them in zarr 2.
FILL_KEY = "_FillValue"  # For floats in zarr 3, xarray writes it in base64.


class ZarrReader:
    def __init__(self, path: str) -> None:
        self._root: Path | zipfile.Path = Path(path)
        self._zipped: ZipStore | None = None
        if os.path.isfile(path):
            self._root, self._zipped = zipfile.Path(path), ZipStore(path, mode="r")
            if not is_zarr(self._root):  # The archive holds the folder, and not only its contents.
                self._root = next(filter(is_zarr, self._root.iterdir()), self._root)
        self._node = cache(lambda name: node_at(self._root / name, self._zipped))
        if self._node("") is None:
            self.close()
            raise Refusal(
                "it is not a zarr folder: there is no zarr.json, .zarray or .zgroup in it.\n"
                "Check the path, and that hidden files were copied too."
            )

    def names(self) -> list[str]:
        return [name for name, node in self._nodes("") if isinstance(node, zarr.Array)]

    def describe(self, name: str) -> Entry | None:
        array = self._node(name)
        if not isinstance(array, zarr.Array):
            return None
        attrs = _attributes(array)
        if DIMS_KEY in attrs and array.metadata.zarr_format == 2 and array.dtype.kind in "iufc":
            # There xarray keeps the mark of a missing element as the fill value.
            attrs |= {} if array.fill_value is None else {FILL_KEY: array.fill_value.item()}
        dims = attrs.pop(DIMS_KEY, getattr(array.metadata, "dimension_names", None))
        if FILL_KEY in attrs and array.dtype.kind in "fc":
            attrs[FILL_KEY] = _as_number(attrs[FILL_KEY])
        if not all(array.chunks) and all(array.shape):
            raise ValueError(f"its chunks have the shape {array.chunks}")
        return Entry(array.shape, array.dtype, tuple(dims) if dims else None, attrs, array.chunks)

    def read(self, name: str, box: Box) -> Array:
        array = self._node(name)
        assert isinstance(array, zarr.Array)
        return np.asarray(array[index_of(box)])

    def labels(self) -> Labels:
        nodes = self._nodes("")
        return Labels(
            {name: _attributes(node) for name, node in nodes if isinstance(node, zarr.Group)}
        )

    def close(self) -> None:
        if self._zipped is not None and isinstance(self._root, zipfile.Path):
            self._root.root.close()
            with suppress(AttributeError):  # It has never been opened.
                self._zipped.close()

    def _nodes(self, name: str) -> Iterator[tuple[str, Node | None]]:
        """From the folders, since consolidated metadata may be out of date."""
        yield name, self._node(name)
        if not isinstance(self._node(name), zarr.Array):
            for leaf in sorted(
                each.name for each in (self._root / name).iterdir() if is_zarr(each)
            ):
                yield from self._nodes(f"{name}/{leaf}".lstrip("/"))


def _attributes(node: Node) -> dict[str, Any]:
    """Without those that netCDF's library keeps for itself."""
    return {key: value for key, value in node.attrs.items() if not key.lower().startswith("_nc")}


def _as_number(fill: Any) -> Any:
    if isinstance(fill, list) and len(fill) == 2:
        return complex(*map(_as_number, fill))
    if isinstance(fill, str):  # Other programs spell out "NaN".
        return np.frombuffer(b64decode(fill), "<f8").item() if fill.endswith("=") else float(fill)
    return fill
