"""The functions in which the standard asks for something other than NumPy's."""

from typing import Any, NamedTuple

import numpy as np

from mpishard.array_api.wrapper import Array, adapted

__all__ = ["argsort", "can_cast", "clip", "count_nonzero", "finfo", "iinfo", "result_type", "sort"]


@adapted
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """A sorted copy."""
    if not descending:
        return np.sort(x, axis, stable=stable)
    return np.flip(np.sort(np.flip(x, axis), axis, stable=stable), axis)


@adapted
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """The indices that sort it. Equal elements keep their order, also when descending."""
    if not descending:
        return np.argsort(x, axis, stable=stable)
    from_the_end = np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)
    return x.shape[axis] - 1 - from_the_end


@adapted
def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """The elements brought within the bounds, in the dtype of `x`."""
    return np.clip(x, min, max).astype(x.dtype, copy=False)


@adapted
def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """The number of elements that are not zero."""
    count = np.count_nonzero(x, axis, keepdims=keepdims)
    return np.intp(count) if isinstance(count, int) else count


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether the rules of promotion lead from one dtype to the other."""
    return np.can_cast(_dtype_of(from_), to)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that the rules of promotion give."""
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


class FloatInfo(NamedTuple):
    """NumPy's own has NumPy's scalars, where the standard asks for Python's floats."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of an array's."""
    info = np.finfo(_dtype_of(type))
    eps, most, least, tiny = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, most, least, tiny, info.dtype)


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_dtype_of(type))


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Array) else x
