"""Converts a file to another format: all of the chosen arrays, or none."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path

from mpishard.executor.communicator import Communicator
from mpishard.executor.context import Place
from mpishard.executor.protocols.locks import locked
from mpishard.executor.protocols.remains import draft_name
from mpishard.storage.convert.choosing import Conversion, conversion
from mpishard.storage.convert.copying import copy_elements
from mpishard.storage.convert.rechunking import Spool, cuts_across_chunks
from mpishard.storage.formats.interface import TEXT
from mpishard.storage.formats.reading import Source, open_reader, source_in
from mpishard.storage.saving.writing import Writer, writing


def convert(
    source: str, target: str, names: Sequence[str], place: Place, report: Callable[[float], None]
) -> Conversion:
    """Copy the named arrays, or else all. Called by all ranks, and raises on all.

    Rank 0 calls `report` with the share that is done. If that raises, the target stays as it was.
    """
    communicator, done = place.communicator, 0

    def advance(itemsize: int, elements: int) -> None:
        nonlocal done
        done += elements * itemsize
        communicator.on_first_rank(lambda: report(done / max(work, 1)))

    # Before the lock, which would be made within an input that holds the output.
    communicator.on_first_rank(lambda: conversion(source, target, names) and None)
    with locked(target, communicator), ExitStack() as stack:
        chosen = communicator.on_first_rank(lambda: conversion(source, target, names))
        work = sum(
            each.entry.nbytes * (1 + cuts_across_chunks(each.entry)) for each in chosen.copies
        )
        reader = communicator.on_every_rank(lambda: stack.enter_context(open_reader(source)))
        for copy, writer in zip(
            chosen.copies, stack.enter_context(writing(chosen.request, communicator))
        ):
            heard = partial(advance, copy.entry.dtype.itemsize)
            heard(0)
            found = communicator.on_every_rank(
                partial(source_in, reader, source, copy.name, copy.decode)
            )
            _copy(found, writer, target, place, heard)
    return chosen


def _copy(
    source: Source, writer: Writer, target: str, place: Place, advance: Callable[[int], None]
) -> None:
    communicator, entry = place.communicator, source.entry
    if entry.dtype == TEXT:  # Strings cannot travel between the ranks.
        communicator.on_first_rank(lambda: writer.write_alone(source.read))
        advance(prod(entry.shape))
    elif cuts_across_chunks(entry):
        with _scratch(target, communicator) as folder:
            spool = Spool(source, folder, communicator)
            spool.fill(advance)
            copy_elements(spool.read, writer, entry, place, advance)
    else:
        copy_elements(source.read, writer, entry, place, advance)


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
