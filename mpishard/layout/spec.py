"""An array without its data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mpishard.errors import ShardingError
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding


class ArraySpec(NamedTuple):
    """All that a plan, or a primitive's rule, may know of an array."""

    shape: Shape
    """Of the whole array."""
    dtype: np.dtype[Any]
    """The type of its elements."""
    sharding: Sharding
    """How it is split."""

    @property
    def layout(self) -> Layout:
        """For the other floors; it is not public."""
        return self.sharding._layout(self.shape)

    @property
    def _block_bytes(self) -> int:
        """Of the largest block."""
        return self.layout.largest_block * self.dtype.itemsize


def checked_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    """The dtype, if its values can travel as bytes."""
    found = np.dtype(dtype)
    if found.isbuiltin == 1 and found.kind in "biufc":
        return found
    if found.hasobject:
        raise ShardingError(
            f"arrays of dtype {found} cannot be sharded: their elements are pointers to objects in "
            "one process.\nConvert to a dtype of fixed size, as in a.astype(float) or "
            "a.astype('U20')."
        )
    # An unpickled dtype is a copy of NumPy's own, and `ufunc.at` is ten times slower with that.
    ordinary = found.kind in "biufc" and found.isnative and not (found.metadata or found.names)
    return np.dtype(found.char) if ordinary else found
