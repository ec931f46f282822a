"""Starts resident ranks, and stops them. They never outlive the process that started them."""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from mpishard.errors import LaunchError
from mpishard.launch.supervisor import supervised
from mpishard.service.address import Address, read_address


class Job:
    def __init__(
        self,
        ranks: int,
        connection_file: Path,
        interface: tuple[str, int] | None = None,
        output: IO[bytes] | None = None,
        owns_folder: bool = False,
    ) -> None:
        """With `owns_folder`, the ranks remove the file's folder, should we be killed first."""
        self._file = connection_file.absolute()
        self._address: Address | None = None
        _make_way(self._file)
        settings = json.dumps([str(self._file), interface, owns_folder])
        program = str(Path(__file__).with_name("resident.py"))
        self.process = supervised(ranks, [program, settings], stdout=output, stderr=output)

    def address(self) -> Address | None:
        """Waits until the ranks are ready. None if they have ended instead."""
        while not self._address and self.process.poll() is None:
            time.sleep(0.02)
            with suppress(FileNotFoundError):
                self._address = read_address(self._file)
        return self._address

    def let_go(self) -> None:
        """The ranks end once this process and all of its forks have let go."""
        assert self.process.stdin
        self.process.stdin.close()

    def stop(self) -> None:
        self.let_go()
        self.process.wait()
        if self._address:
            _clear_up(self._file, self._address)


def _make_way(path: Path) -> None:
    """Only an empty file, or that of a service which has gone, is replaced."""
    if not path.parent.is_dir():
        raise LaunchError(
            f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}.\nCreate it first."
        )
    if not path.exists():
        return
    if not path.is_file():
        raise LaunchError(f"{str(path)!r} is a folder or a device.\nName a file.")
    if not path.stat().st_size:
        path.unlink()
        return
    try:
        address = read_address(path)
    except LaunchError:
        raise LaunchError(
            f"{str(path)!r} exists, and is not a connection file.\nChoose another name."
        ) from None
    if address.node == socket.gethostname():
        try:
            address.dial().close()
        except OSError:
            _clear_up(path, address)
            return
    raise LaunchError(
        f"{str(path)!r} belongs to the service at {address}.\n"
        "Stop that one, or choose another name; or if it has ended, delete the file."
    )


def _clear_up(path: Path, address: Address) -> None:
    """Removes what ranks that were killed have left behind."""
    with suppress(OSError, LaunchError):
        if read_address(path) == address:
            path.unlink()
        if isinstance(address.where, str) and (leftover := Path(address.where)).is_socket():
            leftover.unlink()
            leftover.parent.rmdir()
