"""What NumPy's own code can answer: from the shape and the dtype, or by other calls that come here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.dispatch import implements


def _stand_in(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_stand_in, value))
    if not isinstance(value, ShardedArray):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _register(name: str, converted: Callable[[Any], Any]) -> None:
    """NumPy's own function answers, once its arguments are `converted`."""

    @implements(function := getattr(np, name))
    def ask(*arguments: Any, **keywords: Any) -> Any:
        named = {key: converted(value) for key, value in keywords.items()}
        return function(*map(converted, arguments), **named)


def _whole(value: Any) -> Any:
    return np.array(value) if isinstance(value, ShardedArray) else value


_OF_DTYPES = ("can_cast", "common_type", "iscomplexobj", "isrealobj", "result_type")
for _name in ("ndim", "shape", "size", *_OF_DTYPES):
    _register(_name, _stand_in)

# These need an array that every rank has whole, and raise as `numpy.asarray` does for another.
_OF_COEFFICIENTS = ("polyadd", "polyder", "polydiv", "polyint", "polymul", "polysub")
for _name in ("array2string", "array_repr", "array_str", *_OF_COEFFICIENTS):
    _register(_name, _whole)

# These only check their arguments and pass them on, without converting an array.
_FORWARDING = {
    np: ("diag_indices_from", "dsplit", "hsplit", "moveaxis", "rollaxis", "unstack", "vsplit"),
    np.linalg: ("diagonal", "matmul", "svdvals", "trace", "vecdot"),
}
_FORWARDING[np] += ("unique_all", "unique_counts", "unique_inverse", "unique_values")
for _module, _names in _FORWARDING.items():
    for _name in _names:
        if _function := getattr(_module, _name, None):
            implements(_function)(_function.__wrapped__)
