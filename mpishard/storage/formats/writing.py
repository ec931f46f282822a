"""Writes an array into a file of any format, slab by slab, and all or nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, shifted, whole
from mpishard.storage.formats.interface import Draft, Refusal, Target, reported
from mpishard.storage.formats.registry import format_to_write, module_of
from mpishard.storage.formats.slabs import Round, Slabs, grid_over, slab_elements


class Writer:
    """In each of the `rounds`, the ranks that have a slab `write` it, inside `Communicator.agree`."""

    def __init__(self, target: Target, draft: Draft, ranks: int) -> None:
        self._target, self._draft, self._ranks = target, draft, ranks

    def rounds(self) -> Iterator[Round]:
        entry, draft = self._target.entry, self._draft
        box = whole(entry.shape)
        box = (*(shifted(rows, draft.first_row) for rows in box[:1]), *box[1:])
        elements = slab_elements(entry.shape, entry.dtype.itemsize, self._ranks)
        grids = [grid_over(box, elements, draft.chunks)] if all(box) else []
        for slabs in Slabs(grids).rounds(draft.writers, self._ranks):
            yield tuple(slab and slab[1] for slab in slabs)

    def write(self, box: Box, elements: Array) -> None:
        with reported("save", self._target.path):
            self._draft.write(box, elements)


@contextmanager
def writing(target: Target, communicator: Communicator) -> Iterator[Writer]:
    """Entered by all ranks. The file changes only if the block ends well on all."""
    kind = checked_format(target)
    communicator.agree(lambda: module_of(kind) and None)  # One node may lack the library.
    with module_of(kind).drafting(target, communicator) as draft:
        yield Writer(target, draft, communicator.size)


def checked_format(target: Target) -> str:
    """The target's format, if that can hold what is asked of it."""
    path, name, (shape, _, dims, attrs, *_), append = target
    kind = format_to_write(path)
    with reported("save", path):
        if append and kind != "zarr":
            raise Refusal(
                "only zarr can append safely.\nEnd the name in .zarr, or leave out append=."
            )
        if kind == "npy" and (name or dims or attrs):
            raise Refusal(
                "a .npy file holds one array, without name=, dims= or attrs=.\n"
                "Leave them out, or end the name in .zarr, .h5 or .nc."
            )
        if name is not None and not (isinstance(name, str) and all(map(_is_name, name.split("/")))):
            raise Refusal(
                f"{name!r} cannot be an array's name.\nUse one such as 'u' or 'ocean/salt', "
                "whose parts do not start with a dot."
            )
        if dims is not None and not _are_dims(dims, len(shape), append):
            raise Refusal(
                f"dims={dims!r} does not name the dimensions of an array that has {len(shape)}.\n"
                "Give one string for each, without a slash."
            )
        for key, value in attrs.items():
            if not (isinstance(key, str) and key and _is_attribute(value)):
                raise Refusal(
                    f"the attribute {key!r}: {value!r:.100} cannot be stored.\n"
                    "Give names as strings, and values as strings, numbers or lists of them."
                )
    return kind


def _is_name(part: str) -> bool:
    return bool(part) and part[0] != "." and part != "zarr.json" and not {"\0", "\\"} & set(part)


def _are_dims(dims: Any, ndim: int, append: bool) -> bool:
    if not isinstance(dims, tuple) or len(dims) not in (ndim, ndim + append):
        return False
    named = (dim for dim in dims if dim is not None)
    return all(isinstance(dim, str) and _is_name(dim) and "/" not in dim for dim in named)


def _is_attribute(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_attribute(each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_attribute, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufcU"
    return value is None or isinstance(value, str | int | float | complex)
