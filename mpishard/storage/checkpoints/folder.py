"""The folder of steps, as the one rank sees it that commits and prunes.

Each save has a folder of its own, with a number that no earlier one has. So a single rename commits
it, even where it replaces a step, and a single rename retires it. Saves take turns by the folder's
lock, so those numbers also tell in which order they were made.
"""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpishard.executor.protocols.atomic import sync

_UNFINISHED = ".part"
_SAVE = re.compile(r"step-([0-9]+)\.save-([0-9]+)(\.part)?")
_OWN_FILE = re.compile(
    r"manifest\.(json|sha256)|array-[0-9]+\.npy|\.array-[0-9]+\.npy\..*(part|lock|lease)"
)


class Save(NamedTuple):
    step: int
    number: int
    path: Path


def array_path(save: str | Path, number: int) -> str:
    return os.path.join(save, f"array-{number}.npy")


def lock_path(folder: str) -> str:
    """What a save locks. It is inside, since the folder above may not be ours to write to."""
    return os.path.join(folder, "steps")


def finished(folder: Path) -> list[Save]:
    """The highest step first."""
    return [save for save in _saves(folder) if save.path.suffix != _UNFINISHED]


def create(folder: Path) -> None:
    if folder.is_dir() and not _SAVE.fullmatch(folder.name):
        return
    _saves(folder)  # For its refusals.
    gaining = [each.parent for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for parent in gaining:
        sync(parent)


def begin(folder: Path, step: int) -> Path:
    """An empty draft. The remains of killed saves go first, since it may need their room."""
    saves = _saves(folder)
    for save in saves:
        if save.path.suffix == _UNFINISHED:
            discard(save.path)
    number = max((save.number for save in saves), default=0) + 1
    draft = folder / f"step-{step:08}.save-{number}{_UNFINISHED}"
    draft.mkdir()
    return draft


def commit(draft: Path) -> None:
    sync(draft)
    draft.rename(draft.with_suffix(""))
    sync(draft.parent)


def prune(folder: Path, step: int, keep: int | None, damaged: Container[str]) -> list[str]:
    """Removes what a new save of `step` has made needless. Returns what went wrong with that.

    Only steps up to `step` count or go, and damaged ones do not count. Otherwise a run that went
    back to an earlier step would lose its new saves in favour of those that it has left behind.
    """
    seen, kept, failures = set(), 0, []
    for save in finished(folder):
        if save.step in seen or kept == keep:
            try:
                discard(save.path.rename(f"{save.path}{_UNFINISHED}"))
            except OSError as error:
                failures.append(str(error))
        elif save.step <= step and str(save.path) not in damaged:
            kept += 1
        seen.add(save.step)
    return failures


def discard(draft: Path) -> None:
    """Deletes only what a save writes. Whatever else is in the folder stays, and so the folder too."""
    with suppress(OSError):  # The next save tries again.
        if draft.is_symlink():
            draft.unlink()
            return
        for path in list(draft.iterdir()):
            if _OWN_FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)
        draft.rmdir()


def _saves(folder: Path) -> list[Save]:
    """Raises where finding none would start a run afresh by mistake."""
    if own := _SAVE.fullmatch(folder.name):
        raise ValueError(
            f"cannot keep checkpoints in {str(folder)!r}: it is the folder of one step.\n"
            f"Name {str(folder.parent)!r}, and call restore(step={int(own[1])})."
        )
    try:
        matches = [match for name in os.listdir(folder) if (match := _SAVE.fullmatch(name))]
    except FileNotFoundError:
        for link in folder, *folder.parents:
            if link.is_symlink() and not link.exists():
                raise FileNotFoundError(
                    f"cannot keep checkpoints in {str(folder)!r}: {str(link)!r} is a link to "
                    f"{os.readlink(link)!r}, which does not exist.\nCheck that its disk is mounted. "
                    "To start afresh, make that folder."
                ) from None
        return []
    except NotADirectoryError:
        raise NotADirectoryError(
            f"cannot keep checkpoints in {str(folder)!r}: it is a file, or lies under one.\n"
            "Name a folder, which need not exist yet."
        ) from None
    return sorted((Save(int(m[1]), int(m[2]), folder / m[0]) for m in matches), reverse=True)
