"""Tells whether the user's program can still reach a block's memory through a plain array."""

from collections.abc import Callable
from functools import cache
from sys import getrefcount
from typing import Any, TypeAlias
from weakref import ref

import numpy as np

from mpishard.executor.deferral import deferred
from mpishard.executor.memory.buffers import Array

Loan: TypeAlias = Callable[[], Any]
"""Gives None once it has ended."""


class _Link(np.ndarray[Any, Any]):
    """NumPy leaves out a base in a chain of views, unless that one's own base has another type."""

    hook: Any
    """The deferral under which it was made."""


def lend(array: Array) -> tuple[Array, Loan]:
    """A view for the user. On a GPU nothing tells when it is gone."""
    if type(array) is not np.ndarray:
        return array.view(), for_ever
    link = array.view().view(_Link)  # The array may itself be a view of a link.
    link.hook = deferred.get()
    return link.view().view(np.ndarray), ref(link)


def borrow(array: Array) -> tuple[Array, Loan]:
    """A view of the user's array, which counts as one reference to it with all its own views."""
    if type(array) is not np.ndarray or not array.flags.writeable:
        return array, for_ever
    view, loan = lend(array)
    link = loan()
    return view, lambda: link if _has_other_holders(link) else None


def for_ever() -> bool:
    return True


def _has_other_holders(array: Any) -> bool:
    while (array := array.base) is not None:
        if not isinstance(array, np.ndarray) or getrefcount(array) > _count_when_unshared():
            return True
    return False


@cache
def _count_when_unshared() -> int:
    """Python's versions count differently."""
    view = np.empty(1)[:]
    array = view.base
    return getrefcount(array)


def is_only_holder(view: Array) -> bool:
    """Whether nothing but this view refers to its bases."""
    return not _has_other_holders(view)
