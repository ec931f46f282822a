"""Tells a file's format, and loads that format's module on first use."""

from __future__ import annotations

import os
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from mpishard.executor.protocols.atomic import recover
from mpishard.storage.formats.interface import Format
from mpishard.storage.formats.patching import finish_patching

_SUFFIXES = {
    "npy": (".npy",),
    "zarr": (".zarr",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5"),
    "netcdf": (".nc", ".nc4", ".nc3", ".cdf", ".netcdf"),
}
"""By module, which is also the name of the extra that it needs."""
_SIGNATURES = {
    b"\x93NUM": "npy",
    **dict.fromkeys((b"CDF\1", b"CDF\2", b"CDF\5"), "netcdf"),
    **dict.fromkeys((b"PK\3\4", b"PK\5\6"), "npz"),
}
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


def format_to_write(path: str) -> str:
    if kind := _by_suffix(path):
        return kind
    raise ValueError(
        f"cannot tell from its name which format {path!r} should have.\n"
        "End the name in .npy, .zarr, .h5 or .nc."
    )


def format_to_read(path: str) -> str:
    """What the file holds counts for more than its name."""
    if not os.path.isfile(path):
        recover(path)
    if not os.path.exists(path):
        raise FileNotFoundError(
            f"cannot load {path!r}: there is no such file (from {os.getcwd()}).\n"
            "Check the name, and that every node sees the file system."
        )
    named = _by_suffix(path)
    if os.path.isdir(path) and (named == "zarr" or is_zarr(Path(path))):
        return "zarr"
    with open(path, "rb") as file:
        start = file.read(20)
    found = _SIGNATURES.get(start[:4])
    if found == "npz":
        with zipfile.ZipFile(path) as archive:
            names = (name.rpartition("/")[2] for name in archive.namelist())
            return "zarr" if set(ZARR_METADATA) & set(names) else "npz"
    if found is None and superblock_of(path) is not None:
        finish_patching(path)
        # netCDF 4 is HDF5 with conventions, and models such as WRF give their files no suffix.
        if named in ("hdf5", "netcdf"):
            return named
        return "netcdf" if cast(Any, module_of("hdf5")).is_netcdf(path) else "hdf5"
    if start.startswith(b"MATLAB 5"):
        raise ValueError(
            f"cannot load {path!r}: it is a MATLAB file of a version before 7.3.\n"
            "Read it with scipy.io.loadmat, or save it from MATLAB with -v7.3."
        )
    return found or named or "npy"


def superblock_of(path: str) -> int | None:
    """Where an HDF5 file starts. A block of the user's may come first, as in MATLAB's files."""
    with open(path, "rb", buffering=0) as file:
        at = 0
        while start := os.pread(file.fileno(), 8, at):
            if start == b"\x89HDF\r\n\x1a\n":
                return at
            at = max(512, 2 * at)
    return None


def is_zarr(folder: Path | zipfile.Path) -> bool:
    return any((folder / name).is_file() for name in ZARR_METADATA)


def module_of(kind: str) -> Format:
    try:
        module = kind if kind in ("npy", "npz") else f"{kind}.format"
        return cast(Format, import_module(f"{__package__}.{module}"))
    except ImportError as error:
        raise missing_extra(f"{_SUFFIXES[kind][0]} files", kind, error) from error


def missing_extra(what: str, extra: str, error: ImportError) -> ImportError:
    return ImportError(
        f"{what} need a library that cannot be imported ({error}).\n"
        f"Install the {extra} extra: {sys.executable} -m pip install 'mpishard[{extra}]'"
    )


def _by_suffix(path: str) -> str | None:
    suffix = Path(path).suffix.lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)
