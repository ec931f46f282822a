"""Tells a file's format, and loads that format's module on first use."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from mpishard.executor.protocols.atomic import recover
from mpishard.storage.formats.interface import Format

_SUFFIXES = {
    "npy": (".npy",),
    "zarr": (".zarr",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5"),
    "netcdf": (".nc", ".nc4", ".nc3", ".cdf", ".netcdf"),
}
"""By module, which is also the name of the extra that it needs."""
_SIGNATURES = {
    b"\x93NUM": "npy",
    b"\x89HDF": "hdf5",
    **dict.fromkeys((b"CDF\1", b"CDF\2", b"CDF\5"), "netcdf"),
}
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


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
        found = _SIGNATURES.get(file.read(4))
    # netCDF 4 is HDF5 with conventions, and models such as WRF give their files no suffix.
    if found == "hdf5" != named and (
        named == "netcdf" or cast(Any, module_of(found)).is_netcdf(path)
    ):
        return "netcdf"
    return found or named or "npy"


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _ZARR_METADATA)


def module_of(kind: str) -> Format:
    try:
        module = kind if kind == "npy" else f"{kind}.format"
        return cast(Format, import_module(f"{__package__}.{module}"))
    except ImportError as error:
        raise ImportError(
            f"{_SUFFIXES[kind][0]} files need a library that cannot be imported ({error}).\n"
            f"Install the {kind} extra: {sys.executable} -m pip install 'mpishard[{kind}]'"
        ) from error


def _by_suffix(path: str) -> str | None:
    suffix = Path(path).suffix.lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)
