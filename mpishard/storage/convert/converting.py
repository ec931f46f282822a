"""Converts a file to another format: all of the chosen arrays, or none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mpishard.executor.communicator import Communicator
from mpishard.executor.context import Place
from mpishard.executor.protocols.atomic import draft_name, replacing, replacing_folder
from mpishard.storage.convert.convertible import chosen_arrays
from mpishard.storage.convert.copying import copy_elements
from mpishard.storage.convert.rechunking import Spool, cuts_across_chunks
from mpishard.storage.formats.interface import Entry, Target
from mpishard.storage.formats.reading import opened
from mpishard.storage.formats.registry import format_to_write
from mpishard.storage.formats.writing import Writer, writing


class Converted(NamedTuple):
    name: str | None
    entry: Entry
    left_out: list[str]
    """The labels that the new file cannot hold."""


def convert(
    source: str, target: str, names: Sequence[str], place: Place, report: Callable[[float], None]
) -> list[Converted]:
    """Copy the named arrays, or else all. Called by all ranks, and raises on all.

    Rank 0 calls `report` with the share that is done. If that raises, the target stays as it was.
    """
    communicator, results, done = place.communicator, [], 0
    arrays = communicator.on_first_rank(lambda: chosen_arrays(source, target, names))
    work = sum(each.entry.nbytes * (1 + cuts_across_chunks(each.entry)) for _, each in arrays)

    def advance(itemsize: int, elements: int) -> None:
        nonlocal done
        done += elements * itemsize
        communicator.on_first_rank(lambda: report(done / max(work, 1)))

    with ExitStack() as stack:
        path, whole_file = target, len(arrays) > 1
        if whole_file:  # Built out of sight, array by array.
            replace = replacing_folder if format_to_write(target) == "zarr" else replacing
            draft = stack.enter_context(replace(target, communicator))
            path = str(stack.enter_context(_scratch(target, communicator)) / Path(target).name)
        for name, wanted in arrays:
            heard = partial(advance, wanted.entry.dtype.itemsize)
            heard(0)
            with _known_as(path, target):
                results.append(_copy(source, name, wanted._replace(path=path), place, heard))
        if whole_file:
            communicator.on_first_rank(lambda: os.replace(path, draft))
    return results


def _copy(
    path: str, name: str | None, target: Target, place: Place, advance: Callable[[int], None]
) -> Converted:
    communicator = place.communicator
    with ExitStack() as stack:
        source = communicator.on_every_rank(lambda: stack.enter_context(opened(path, name)))
        writer, left_out = _begin(target, communicator, stack)
        read = source.read
        if cuts_across_chunks(target.entry):
            folder = stack.enter_context(_scratch(target.path, communicator))
            spool = Spool(source, folder, communicator)
            spool.fill(advance)
            read = spool.read
        copy_elements(read, writer, target, place, advance)
    return Converted(target.name, target.entry, left_out)


def _begin(
    target: Target, communicator: Communicator, stack: ExitStack
) -> tuple[Writer, list[str]]:
    """Starts to write, without whichever dims and attributes the format refuses."""
    entry, left_out = target.entry, []
    if format_to_write(target.path) == "npy":
        left_out = ["the dims"] * bool(entry.dims) + ["the attributes"] * bool(entry.attrs)
        entry = entry._replace(dims=None, attrs={})
    while True:
        try:
            writer = stack.enter_context(writing(target._replace(entry=entry), communicator))
        except ValueError as error:
            kept = {k: v for k, v in entry.attrs.items() if f"attribute {k!r}" not in str(error)}
            if len(kept) < len(entry.attrs):
                left_out += [f"the attribute {key!r}" for key in entry.attrs if key not in kept]
                entry = entry._replace(attrs=kept)
            elif entry.dims and "dims=" in str(error):
                left_out.append("the dims")
                entry = entry._replace(dims=None)
            else:
                raise
        else:
            return writer, left_out


@contextmanager
def _scratch(path: str, communicator: Communicator) -> Iterator[Path]:
    """A folder beside `path`, which the next save clears away if this job is killed."""
    folder = communicator.on_first_rank(lambda: draft_name(Path(path).resolve()))
    communicator.on_first_rank(folder.mkdir)
    try:
        yield folder
    finally:
        if communicator.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _known_as(path: str, target: str) -> Iterator[None]:
    """Messages name the user's file, and not its draft."""
    try:
        yield
    except ValueError as error:
        raise ValueError(str(error).replace(repr(path), repr(target))) from None
    except OSError as error:
        raise OSError((error.strerror or str(error)).replace(repr(path), repr(target))) from None
