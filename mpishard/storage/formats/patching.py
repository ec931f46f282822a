"""Adds to a large file without copying it, and still all or nothing.

What lies past the file's end is written there at once, where no reader looks. Changes to earlier
bytes are held back until the end, and go through a journal, from which a killed job's are finished.
"""

from __future__ import annotations

import fcntl
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mpishard.executor.protocols.atomic import sync, write_whole
from mpishard.executor.protocols.remains import draft_name, hidden

_PAGE_BYTES = 512  # A disk writes that much whole.
_PATCH = np.dtype([("at", "<i8"), ("old", "u1", _PAGE_BYTES), ("new", "u1", _PAGE_BYTES)])


class Overlay(io.RawIOBase):
    """The file as it will be."""

    def __init__(self, file: BinaryIO, end: int) -> None:
        self._descriptor, self._end, self._at = file.fileno(), end, 0
        self.pages: dict[int, bytearray] = {}
        self._failure: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._at = offset + (0, self._at, os.fstat(self._descriptor).st_size)[whence]
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        view[:] = os.pread(self._descriptor, len(view), self._at).ljust(len(view), b"\0")
        for page, within, given in self._earlier(len(view)):
            if page in self.pages:
                view[given] = self.pages[page][within]
        self._at += len(view)
        return len(view)

    def write(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        for page, within, given in self._earlier(len(view)):
            if page not in self.pages:
                self.pages[page] = bytearray(_page(self._descriptor, page))
            self.pages[page][within] = view[given]
        done = max(0, self._end - self._at)
        with self._holding_failure():
            while done < len(view):
                done += os.pwrite(self._descriptor, view[done:], self._at + done)
        self._at += len(view)
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        with self._holding_failure():
            os.ftruncate(self._descriptor, max(size or 0, self._end))
        return size or 0

    def check(self) -> None:
        """Raises what the library was not told, since it cannot close a file after a failure."""
        if self._failure:
            raise self._failure

    @contextmanager
    def _holding_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or error

    def _earlier(self, count: int) -> Iterator[tuple[int, slice, slice]]:
        """Each page before the end that the next bytes meet, with their place in it and among them."""
        at, stop = self._at, min(self._at + count, self._end)
        for page in range(at - at % _PAGE_BYTES, stop if at < stop else 0, _PAGE_BYTES):
            low, high = max(page, at), min(page + _PAGE_BYTES, stop)
            yield page, slice(low - page, high - page), slice(low - at, high - at)


@contextmanager
def patching(path: str, end: int) -> Iterator[Overlay]:
    """For a file whose content ends at `end`."""
    final = Path(path).resolve()
    with open(final, "r+b", buffering=0) as file:
        try:
            yield (overlay := Overlay(file, end))
            overlay.check()
            os.fsync(file.fileno())
            patches = np.zeros(len(overlay.pages), _PATCH)
            for patch, (page, new) in zip(patches, overlay.pages.items()):
                old, kept = _page(file.fileno(), page), end - page
                patch["at"], patch["old"], patch["new"] = (
                    page,
                    list(old),
                    list(new[:kept] + old[kept:]),
                )
            if not _is_unused(file):
                _replace_by_copy(final, patches)
                file.truncate(end)
                return
            journal = io.BytesIO()
            np.save(journal, patches)
            write_whole(hidden(final, "journal"), journal.getvalue(), below=final.parent)
        except BaseException:
            if not hidden(final, "journal").exists():
                file.truncate(end)
            raise
    finish_patching(path)


def finish_patching(path: str) -> None:
    final = Path(path).resolve()
    if (journal := hidden(final, "journal")).exists():
        with (
            suppress(FileNotFoundError),
            open(journal, "r+b") as held,
            open(final, "r+b", 0) as file,
        ):
            fcntl.flock(held, fcntl.LOCK_EX)
            if os.fstat(held.fileno()).st_nlink:  # Else another process has been faster.
                patches = np.load(held)
                # Another program may have written the file anew since the kill.
                if all(_page(file.fileno(), at) in (bytes(a), bytes(b)) for at, a, b in patches):
                    _apply(patches, file)
                journal.unlink()
                sync(final.parent)


def _is_unused(file: BinaryIO) -> bool:
    """HDF5 locks a file that it has open, and would go on trusting what it has read of it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    fcntl.flock(file, fcntl.LOCK_UN)
    return True


def _replace_by_copy(final: Path, patches: Any) -> None:
    draft = draft_name(final)
    try:
        with open(shutil.copy(final, draft), "r+b", buffering=0) as copy:
            _apply(patches, copy)
        draft.replace(final)
        sync(final.parent)
    finally:
        draft.unlink(missing_ok=True)


def _apply(patches: Any, file: BinaryIO) -> None:
    size = os.fstat(file.fileno()).st_size
    for at, _, new in patches:
        os.pwrite(file.fileno(), bytes(new[: size - at]), at)
    os.fsync(file.fileno())


def _page(descriptor: int, at: int) -> bytes:
    return os.pread(descriptor, _PAGE_BYTES, at).ljust(_PAGE_BYTES, b"\0")
