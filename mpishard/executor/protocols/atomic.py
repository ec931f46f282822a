"""Replaces a file or a folder so that it is always either the old one or the whole new one."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote
from zlib import crc32

from mpishard.executor.communicator import Communicator

_HOST = f"{crc32(os.fsencode(os.uname().nodename)):08x}"
_ABANDONED_AFTER_SECONDS = 24 * 3600  # For another host's draft, whose writer cannot be asked.


@contextmanager
def replacing(path: str, communicator: Communicator) -> Iterator[str]:
    """An empty draft beside `path`, for all ranks to write and sync, which then takes its place."""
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
    root, draft = communicator.on_first_rank(lambda: _begin_folder(path))
    try:
        yield str(draft)
        communicator.on_first_rank(lambda: _commit_folder(draft, root, member))
    except Exception:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    except BaseException:  # An interrupt may reach this rank while the first one commits.
        _discard(draft, root)
        raise


def recover(path: str) -> None:
    """Put back what a killed `replacing_folder` has moved out of the way, and not replaced."""
    root = Path(path).resolve()
    aside, waiting = _hidden(root, "old"), []
    with suppress(OSError):  # Nearly always, there is no such folder.
        waiting = list(aside.iterdir())
    for old in waiting:
        final = root / unquote(old.name)[1:]
        with suppress(FileNotFoundError):  # Another rank has been faster.
            _discard(old, root) if final.exists() else old.rename(final)
        with suppress(OSError):
            aside.rmdir()


def sync(path: str | Path) -> None:
    """Wait until a file's bytes, or a folder's entries, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, data: bytes | memoryview, below: Path) -> None:
    """Replace one small file, on one rank, and sync it and its folders from `below` down."""
    draft = _hidden(path, "part")  # Always the same, so the next try takes a killed one's away.
    try:
        draft.write_bytes(data)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    for folder in path.relative_to(below).parents:
        sync(below / folder)


def _hidden(final: Path, ending: str) -> Path:
    """A name beside `final` that is not too long, and that no other file's drafts have."""
    return final.with_name(f".{final.name[:40]}.{crc32(os.fsencode(final.name)):08x}.{ending}")


def draft_name(final: Path) -> Path:
    return _hidden(final, f"{_HOST}-{os.getpid()}-{os.urandom(4).hex()}.part")


def _new_draft(path: str) -> tuple[Path, Path]:
    final = Path(path).resolve()  # A symbolic link stays one.
    if not final.parent.is_dir():
        raise FileNotFoundError(
            f"cannot save {path!r}: there is no folder {str(final.parent)!r}.\nCreate it first."
        )
    # What killed saves have left would fill the disk of a job that is requeued again and again.
    start = _hidden(final, "").name
    for name in os.listdir(final.parent):
        if name.startswith(start) and name.endswith(".part"):
            with suppress(OSError, ValueError):
                if _is_abandoned(final.parent / name):
                    _discard(final.parent / name, final)
    return final, draft_name(final)


def _is_abandoned(draft: Path) -> bool:
    host, pid, _ = draft.suffixes[-2][1:].split("-")
    if host != _HOST:
        return time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS
    try:
        os.kill(int(pid), 0)  # Sends nothing.
    except ProcessLookupError:
        return True
    return False


def _discard(leftover: Path, final: Path) -> None:
    """Renamed first, so that a half-removed folder is never committed or recovered."""
    with suppress(OSError):
        doomed = leftover.rename(draft_name(final))
        shutil.rmtree(doomed) if doomed.is_dir() else doomed.unlink()


def _begin(path: str) -> tuple[Path, Path]:
    final, draft = _new_draft(path)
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
    recover(path)
    root, draft = _new_draft(path)
    draft.mkdir()
    return root, draft


def _commit_folder(draft: Path, root: Path, member: str) -> None:
    final, aside = root / member, _hidden(root, "old")
    old = aside / quote(f"/{member}", safe="")
    try:
        if final.exists():
            shutil.copymode(final, draft)
            aside.mkdir(exist_ok=True)
            sync(root.parent)
            final.rename(old)
        draft.rename(final)
    except OSError:
        recover(str(root))
        raise
    sync(final.parent)
    _discard(old, root)
    with suppress(OSError):
        aside.rmdir()
