"""`np.load`, by which the ranks read a large array themselves."""

from __future__ import annotations

import os
import zipfile
from contextlib import suppress
from functools import wraps
from math import prod
from typing import Any, cast

import numpy as np

import mpishard.api as ms
from mpishard.numpy.calls import (
    fresh,
)
from mpishard.numpy.sizes import home, limit
from mpishard.numpy.starting import make_ready
from mpishard.storage.formats.reading import contents


@wraps(np.load)
def load(file: Any, mmap_mode: Any = None, *arguments: Any, **keywords: Any) -> Any:
    is_path = isinstance(file, str | bytes | os.PathLike) and mmap_mode is None
    if (
        is_path
        and os.path.isfile(file)
        and os.path.getsize(file) >= limit.elements
        and not zipfile.is_zipfile(file)
    ):
        with suppress(ValueError):  # Such as objects, or a pickle.
            with open(file, "rb") as opened:
                is_npy = opened.read(6) == np.lib.format.MAGIC_PREFIX
            if is_npy and (found := _loaded(file, "")) is not None:
                return found
    found = np.load(file, mmap_mode, *arguments, **keywords)
    if is_path and type(found) is np.lib.npyio.NpzFile:
        vars(found)["path"], found.__class__ = os.path.abspath(file), _Archive
    return fresh(found)


class _Archive(np.lib.npyio.NpzFile):
    path: Any

    def __getitem__(self, key: str) -> Any:
        with suppress(KeyError, ValueError, OSError):
            if (
                self.zip
                and self.zip.getinfo(f"{key}.npy").file_size >= limit.elements
                # The ranks open it by name, which may be another file's by now.
                and os.path.samestat(os.fstat(cast(Any, self.fid).fileno()), os.stat(self.path))
                and (found := _loaded(self.path, key)) is not None
            ):
                return found
        return fresh(super().__getitem__(key))


def _loaded(path: Any, name: str) -> Any:
    entry = contents(os.fsdecode(path))[name]
    if prod(entry.shape) < limit.elements:
        return None
    make_ready()
    return fresh(ms.load(path, home(entry.shape), name=name or None, decode=False))
