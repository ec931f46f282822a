"""Gives a large array to code that knows only NumPy's: its very memory, or a read-only copy."""

from __future__ import annotations

from math import prod
from opcode import opname
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.elementwise import assign
from mpishard.numpy.calls import Function, pinned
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
        may_write, storage = _is_compiled_codes(caller), x.form.storage
        # For a small part, a loop over rows would move the whole array each time.
        is_most = 2 * x.size >= prod(storage.first.array.shape) or storage.first is not storage
        pin = storage.pin() if _keeps_the_memory(caller) or (may_write and is_most) else None  # noqa: F841
        if isinstance(x.form.resolved(), np.ndarray):
            return x.resolved()
        if may_write and x.form.resolved()._aliased().writeable:
            return _carried_back(x)
    plain = x.fetch()
    if x.size >= limit.elements and isinstance(array := x.resolved(), ShardedArray):
        plain = in_own_order(plain, array)
    found = np.asarray(plain, dtype)
    found.flags.writeable = bool(copy) or found is not plain
    return found


def shares_memory(function: Function, arguments: Any, keywords: Any) -> Any:
    """`np.shares_memory` or `np.may_share_memory`, of which an argument is a large array."""
    views = [x for x in arguments[:2] if isinstance(x, View)]
    if len(views) == 2:
        is_one = views[0].form.storage.first is views[1].form.storage.first
        return is_one and pinned(function, arguments, keywords)
    (view,) = views
    other = arguments[1] if arguments[0] is view else arguments[0]
    if isinstance(memory := view.resolved(), np.ndarray):  # It is pinned.
        return function(memory, other, *arguments[2:], **keywords)
    # A lent copy stands for the array. scikit-learn asks this to learn whether it may write one.
    is_lent = (
        isinstance(other, np.ndarray) and other.size == view.size and not other.flags.writeable
    )
    return is_lent and function is np.may_share_memory


def is_scipys(frame: FrameType) -> bool:
    """SciPy hands its arrays to compiled code, which takes only NumPy's own."""
    return _module(frame).startswith("scipy.")


def instruction(frame: FrameType) -> str:
    return opname[frame.f_code.co_code[frame.f_lasti]]


def _carried_back(x: View) -> Any:
    """A copy whose writes reach the array before its next use. From then on it is read-only."""
    plain = x.fetch()
    before = plain.tobytes()

    def carry_back() -> None:
        if plain.tobytes() != before:
            assign(x.resolved(), plain)
        plain.flags.writeable = False

    x.form.storage.before_next_use(carry_back)
    return plain


def _keeps_the_memory(caller: FrameType) -> bool:
    if caller.f_code is as_strided.__code__:  # It is told the array's strides, which no copy has.
        return True
    is_users = not is_installed(_outside_numpy(caller).f_code.co_filename)
    return is_users and _module(caller).startswith(_KEEPS_THE_MEMORY)


def _is_compiled_codes(caller: FrameType) -> bool:
    """That refuses a read-only array, or writes it all the same."""
    is_called = "CALL" in instruction(caller) and not is_installed(caller.f_code.co_filename)
    return is_called or is_scipys(_outside_numpy(caller))


def _outside_numpy(frame: FrameType) -> FrameType:
    while frame.f_back and _module(frame).startswith("numpy."):
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
