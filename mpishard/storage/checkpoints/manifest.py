"""A save's manifest, and the checksums that cover it and the arrays' files.

Files are summed in pieces that the ranks share out, so the sums depend on no layout.
"""

import json
import os
import zlib
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mpishard.codec import Format
from mpishard.executor.communicator import Communicator
from mpishard.storage.checkpoints.folder import array_path

FORMAT = Format("mpishard checkpoint", 1)
MAX_MANIFEST_BYTES = 256 << 20
PIECE_BYTES = 16 << 20
_READ_BYTES = 1 << 20


def seal(save: Path, step: int, state: Any, arrays: int, communicator: Communicator) -> None:
    """Writes the manifest, once the arrays' files are whole."""
    sizes = communicator.on_first_rank(
        lambda: [os.path.getsize(array_path(save, number)) for number in range(arrays)]
    )
    sums = _checksums(save, sizes, communicator)
    files = [{"bytes": size, "crc32": each} for size, each in zip(sizes, sums)]
    fields = FORMAT.header | {"step": step, "files": files, "state": state}
    communicator.on_first_rank(lambda: _write(save, fields))


def verified(save: Path, step: int, communicator: Communicator) -> dict[str, Any]:
    """The manifest, if all of the save is as it was written. Else OSError or ValueError."""
    fields = communicator.on_first_rank(lambda: _read(save, step))
    sums = _checksums(save, [file["bytes"] for file in fields["files"]], communicator)
    for number, (file, found) in enumerate(zip(fields["files"], sums)):
        if found != file["crc32"]:
            raise ValueError(f"{array_path(save, number)!r} does not match its checksum")
    return fields


def _write(save: Path, fields: dict[str, Any]) -> None:
    text = json.dumps(fields, allow_nan=False).encode() + b"\n"
    if len(text) > MAX_MANIFEST_BYTES:
        raise ValueError(
            f"cannot save a state whose numbers, strings and small arrays take {len(text)} bytes: "
            f"the limit is {MAX_MANIFEST_BYTES}.\nTurn long lists into arrays."
        )
    for name, data in ("manifest.json", text), ("manifest.sha256", _digest_line(text)):
        with open(save / name, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def _read(save: Path, step: int) -> dict[str, Any]:
    path = save / "manifest.json"
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"{str(path)!r} is larger than the limit of {MAX_MANIFEST_BYTES} bytes")
    text = path.read_bytes()
    line = _digest_line(text)
    with open(save / "manifest.sha256", "rb") as file:
        if file.read(len(line) + 1) != line:
            raise ValueError(f"{str(path)!r} does not match its checksum in manifest.sha256")
    match fields := FORMAT.checked(json.loads(text)):
        case {"step": saved, "files": list(files), "state": _} if saved == step:
            for number, entry in enumerate(files):
                _check_size(array_path(save, number), entry["bytes"])
            return fields
    raise ValueError(f"{str(path)!r} is not the manifest of step {step}")


def _check_size(path: str, wanted: int) -> None:
    if (found := os.path.getsize(path)) != wanted:
        raise ValueError(f"{path!r} has {found} bytes, but {wanted} were saved")


def _digest_line(text: bytes) -> bytes:
    """As `sha256sum` prints it."""
    return f"{sha256(text).hexdigest()}  manifest.json\n".encode()


def _checksums(save: Path, sizes: list[int], communicator: Communicator) -> list[list[int]]:
    """For each file, the CRC-32 of each of its pieces."""
    starts = [range(0, size, PIECE_BYTES) for size in sizes]
    pieces = [(number, start) for number, each in enumerate(starts) for start in each]
    first, last = (len(pieces) * (communicator.rank + end) // communicator.size for end in (0, 1))
    shares = communicator.agree(
        lambda: [_crc32(array_path(save, number), start) for number, start in pieces[first:last]]
    )
    sums = chain.from_iterable(shares)
    return [list(islice(sums, len(each))) for each in starts]


def _crc32(path: str, start: int) -> int:
    crc = 0
    with open(path, "rb") as file:
        file.seek(start)
        for _ in range(PIECE_BYTES // _READ_BYTES):
            crc = zlib.crc32(file.read(_READ_BYTES), crc)
    return crc
