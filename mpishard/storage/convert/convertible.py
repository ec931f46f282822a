"""Chooses the arrays of a conversion, and refuses one that cannot work or would lose something."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpishard.errors import listing
from mpishard.planner.units import size_text
from mpishard.storage.formats.interface import Entry, Refusal, Target, has_content, reported
from mpishard.storage.formats.reading import contents, opened
from mpishard.storage.formats.registry import format_to_write
from mpishard.storage.io.room import memory_limit


def chosen_arrays(
    source: str, target: str, names: Sequence[str]
) -> list[tuple[str | None, Target]]:
    """Each array's name in the source, and its target. Small ones, such as coordinates, go first."""
    only_one, entries = format_to_write(target) == "npy", contents(source)
    names = list(dict.fromkeys(name.strip("/") for name in names))
    with reported("convert", source):
        _check_apart(Path(source).resolve(), Path(target).resolve())
        if len(names) > 1 and (only_one or "" in entries):
            which = target if only_one else source
            raise Refusal(f"{which!r} has room for one array.\nGive --name once.")
    asked: Sequence[str | None] = names or list(entries)
    if "" in entries or not entries or (only_one and not names):
        asked = [None]  # As `load` chooses, or refuses.
    arrays = []
    for name in asked:
        with opened(source, name) as found, reported("convert", source):
            _check_copyable(found.name, found.entry)
            new_name = None if only_one else found.name or next(iter(names), None)
            arrays.append((name, Target(target, new_name, found.entry)))
    if len(arrays) > 1:
        _check_nothing_lost(source, target, asked)
    return sorted(arrays, key=lambda each: (len(each[1].entry.shape) > 1, each[1].entry.nbytes))


def _check_apart(source: Path, target: Path) -> None:
    if source == target or (target.exists() and source.samefile(target)):
        raise Refusal("the output is the same file.\nGive it another name.")
    if source in target.parents or target in source.parents:
        raise Refusal(
            f"it and {str(target)!r} lie one inside the other.\nPut the output elsewhere."
        )


def _check_copyable(name: str, entry: Entry) -> None:
    which = f"the array {name!r}" if name else "its array"
    if entry.dtype.hasobject:
        raise Refusal(
            f"{which} holds objects, or strings of varying length.\n"
            "Only arrays whose elements have a fixed size can be converted: pick them with --name."
        )
    if entry.chunk_bytes > memory_limit():
        raise Refusal(
            f"{which} needs {size_text(entry.chunk_bytes)} for one chunk, but the memory holds "
            f"{size_text(memory_limit())}.\nIf it should be smaller, the file's header is damaged."
        )


def _check_nothing_lost(source: str, target: str, names: Sequence[str | None]) -> None:
    """Several arrays replace the whole file."""
    filled = any(Path(target).iterdir()) if os.path.isdir(target) else has_content(target)
    with reported("convert", source):
        try:
            there = contents(target) if filled else {}
        except (OSError, ValueError):
            raise Refusal(
                f"{target!r} is there and cannot be read, so it is not replaced.\n"
                "Remove it, or choose another output."
            ) from None
        if lost := [repr(name) if name else "its array" for name in there if name not in names]:
            raise Refusal(
                f"{target!r} would lose {listing(lost)}.\n"
                "Remove it, choose another output, or add one array at a time with --name."
            )
