"""Replaces a file or a folder so that it is always either the old one or the whole new one."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from mpishard.executor.communicator import Communicator
from mpishard.executor.protocols.locks import is_held, locked, pauses
from mpishard.executor.protocols.remains import (
    discard,
    draft_name,
    hidden,
    lock_of,
    put_back,
    set_aside,
    sweep,
)

_COMMIT_SECONDS = 2  # Far more than lies between two renames.


@contextmanager
def replacing(path: str, communicator: Communicator) -> Iterator[str]:
    """An empty draft beside `path`, for all ranks to write and sync, which then takes its place."""
    with locked(path, communicator):  # Which also tells other jobs that the draft is in use.
        final, draft = communicator.on_first_rank(lambda: _begin(path))
        try:
            yield str(draft)
            communicator.on_first_rank(lambda: _commit(draft, final))
        except BaseException:
            # Every rank tries, so that none goes on while the draft is still there.
            with suppress(OSError):
                draft.unlink()
            raise


@contextmanager
def replacing_folder(path: str, communicator: Communicator, member: str = "") -> Iterator[str]:
    """As `replacing`, for the folder `path` or one `member` below it.

    That takes two renames. If the job is killed between them, `recover` puts the old folder back.
    """
    with locked(path, communicator):
        root, draft = communicator.on_first_rank(lambda: _begin_folder(path))
        try:
            yield str(draft)
            communicator.on_first_rank(lambda: _commit_folder(draft, root, member))
        except Exception:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        except BaseException:  # An interrupt may reach this rank while the first one commits.
            discard(draft, root)
            raise


def recover(path: str) -> None:
    """Put back what a killed `replacing_folder` has moved out of the way, and not replaced.

    A live one looks the same between its renames, but holds the lock. That one is waited for.
    """
    root = Path(path).resolve()
    if is_held(root):  # Taking the lock has put it back.
        return
    waiting, due, lock = pauses(path), time.monotonic() + _COMMIT_SECONDS, None
    while not all(final.exists() for final in set_aside(root).values()):
        lock = lock or lock_of(root)
        try:
            if lock.attempt():
                sweep(root, killed=True)
                return
        except OSError:  # A reader who may not write here can still wait for a live commit.
            if time.monotonic() > due:
                raise
        finally:
            lock.release()
        next(waiting)


def sync(path: str | Path) -> None:
    """Wait until a file's bytes, or a folder's entries, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, data: bytes | memoryview, below: Path) -> None:
    """Replace one small file, on one rank, and sync it and its folders from `below` down."""
    draft = hidden(path, "part")  # Always the same, so the next try takes a killed one's away.
    try:
        draft.write_bytes(data)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    for folder in path.relative_to(below).parents:
        sync(below / folder)


def _begin(path: str) -> tuple[Path, Path]:
    final = Path(path).resolve()  # A symbolic link stays one.
    draft = draft_name(final)
    if final.exists():
        if not final.is_file():
            raise OSError(f"cannot save {path!r}: it is a folder or a device.\nName a file.")
        final.open("r+b").close()  # What could not be overwritten is not replaced either.
    draft.touch(exist_ok=False)
    return final, draft


def _commit(draft: Path, final: Path) -> None:
    if final.exists():
        shutil.copymode(final, draft)
    draft.replace(final)
    sync(final.parent)


def _begin_folder(path: str) -> tuple[Path, Path]:
    root = Path(path).resolve()
    draft = draft_name(root)
    draft.mkdir()
    return root, draft


def _commit_folder(draft: Path, root: Path, member: str) -> None:
    final, aside = root / member, hidden(root, "old")
    old = aside / quote(f"/{member}", safe="")
    try:
        if final.exists():
            shutil.copymode(final, draft)
            aside.mkdir(exist_ok=True)
            sync(root.parent)
            final.rename(old)
        draft.rename(final)
    except OSError:
        put_back(root)
        raise
    sync(final.parent)
    discard(old, root)
    with suppress(OSError):
        aside.rmdir()
