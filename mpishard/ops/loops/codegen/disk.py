"""The cache of compiled code. Any process may use it at any time, and it may fail in any way."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

MOST_ENTRIES = 4096
_OURS = "[0-9a-f]" * 64 + ".*"  # The folder may hold other files too.


def folder() -> Path | None:
    chosen = os.environ.get("MPISHARD_CACHE_DIR", "").strip()
    if chosen:
        return None if chosen == "0" else Path(os.path.expanduser(chosen))
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "mpishard" if base.is_absolute() else None


def read(key: str) -> bytes | None:
    """What was written under this key, if it is there and whole."""
    with suppress(OSError):
        if path := _path(key):
            entry = path.read_bytes()
            seal, content = entry[:32], entry[32:]
            return content if seal == _seal(key, content) else None
    return None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    if path is None:
        return
    draft = path.with_suffix(f".{os.urandom(8).hex()}.part")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # Its entries are run as code.
        draft.write_bytes(_seal(key, content) + content)
        draft.replace(path)
        _prune(path.parent)
    except OSError:
        with suppress(OSError):
            draft.unlink()


def _prune(place: Path) -> None:
    """Removes the older half of a full cache, and with it the drafts of killed processes."""
    entries = [path for path in place.glob(_OURS) if path.suffix in (".kernel", ".part")]
    if len(entries) > MOST_ENTRIES:
        entries.sort(key=os.path.getmtime)
        for path in entries[: -MOST_ENTRIES // 2]:
            path.unlink(missing_ok=True)


def _path(key: str) -> Path | None:
    place = folder()
    return place and place / f"{sha256(key.encode()).hexdigest()}.kernel"


def _seal(key: str, content: bytes) -> bytes:
    return sha256(key.encode() + content).digest()
