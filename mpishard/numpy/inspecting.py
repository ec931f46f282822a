"""What NumPy shows of a large array without reading it all: its flags, and its corners in print."""

from __future__ import annotations

import mmap
import sys
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mpishard.arrays.indexing.subscripts import basic_index
from mpishard.numpy.views import View

_UNRESERVED = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def stand_in(x: View, strides: Any = None) -> Any:
    """Like it in all but its elements, which must not be read."""
    array = x.form.resolved()
    writeable = (
        array.flags.writeable if isinstance(array, np.ndarray) else array._aliased().writeable
    )
    return as_strided(np.empty(1, x.dtype), x.shape, strides or (0,) * x.ndim, writeable=writeable)


def as_printed(x: View) -> Any:
    """NumPy shows only the corners of a large array. Pages that are never touched cost nothing."""
    options = np.get_printoptions()
    if x.size <= options["threshold"] or not x.nbytes:
        return x.fetch()
    edge, flags = (
        max(options["edgeitems"], 1),
        mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _UNRESERVED,
    )
    plain: Any = np.ndarray(x.shape, x.dtype, mmap.mmap(-1, x.nbytes, flags))
    ends = [(slice(edge), slice(-edge, None)) if n > 2 * edge else (slice(None),) for n in x.shape]
    for corner in product(*ends):
        plain[corner] = x.select(basic_index(corner, x.shape)).fetch()
    return plain


class Flags:
    """`x.flags`, through which the array can be locked too."""

    def __init__(self, array: View) -> None:
        vars(self)["_array"] = array

    def __getattr__(self, name: str) -> Any:
        return self._array.base is None if name == "owndata" else getattr(self._real(), name)

    def __getitem__(self, key: str) -> Any:
        return self.owndata if key in ("O", "OWNDATA") else self._real()[key]

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(np.empty(0).flags, name, value)  # NumPy says which may be set.
        if name == "writeable":
            self._array.setflags(write=value)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, "writeable" if key == "W" else key.lower(), value)

    def __repr__(self) -> str:
        return repr(self._real()).replace("OWNDATA : False", f"OWNDATA : {self.owndata}")

    def _real(self) -> Any:
        array = self._array
        return stand_in(array, array.strides).flags
