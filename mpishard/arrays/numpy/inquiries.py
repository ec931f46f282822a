"""What NumPy's own code can answer: from the shape and the dtype, or by other calls that come here."""

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.rearranging import as_sizes


def _stand_in(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_stand_in, value))
    if not isinstance(value, ShardedArray):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _ask(function: Any, converted: Callable[[Any], Any], *arguments: Any, **keywords: Any) -> Any:
    named = {key: converted(value) for key, value in keywords.items()}
    return function(*map(converted, arguments), **named)


def _whole(value: Any) -> Any:
    return np.array(value) if isinstance(value, ShardedArray) else value


_OF_DTYPES = ("can_cast", "common_type", "iscomplexobj", "isrealobj", "result_type")
for _name in ("ndim", "shape", "size", *_OF_DTYPES):
    implements(getattr(np, _name))(partial(_ask, getattr(np, _name), _stand_in))

# These need an array that every rank has whole, and raise as `numpy.asarray` does for another.
_OF_COEFFICIENTS = ("polyadd", "polyder", "polydiv", "polyint", "polymul", "polysub")
for _name in ("array2string", "array_repr", "array_str", *_OF_COEFFICIENTS):
    implements(getattr(np, _name))(partial(_ask, getattr(np, _name), _whole))

# These only check their arguments and pass them on, without converting an array.
_OF_AXES = (
    "dsplit",
    "dstack",
    "flip",
    "hsplit",
    "hstack",
    "moveaxis",
    "rollaxis",
    "unstack",
    "vsplit",
)
_OF_VALUES = ("cumulative_prod", "cumulative_sum", "diag_indices_from", "ptp")
_OF_SETS = ("unique_all", "unique_counts", "unique_inverse", "unique_values")
_OF_MATRICES = ("diagonal", "matmul", "svdvals", "trace", "vecdot")
for _module, _names in ((np, _OF_AXES + _OF_VALUES + _OF_SETS), (np.linalg, _OF_MATRICES)):
    for _name in _names:
        if _function := getattr(_module, _name, None):  # NumPy 2.0 lacks a few.
            implements(_function)(unwrap(_function))


def _split(function: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return unwrap(function)(ary, as_sizes(indices_or_sections), axis)


implements(np.split)(partial(_split, np.split))
implements(np.array_split)(partial(_split, np.array_split))
