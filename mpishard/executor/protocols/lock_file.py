"""One process's lock on a shared file system, whose file is there only while it is held."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from zlib import crc32

if TYPE_CHECKING:
    from filelock import SoftFileLease

LEASE_SECONDS = 60
"""How long a lease lasts without being touched. All jobs that share a file must agree on it."""
_FORGOTTEN_LEASE_SECONDS = 600  # By two hosts' clocks, which may differ.
_LONGEST_SAVE_SECONDS = 24 * 3600
_NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, 524)  # 524 is Cray's.
_MOUNTS = Path("/proc/self/mounts")
_LOCAL_FLOCK = {"localflock", "nolock", "local_lock=all", "local_lock=flock"}  # Lustre's and NFS's.
_HOST = f"{crc32(os.fsencode(os.uname().nodename)):08x}".encode()


class LockFile:
    """`flock` on `stem`.lock; or if hosts share none, `stem`.lease, which its holder keeps touching.

    filelock's own `FileLock` would leave its file behind, and falls back for only one errno.
    """

    def __init__(self, stem: str) -> None:
        self.stem, self.path = stem, f"{stem}.lock"
        self.inherited = False
        """Whether the file was there already, as after a kill."""
        self._descriptor: int | None = None
        self._lease: SoftFileLease | None = None
        self._watched = (0, 0), 0.0
        """Another's lease, by its inode and time of change, and since when we have seen it so."""

    def attempt(self, wary: bool = False) -> bool:
        """Takes the lock if it is free.

        A file system may keep `flock` within each host, and not say so. So one who is `wary` leaves
        another host's lock alone, until that is too old to be a running save's.
        """
        if self._lease is None and not _flock_is_local(self.stem):
            try:
                return self._flock(wary)
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
            with suppress(OSError):
                os.unlink(self.path)
        return self._take_lease()

    def release(self) -> bool:
        """False if another job has taken the lock over in the meantime."""
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with suppress(OSError):  # While it is still held, so that it is nobody else's.
                os.unlink(self.path)
            with suppress(OSError):
                os.close(descriptor)
        elif self._lease is not None and self._lease.is_locked:
            self._lease.release()
            return self._lease.compromise is None
        return True

    def _flock(self, wary: bool) -> bool:
        from filelock import lock_descriptor  # Only now, since most programs start without it.

        try:
            descriptor, self.inherited = self._open()
        except FileNotFoundError:
            if os.path.isdir(os.path.dirname(self.path)):
                return False  # Its holder has just removed it.
            raise
        try:
            if lock_descriptor(descriptor, blocking=False) and self._may_keep(descriptor, wary):
                self._descriptor = descriptor
                with suppress(OSError):  # A full disk must not stop the one who would clear it.
                    os.pwrite(descriptor, _HOST, 0)
        finally:
            if self._descriptor is None:
                os.close(descriptor)
        return self._descriptor is not None

    def _open(self) -> tuple[int, bool]:
        """The descriptor, and whether the file was there."""
        with suppress(FileExistsError):
            return os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), False
        with suppress(PermissionError):  # Another user's can be locked all the same.
            return os.open(self.path, os.O_RDWR | os.O_NOFOLLOW), True
        return os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW), True

    def _may_keep(self, descriptor: int, wary: bool) -> bool:
        try:
            status = os.fstat(descriptor)
            if not os.path.samestat(status, os.lstat(self.path)):
                return False
        except OSError as error:  # The last holder removed the file after we had opened it.
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return False
            raise
        if wary and self.inherited and os.pread(descriptor, len(_HOST), 0) != _HOST:
            return time.time() - status.st_mtime > _LONGEST_SAVE_SECONDS
        return True

    def _take_lease(self) -> bool:
        from filelock import SoftFileLease, Timeout

        if self._lease is None:
            self.path = f"{self.stem}.lease"
            self._lease = SoftFileLease(self.path, lease_duration=LEASE_SECONDS, thread_local=False)
        self.inherited = False
        with suppress(FileNotFoundError):
            status, self.inherited = os.lstat(self.path), True
            if self._has_run_out(status):
                os.unlink(self.path)
        try:
            self._lease.acquire(blocking=False)
        except Timeout:
            return False
        return True

    def _has_run_out(self, status: os.stat_result) -> bool:
        """filelock breaks no empty lease, nor any where two names cannot be swapped, as on NFS."""
        if (seen := (status.st_ino, status.st_mtime_ns)) != self._watched[0]:
            self._watched = seen, time.monotonic()
        return (
            time.monotonic() - self._watched[1] > 1.25 * LEASE_SECONDS  # After filelock's own try.
            or time.time() - status.st_mtime > _FORGOTTEN_LEASE_SECONDS
        )


def _flock_is_local(path: str) -> bool:
    """Whether the options of its file system say that other hosts do not see a `flock`."""
    lines = os.fsdecode(_MOUNTS.read_bytes()).splitlines() if _MOUNTS.exists() else []
    options = {fields[1].replace(r"\040", " "): fields[3] for fields in map(str.split, lines)}
    found = next((options[at] for at in map(str, Path(path).parents) if at in options), "")
    return not _LOCAL_FLOCK.isdisjoint(found.split(","))
