"""The dense arrays that go into sparse functions."""

from typing import Any

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, complete


def dense(x: Any, what: str) -> Any:
    """A complete sharded array, or a plain one, of numbers."""
    found = arraylike(x)
    if found.dtype.kind not in "biufc":
        raise TypeError(
            f"{what} must be a dense array of numbers, but is {type(x).__name__} of {found.dtype}.\n"
            "Pass a sharded array or one of NumPy's."
        )
    if not isinstance(found, ShardedArray):
        return found
    # An unchanged script's array would turn every small intermediate into a plain one.
    return complete(found if type(found) is ShardedArray else found._as_sharded())
