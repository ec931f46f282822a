"""What datasets ask of the ranks and their file system, beyond `load`. All is plain data."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.creation import place_for
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import index_of
from mpishard.layout.sharding import Sharding
from mpishard.ops.core import Block
from mpishard.ops.core.fingerprints import fingerprint
from mpishard.ops.core.primitive import no_result
from mpishard.storage.formats import units
from mpishard.storage.formats.interface import TEXT, Entry, Labels, Refusal, reported
from mpishard.storage.formats.packing import Packing
from mpishard.storage.formats.reading import entries_of, open_reader, source_in
from mpishard.storage.formats.registry import format_to_read, format_to_write
from mpishard.storage.io.blocks import write_slabs
from mpishard.storage.primitives import agreed_paths, effect, saving
from mpishard.storage.saving.request import Offer, Request
from mpishard.storage.saving.writing import Writer, writing

SMALL_BYTES = 16 << 20
"""Up to here, every rank may hold a whole coordinate."""


@effect("describe_dataset", no_result)
def describe_dataset_p(
    result: None, *, paths: tuple[str, ...], group: str, plain_times: bool, ranks: Sharding
) -> list[dict[str, Any]]:
    """Each file's attributes and variables, with the stored values of those that stay plain."""
    communicator = place_for(ranks).communicator
    patterns = agreed_paths(communicator, paths, group)
    paths = communicator.on_first_rank(
        lambda: tuple(path for each in patterns for path in _matches(each))
    )
    rank, size = communicator.rank, communicator.size
    shares = communicator.agree(
        lambda: [_described(path, group, plain_times) for path in paths[rank::size]]
    )
    return [shares[number % size][number // size] for number in range(len(paths))]


@effect("save_dataset", no_result, what="ms.save, which writes a file")
def save_dataset_p(
    result: None,
    *blocks: Block,
    path: str,
    variables: tuple[dict[str, Any], ...],
    attrs: dict[str, Any],
    unlimited: tuple[str, ...],
    mode: Any,
    records: str | None,
) -> None:
    """A variable has its plain `values`, or else the next of the blocks."""
    communicator = (blocks[0].place if blocks else place_for(None)).communicator
    marks = {each["name"]: (each["dims"], _mark(each["values"])) for each in variables}
    (path,) = agreed_paths(communicator, (path,), mode, [block.spec for block in blocks])
    everyones = communicator.agree(lambda: marks)
    for name in {name: None for each in everyones for name in each}:
        check_equal(
            [each.get(name) for each in everyones],
            f"the variable {name!r}, whose dims and checksum are",
        )
    given = iter(blocks)
    arrays = [
        next(given) if each["values"] is None else _plain(each["values"]) for each in variables
    ]

    def save(packs: bool) -> None:
        as_json = format_to_write(path) == "zarr"
        offers = {
            each["name"]: _offer(each, x, packs, as_json) for each, x in zip(variables, arrays)
        }
        request = Request(path, offers, mode, Labels({"": attrs}, unlimited), records)
        with writing(request, communicator) as writers:
            for writer, x in zip(writers, arrays):
                if isinstance(x, Block):
                    write_slabs(x, writer)
                else:
                    communicator.on_first_rank(partial(_write_plain, x, writer))

    with saving(path):
        try:
            save(packs=True)
        except OverflowError:  # The values have outgrown the packing that they were loaded with.
            save(packs=False)


def _matches(pattern: str) -> list[str]:
    if os.path.exists(pattern) or not re.search(r"[*?[]", pattern):
        return [pattern]
    if found := sorted(glob.glob(pattern, recursive=True)):
        return found
    raise FileNotFoundError(
        f"cannot load {pattern!r}: no file matches it (from {os.getcwd()}).\n"
        "Check the pattern, and that every node sees the file system."
    )


def _described(path: str, group: str, plain_times: bool) -> dict[str, Any]:
    with open_reader(path) as reader, reported("load", path):
        labels, everything = reader.labels(), entries_of(reader)
        if group and group not in labels.groups:
            raise Refusal(f"it has no group {group!r}.\nName one of {list(labels.groups)}.")
        entries = {
            name: entry for name, entry in everything.items() if name.rpartition("/")[0] == group
        }
        attrs = dict(labels.groups.get(group, {}))
        named = _named_by_others([attrs, *(entry.attrs for entry in entries.values())])
        variables, skipped = {}, {}
        for name, entry in entries.items():
            leaf = name.rpartition("/")[2]
            if entry.dtype.hasobject and entry.dtype != TEXT:
                skipped[leaf] = entry.problem or "holds objects or ragged rows"
                continue
            values = None
            if _stays_plain(leaf, entry, named) or (plain_times and units.is_time(entry.attrs)):
                values = source_in(reader, path, name, decode=False).read_whole()
            fields = {
                key: getattr(entry, key) for key in ("shape", "dtype", "dims", "chunks", "deflate")
            }
            variables[leaf] = fields | {"name": name, "attrs": dict(entry.attrs), "values": values}
    facts = {
        "path": path,
        "kind": format_to_read(path),
        "attrs": attrs,
        "unlimited": labels.unlimited,
    }
    return facts | {"variables": variables, "skipped": skipped}


def _named_by_others(attrs: list[Mapping[str, Any]]) -> set[str]:
    return {
        name
        for each in attrs
        for key in ("coordinates", "bounds", "climatology")
        for name in str(each.get(key, "")).split()
    }


def _stays_plain(name: str, entry: Entry, named: set[str]) -> bool:
    """Whether xarray may make a coordinate, a time or a string of it."""
    if entry.dtype.kind not in "biufc" or entry.dims == (name,):
        return True
    if units.is_date(entry.attrs) and not units.are_numpys_dates(entry.attrs):
        return True  # Those may be objects.
    return entry.nbytes <= SMALL_BYTES and (name in named or units.is_time(entry.attrs))


def _plain(values: Array) -> Array:
    return values.astype(TEXT) if values.dtype == object else values


def _write_plain(values: Array, writer: Writer) -> None:
    writer.write_alone(lambda box: values[index_of(box)])


def _mark(values: Array | None) -> Any:
    if values is None:
        return None
    return values.shape, fingerprint(values.ravel().tolist() if values.dtype.hasobject else values)


def _offer(variable: Mapping[str, Any], x: Block | Array, packs: bool, as_json: bool) -> Offer:
    shape, dtype = (x.spec.shape, x.spec.dtype) if isinstance(x, Block) else (x.shape, x.dtype)
    attrs, packing = variable["attrs"], None
    if dtype.kind in "iuf" and not Packing(dtype, attrs).own:  # Else it is packed already.
        if packs:
            packing = Packing(variable["dtype"] or dtype, variable["packing"]).portable(as_json)
        if dtype.kind == "f" and not packing:
            packing = Packing(dtype, {"_FillValue": dtype.type(np.nan)})
    entry = Entry(
        shape, dtype, variable["dims"], attrs, variable["chunks"], deflate=variable["deflate"]
    )
    return Offer(entry, packing, is_shared=variable["is_shared"])
