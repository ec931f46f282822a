"""`np.ndarray` as a script sees it."""

from __future__ import annotations

from types import MethodDescriptorType
from typing import Any

import numpy as np

import mpishard.api as ms
from mpishard.arrays.creation import converting
from mpishard.numpy.calls import (
    pinned,
)
from mpishard.numpy.growing import Growing
from mpishard.numpy.large import Array
from mpishard.numpy.makers import NAMES


class _ArrayType(type(converting.ndarray)):  # type: ignore[misc]
    def __eq__(cls, other: object) -> bool:
        return cls is other or (
            cls is ndarray and any(other is each for each in (np.ndarray, Array, Growing))
        )

    def __getattribute__(cls, name: str) -> Any:
        """`np.ndarray.flatten(x)` takes a large array too."""
        found = super().__getattribute__(name)
        if type(found) is not MethodDescriptorType or name[0] == "_" or cls is not ndarray:
            return found
        return lambda x, /, *arguments, **keywords: (
            getattr(Array, name) if type(x) is Array else found
        )(x, *arguments, **keywords)

    def __hash__(cls) -> int:
        return hash(np.ndarray) if cls is ndarray else id(cls)

    def __repr__(cls) -> str:
        return repr(np.ndarray) if cls is ndarray else str(super().__repr__())


class ndarray(np.ndarray[Any, Any], metaclass=_ArrayType):
    """NumPy's arrays and the large ones are its instances alike."""

    def __new__(cls, shape: Any, dtype: Any = float, *arguments: Any, **keywords: Any) -> Any:
        if cls is not ndarray:
            return np.ndarray.__new__(cls, shape, dtype, *arguments, **keywords)
        if arguments or keywords.keys() - {"order"}:
            return pinned(np.ndarray, (shape, dtype, *arguments), keywords)
        return NAMES["empty"](shape, dtype, **keywords)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return issubclass(other, np.ndarray | ms.ShardedArray) if cls is ndarray else NotImplemented
