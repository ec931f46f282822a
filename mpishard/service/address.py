"""The connection file: where a service listens, and its key."""

import json
import os
import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

from mpishard.codec import MALFORMED, Format, cause
from mpishard.errors import LaunchError
from mpishard.service.wire import HANDSHAKE_SECONDS

FORMAT = Format("mpishard.connection", 1)
MAX_FILE_BYTES = 64 << 10


class Address(NamedTuple):
    where: str | tuple[str, int]
    """A Unix socket's path, or a host and a port."""
    key: str
    node: str
    """The name of the machine that rank 0 runs on."""

    def __str__(self) -> str:
        where = self.where if isinstance(self.where, str) else "{}:{}".format(*self.where)
        return f"{where} on {self.node}"

    def dial(self) -> socket.socket:
        if not isinstance(self.where, str):
            return socket.create_connection(self.where, HANDSHAKE_SECONDS)
        with socket.socket(socket.AF_UNIX) as unix:
            unix.settimeout(HANDSHAKE_SECONDS)
            unix.connect(self.where)
            return unix.dup()

    def write(self, path: Path) -> None:
        """The file appears whole, and at no time can anyone but its owner read it."""
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as draft:
            fields = {"address": self.where, "key": self.key, "node": self.node}
            json.dump(FORMAT.header | fields, draft, indent=2)
        os.replace(draft.name, path)


def read_address(path: Path) -> Address:
    if not path.exists():
        raise FileNotFoundError(
            f"there is no connection file {str(path)!r} (from {os.getcwd()}).\n`mpishard serve "
            "--connection-file PATH` writes it once the ranks are ready, and removes it when it ends."
        )
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES)
    try:
        return _address(json.loads(data))
    except MALFORMED as error:
        raise LaunchError(
            f"{str(path)!r} is not a connection file: {cause(error)}.\n"
            "Give the path that `mpishard serve` was given, or a whole copy of that file."
        ) from None


def _address(fields: object) -> Address:
    match FORMAT.checked(fields):
        case {"address": str(path), "key": str(key), "node": str(node)}:
            return Address(path, key, node)
        case {"address": [str(host), int(port)], "key": str(key), "node": str(node)} if (
            0 < port < 1 << 16
        ):
            return Address((host, port), key, node)
    raise ValueError("it lacks a proper address, key or node")
