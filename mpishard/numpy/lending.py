"""Gives a large array to code that knows only NumPy's: its very memory, or a read-only copy."""

from __future__ import annotations

from math import prod
from opcode import opname
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mpishard.arrays.core.array import ShardedArray
from mpishard.numpy.origins import is_installed
from mpishard.numpy.sizes import limit
from mpishard.numpy.storage import in_own_order
from mpishard.numpy.views import View

_KEEPS_THE_MEMORY = (
    "numpy.ma.",
    "numpy.matrixlib.",
    "numpy.lib._stride_tricks",
    "numpy._core.records",
    "numpy._core._asarray",
    "numpy.ctypeslib",
)


def lent(x: View, caller: FrameType, dtype: Any = None, copy: bool | None = None) -> Any:
    """A copy that was not asked for is read-only, since a write to it would be lost."""
    if not copy and (dtype is None or dtype == x.dtype):
        pin = x.form.storage.pin() if _needs_the_memory(x, caller) else None  # noqa: F841
        if isinstance(x.form.resolved(), np.ndarray):
            return x.resolved()
    plain = x.fetch()
    if x.size >= limit.elements and isinstance(array := x.resolved(), ShardedArray):
        plain = in_own_order(plain, array)
    found = np.asarray(plain, dtype)
    found.flags.writeable = bool(copy) or found is not plain
    return found


def is_scipys(frame: FrameType) -> bool:
    """SciPy hands its arrays to compiled code, which takes only NumPy's own."""
    return _module(frame).startswith("scipy.")


def instruction(frame: FrameType) -> str:
    return opname[frame.f_code.co_code[frame.f_lasti]]


def _needs_the_memory(x: View, caller: FrameType) -> bool:
    """Compiled code refuses a read-only array, or writes it all the same."""
    if caller.f_code is as_strided.__code__:  # It is told the array's strides, which no copy has.
        return True
    outer = caller
    while outer.f_back and _module(outer).startswith("numpy."):
        outer = outer.f_back
    is_users = not is_installed(outer.f_code.co_filename)
    if is_users and _module(caller).startswith(_KEEPS_THE_MEMORY):
        return True
    if 2 * x.size < prod(x.form.storage.first.array.shape):
        return False  # A loop over its rows would move the whole array for each.
    return is_scipys(outer) or (is_users and outer is caller and "CALL" in instruction(caller))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
