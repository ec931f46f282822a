"""The hidden names beside a file that is being saved, and the clearing of what killed saves leave.

Whoever has a draft holds its file's lock. So the drafts of a file whose lock is free are remains.
"""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote
from zlib import crc32

from mpishard.executor.protocols.lock_file import LockFile

_HIDDEN = re.compile(r"(\..{1,40}\.[0-9a-f]{8})\.(lock|lease|old|[0-9a-f-]+\.part)", re.DOTALL)
_SMALL_DRAFT = re.compile(r"\..{1,40}\.[0-9a-f]{8}\.part", re.DOTALL)
_REST_SECONDS_PER_NAME = 1e-4  # About a hundred times what it takes to list one.
_MOST_FOLDERS = 256
_next_sweeps: dict[Path, float] = {}


def hidden(final: Path, ending: str) -> Path:
    """A name beside `final` that is not too long, and that no other file's drafts have."""
    return final.with_name(f"{_stem(final.name)}.{ending}")


def draft_name(final: Path) -> Path:
    return hidden(final, f"{os.urandom(8).hex()}.part")


def lock_of(final: Path) -> LockFile:
    return LockFile(str(final.with_name(_stem(final.name))))


def discard(leftover: Path, final: Path) -> None:
    """Renamed first, so that a half-removed folder is never committed or recovered."""
    with suppress(OSError):
        _remove(leftover.rename(draft_name(final)))


def set_aside(root: Path) -> dict[Path, Path]:
    """What a commit has moved out of the way, with the place of each."""
    try:
        return {old: root / unquote(old.name)[1:] for old in hidden(root, "old").iterdir()}
    except OSError:  # Nearly always, there is no such folder.
        return {}


def put_back(root: Path) -> None:
    """For the holder of `root`'s lock: undoes a commit that stopped between its two renames."""
    for old, final in set_aside(root).items():
        with suppress(FileNotFoundError):  # The user has deleted the folder that it was in.
            discard(old, root) if final.exists() else old.rename(final)
    with suppress(OSError):
        hidden(root, "old").rmdir()


def sweep(final: Path, killed: bool) -> None:
    """For one who has just taken `final`'s lock: clears its folder of all files' remains.

    They would fill the disk of a job that is requeued again and again. A large folder is listed
    only now and then, unless the lock shows that the last save of `final` was `killed`.
    """
    put_back(final)
    folder = final.parent
    if not killed and time.monotonic() < _next_sweeps.get(folder, 0):
        return
    try:
        names = os.listdir(folder)
    except OSError:  # One may be allowed to write into a folder, and not to list it.
        return
    found: dict[str, list[Path]] = {}
    for name in names:
        if name[0] == "." and (match := _HIDDEN.fullmatch(name)):
            found.setdefault(match[1], []).append(folder / name)
    _clear(found.pop(_stem(final.name), []), final if killed else None)
    for stem, paths in found.items():
        lock = LockFile(str(folder / stem))
        with suppress(OSError):  # Such as another user's.
            try:
                if lock.attempt(wary=True):
                    _clear(paths, _owner(folder, stem, names) if lock.inherited else None)
            finally:
                lock.release()
    if len(_next_sweeps) >= _MOST_FOLDERS:
        _next_sweeps.clear()
    _next_sweeps[folder] = time.monotonic() + len(names) * _REST_SECONDS_PER_NAME


def _stem(name: str) -> str:
    return f".{name[:40]}.{crc32(os.fsencode(name)):08x}"


def _owner(folder: Path, stem: str, names: list[str]) -> Path | None:
    """The file that has this stem. One with a long name is found only if it is there."""
    start = stem[1:].rpartition(".")[0]
    alike = (name for name in (start, *names) if name.startswith(start))
    return next((folder / name for name in alike if _stem(name) == stem), None)


def _clear(paths: list[Path], killed: Path | None) -> None:
    for path in paths:
        if path.suffix == ".part":
            with suppress(OSError):
                _remove(path)
    if killed:
        put_back(killed)
        for folder, _, names in os.walk(killed):  # An append has its drafts inside the array.
            for name in filter(_SMALL_DRAFT.fullmatch, names):
                with suppress(OSError):
                    os.unlink(os.path.join(folder, name))


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()
