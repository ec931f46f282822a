"""The primitives that touch files. Their parameters, and results other than arrays, are plain data."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.creation import place_for
from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.protocols.atomic import replacing
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, primitive
from mpishard.ops.core.primitive import no_result
from mpishard.ops.creation.basic import given
from mpishard.planner.printing import array_text
from mpishard.storage.formats import npy, raw
from mpishard.storage.formats.interface import Entry, Refusal, reported
from mpishard.storage.formats.reading import Decoding, contents, unpacked
from mpishard.storage.io.blocks import read_slabs, write_slabs
from mpishard.storage.io.joining import parts_of
from mpishard.storage.io.room import block_for
from mpishard.storage.io.selection import Selection
from mpishard.storage.saving.request import Offer, Request, checked_format
from mpishard.storage.saving.writing import writing

effect = partial(primitive, writes=(), aliases=(), effects=True)


@effect("file_info", no_result)
def file_info_p(result: None, *, path: str, decode: bool) -> dict[str, dict[str, Any]]:
    communicator = place_for(None).communicator
    (path,) = agreed_paths(communicator, (path,))
    entries = communicator.on_first_rank(lambda: contents(path))
    for name in entries if decode else ():
        with suppress(Refusal):  # It can be loaded only as it is stored.
            entries[name] = unpacked(entries[name])
    return {
        name: {"shape": shape, "dtype": dtype, "dims": dims, "attrs": dict(attrs)}
        for name, (shape, dtype, dims, attrs, *_) in sorted(entries.items())
    }


@effect("describe_load", no_result)
def describe_load_p(
    result: None,
    *,
    paths: tuple[str, ...],
    name: str | None,
    index: Any,
    decode: bool,
    sharding: Any,
) -> dict[str, Any]:
    """The shape and dtype that the files give."""
    communicator = place_for(sharding).communicator
    paths = agreed_paths(communicator, paths, name, repr(index), decode, sharding)
    if not (paths and isinstance(name, str | None)):
        raise ValueError(
            f"cannot load the array {name!r} from the files {list(paths)}.\n"
            "Give at least one path, and the name as a string. A pattern may have matched no file."
        )
    selection = Selection(parts_of(communicator, paths, name, decode, 0), index, 0)
    return {"shape": selection.shape, "dtype": selection.dtype}


@effect("load", given, what="ms.load, which reads a file")
def load_p(
    result: ArraySpec,
    *,
    spec: ArraySpec,
    paths: tuple[str, ...],
    name: str | None,
    index: Any = None,
    decode: Decoding = True,
    axis: int = 0,
) -> Block:
    communicator = place_for(result.sharding).communicator
    paths = tuple(map(os.path.expanduser, paths))
    parts = parts_of(communicator, paths, name, decode, axis)  # Anew, since it may be compiled.
    selection = Selection(parts, index, axis)
    if selection.shape != result.shape or not np.can_cast(selection.dtype, result.dtype):
        raise ValueError(
            f"cannot load {paths[0]!r}: it gave {array_text(result.shape, result.dtype)} before, and "
            f"gives {array_text(selection.shape, selection.dtype)} now.\nLoad a file only once it "
            "is written."
        )
    block = block_for(result, paths[0], [part.entry for part in parts])
    as_stored = len(paths) == 1 and selection.is_whole and selection.dtype == result.dtype
    if as_stored and parts[0].entry.raw:
        raw.read_block(paths[0], parts[0].entry.raw, block)
    else:
        read_slabs(block, parts, selection, decode)
    block.fill_identity(block.layout.partial)
    return block


@effect("save", no_result, what="ms.save, which writes a file")
def save_p(
    result: None,
    x: Block,
    *,
    path: str,
    name: str | None,
    dims: tuple[str, ...] | None,
    attrs: tuple[tuple[str, Any], ...] | None,
    append: bool,
) -> None:
    communicator, (shape, dtype) = x.place.communicator, (x.spec.shape, x.spec.dtype)
    (path,) = agreed_paths(communicator, (path,), x.spec, name, dims, append)
    # Rank 0's attributes count, since such things as the time of day differ between ranks.
    offer = Offer(Entry(shape, dtype, dims, dict(attrs or ())), keeps_attrs=attrs is None)
    request = Request(path, {name: offer}, "append" if append else "keep")
    with saving(path):
        kind = communicator.on_first_rank(lambda: checked_format(request))
        if kind == "npy":
            with replacing(path, communicator) as draft:
                raw.write_block(draft, npy.header_bytes(shape, dtype), x)
            return
        if kind != "zarr" and (
            dtype.kind == "U" or (kind == "netcdf" and dtype.kind == "S" and dtype != "S1")
        ):
            raise ValueError(  # It would not load as it was.
                f"cannot save {path!r}: its format has no type for {dtype}.\n"
                "Convert it with astype, or save to .zarr or .npy."
            )
        with writing(request, communicator) as (writer,):
            write_slabs(x, writer)


@contextmanager
def saving(path: str) -> Iterator[None]:
    try:
        yield
    except OverflowError as error:
        raise ValueError(
            f"cannot save {path!r}: new records are stored as the earlier ones are, and in {error}.\n"
            "Load the array, and save it again together with them."
        ) from None
    except OSError:
        with reported("save", path):  # The system names the draft, or nothing.
            raise


def agreed_paths(communicator: Communicator, paths: Sequence[str], *others: Any) -> tuple[str, ...]:
    arguments = communicator.agree(lambda: (*map(os.path.expanduser, paths), *others))
    return check_equal(arguments, "the file and its array")[: len(paths)]
