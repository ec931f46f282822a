"""The ways in which the terms of a partial array combine."""

from typing import Any, NamedTuple

import numpy as np

from mpishard.errors import ShardingError, listing


class Reduction(NamedTuple):
    ufunc: str
    """The name of the NumPy or CuPy function that combines two terms."""
    kinds: str
    """The `dtype.kind`s that it is defined for."""
    needs: str


REDUCTIONS = {
    "sum": Reduction("add", "biufcm", "numbers"),
    "product": Reduction("multiply", "biufc", "numbers"),
    "max": Reduction("maximum", "biufcmM", "numbers or times"),
    "min": Reduction("minimum", "biufcmM", "numbers or times"),
    "average": Reduction("add", "fc", "floats"),
    "bitwise_and": Reduction("bitwise_and", "biu", "integers or booleans"),
    "bitwise_or": Reduction("bitwise_or", "biu", "integers or booleans"),
    "bitwise_xor": Reduction("bitwise_xor", "biu", "integers or booleans"),
}


def checked_reduction(name: Any) -> str:
    if not isinstance(name, str) or name not in REDUCTIONS:
        raise ShardingError(
            f"unknown reduction {name!r}.\nUse one of {listing(map(repr, REDUCTIONS))}."
        )
    return name


def check_reducible(name: str, dtype: np.dtype[Any]) -> None:
    reduction = REDUCTIONS[checked_reduction(name)]
    if dtype.kind not in reduction.kinds:
        raise ShardingError(
            f"the reduction {name!r} needs {reduction.needs}, but the dtype is {dtype}.\n"
            "Convert the blocks first, or choose another reduction."
        )


def identity(name: str, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """The term that changes nothing. An average has none: all its terms take the value."""
    value: Any
    if name == "sum" and dtype.kind in "fc":
        value = complex(-0.0, -0.0) if dtype.kind == "c" else -0.0  # Adding 0.0 would lose -0.0.
    elif name not in ("max", "min"):
        value = getattr(np, REDUCTIONS[name].ufunc).identity
    elif dtype.kind in "fc":
        value = -np.inf if name == "max" else np.inf
        value = complex(value, value) if dtype.kind == "c" else value
    elif dtype.kind == "b":
        value = name == "min"
    else:
        times = dtype.kind in "mM"  # Their lowest integer is NaT, which would win.
        limits = np.iinfo(np.int64 if times else dtype)
        value = limits.min + times if name == "max" else limits.max
    return np.array(value).astype(dtype)
