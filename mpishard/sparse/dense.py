"""The dense arrays that go into sparse functions, and come out of them."""

from collections.abc import Callable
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


class Script:
    """An unchanged script sets `array`, which makes one of its own arrays of a sharded one."""

    array: Callable[[Any], Any] | None = None


def returned(result: Any, given: Any = None) -> Any:
    """A script gets one of its own arrays back, unless it has given a bare sharded one."""
    convert = getattr(given, "_of_own_kind", None if type(given) is ShardedArray else Script.array)
    return convert(result) if convert else result
