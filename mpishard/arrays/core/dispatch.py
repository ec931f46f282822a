"""The table that says which of our functions answers which of NumPy's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Keys are NumPy's functions, and methods such as `numpy.ufunc.reduce` or `numpy.ndarray.astype`."""


def implements(*functions: Any) -> Callable[[F], F]:
    """Registers the decorated function, which has NumPy's signature less what it does not support.

    With a parameter `like`, it is given the array that was passed as `like=`.
    """

    def register(implementation: F) -> F:
        for function in functions:
            assert function not in FUNCTIONS or FUNCTIONS[function] is implementation, function
            FUNCTIONS[function] = implementation
        return implementation

    return register


def if_in_numpy(name: str) -> list[Any]:
    """For `implements`: the function of this name, unless the installed NumPy is too old for it."""
    return [getattr(np, name)] if hasattr(np, name) else []


def dispatch(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        raise unsupported(name_of(function))
    try:
        return implementation(*arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*arguments, **keywords)
        except TypeError as misfit:
            raise unsupported(f"{name_of(function)} with these arguments ({misfit})") from None
        raise


@cache
def takes_like(function: Any) -> bool:
    return function in FUNCTIONS and "like" in inspect.signature(FUNCTIONS[function]).parameters


def unsupported(what: str) -> TypeError:
    """`what` names the function, and the argument if only that is at fault."""
    return TypeError(
        f"{what} is not supported on sharded arrays.\nApply it to the blocks with ms.shard_map, or "
        "call gather() on all ranks if one rank can hold the whole array."
    )


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{getattr(function, '__qualname__', function.__name__)}"
