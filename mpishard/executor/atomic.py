"""Replaces a file so that it is always either the old one or the whole new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpishard.executor.communicator import Communicator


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


def _begin(path: str) -> tuple[Path, Path]:
    final = Path(path).resolve()  # A symbolic link stays one.
    draft = final.with_name(f".{final.name[:40]}.{os.urandom(4).hex()}.part")
    if not final.parent.is_dir():
        raise FileNotFoundError(
            f"cannot save {path!r}: there is no folder {str(final.parent)!r}.\nCreate it first."
        )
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
    folder = os.open(final.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
