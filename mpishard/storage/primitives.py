"""The primitives that touch files. Their parameters, and results other than arrays, are plain data."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from mpishard.arrays.core.creation import place_for
from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.protocols.atomic import replacing
from mpishard.executor.protocols.locks import locked
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, primitive
from mpishard.ops.core.primitive import no_result
from mpishard.ops.creation.basic import given
from mpishard.planner.printing import array_text
from mpishard.storage.formats import npy, raw
from mpishard.storage.formats.interface import Entry, Target, reported
from mpishard.storage.formats.reading import contents, opened
from mpishard.storage.formats.writing import checked_format
from mpishard.storage.io.blocks import read_slabs, write_slabs
from mpishard.storage.io.room import block_for
from mpishard.storage.io.selection import Selection

_effect = partial(primitive, writes=(), aliases=(), effects=True)


@_effect("file_info", no_result)
def file_info_p(result: None, *, path: str) -> dict[str, dict[str, Any]]:
    communicator = place_for(None).communicator
    (path,) = _agreed_paths(communicator, (path,))
    entries = communicator.on_first_rank(lambda: contents(path))
    return {
        name: {"shape": shape, "dtype": dtype, "dims": dims, "attrs": dict(attrs)}
        for name, (shape, dtype, dims, attrs, *_) in entries.items()
    }


@_effect("describe_load", no_result)
def describe_load_p(
    result: None, *, paths: tuple[str, ...], name: str | None, index: Any, sharding: Any
) -> dict[str, Any]:
    """The shape and dtype that the files give."""
    communicator = place_for(sharding).communicator
    paths = _agreed_paths(communicator, paths, name, repr(index), sharding)
    if not (paths and isinstance(name, str | None)):
        raise ValueError(
            f"cannot load the array {name!r} from the files {list(paths)}.\n"
            "Give at least one path, and the name as a string. A pattern may have matched no file."
        )
    selection = Selection(paths, [entry for _, entry in _found(communicator, paths, name)], index)
    return {"shape": selection.shape, "dtype": selection.dtype}


@_effect("load", given, what="ms.load, which reads a file")
def load_p(
    result: ArraySpec, *, spec: ArraySpec, paths: tuple[str, ...], name: str | None, index: Any
) -> Block:
    communicator = place_for(result.sharding).communicator
    paths = tuple(map(os.path.expanduser, paths))
    found = _found(communicator, paths, name)  # Anew: a compiled function loads at every call.
    entries = [entry for _, entry in found]
    selection = Selection(paths, entries, index)
    same_dtype = selection.dtype.newbyteorder("=") == result.dtype.newbyteorder("=")
    if selection.shape != result.shape or not same_dtype:
        raise ValueError(
            f"cannot load {paths[0]!r}: it gave {array_text(result.shape, result.dtype)} before, and "
            f"gives {array_text(selection.shape, selection.dtype)} now.\nLoad a file only once it "
            "is written."
        )
    block = block_for(result, paths[0], entries)
    as_stored = len(paths) == 1 and selection.is_whole and selection.dtype == result.dtype
    if as_stored and entries[0].raw:
        raw.read_block(paths[0], entries[0].raw, block)
    else:
        read_slabs(block, paths, found, selection)
    block.fill_identity(block.layout.partial)
    return block


@_effect("save", no_result, what="ms.save, which writes a file")
def save_p(
    result: None,
    x: Block,
    *,
    path: str,
    name: str | None,
    dims: tuple[str, ...] | None,
    attrs: tuple[tuple[str, Any], ...],
    append: bool,
) -> None:
    communicator = x.place.communicator
    (path,) = _agreed_paths(communicator, (path,), x.spec, name, dims, append)
    # Rank 0's attributes count, since such things as the time of day differ between ranks.
    entry = Entry(x.spec.shape, x.spec.dtype, dims, dict(attrs))
    target = Target(path, name, entry, append)
    try:
        kind = communicator.on_first_rank(lambda: checked_format(target))
        with locked(path, communicator):
            if kind == "npy":
                with replacing(path, communicator) as draft:
                    raw.write_block(draft, npy.header_bytes(entry.shape, entry.dtype), x)
            else:
                write_slabs(x, communicator.on_first_rank(lambda: target))
    except OSError:
        with reported("save", path):  # The system names the draft, or nothing.
            raise


def _agreed_paths(
    communicator: Communicator, paths: Sequence[str], *others: Any
) -> tuple[str, ...]:
    arguments = communicator.agree(lambda: (*map(os.path.expanduser, paths), *others))
    return check_equal(arguments, "the file and its array")[: len(paths)]


def _found(
    communicator: Communicator, paths: Sequence[str], name: str | None
) -> list[tuple[str, Entry]]:
    """The name and the entry of each file's array. The ranks share the headers out."""

    def describe(path: str) -> tuple[str, Entry]:
        with opened(path, name) as source:
            if source.entry.dtype.hasobject:
                raise ValueError(
                    f"cannot load {path!r}: elements of dtype {source.entry.dtype} are pointers to "
                    "objects, or to strings of varying length.\nRead it with the format's own "
                    "library, or store it with a dtype of fixed size, such as 'S20'."
                )
            return source.name, source.entry._replace(attrs={})

    rank, size = communicator.rank, communicator.size
    shares = communicator.agree(lambda: [describe(path) for path in paths[rank::size]])
    return [shares[number % size][number // size] for number in range(len(paths))]
