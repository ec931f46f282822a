"""All that mpishard uses of NumPy's private parts. A test fails when one of them changes."""

import ctypes
from collections.abc import Iterable
from contextvars import Context, ContextVar, copy_context
from typing import Any

import numpy as np
from numpy._core import umath as umath  # NumPy's own functions pass arrays on to these ufuncs.

_word_at, _HEADER = ctypes.c_size_t.from_address, object.__basicsize__


def _errstate_variable() -> ContextVar[Any]:
    np.seterr(all="ignore")
    (variable,) = copy_context()
    return variable


ERRSTATE = Context().run(_errstate_variable)
"""Where NumPy keeps `errstate`. To see that it is unset is 30 times faster than `numpy.geterr`."""


def addresses_of(arrays: Iterable[Any]) -> list[int]:
    """In NumPy's ABI the address follows the object's header. Asking takes five times as long."""
    return [_word_at(id(each) + _HEADER).value for each in arrays]
