"""Hands results to an unchanged script as arrays of its own kind."""

from collections.abc import Callable
from typing import Any

from mpishard.arrays.core.array import ShardedArray


class Script:
    """It sets `array`, which makes one of its own arrays of a sharded one."""

    array: Callable[[Any], Any] | None = None


def returned(result: Any, given: Any = None) -> Any:
    """A script gets one of its own arrays back, unless it has given a bare sharded one."""
    convert = getattr(given, "_of_own_kind", None if type(given) is ShardedArray else Script.array)
    return convert(result) if convert else result
