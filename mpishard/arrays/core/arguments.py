"""Reads the arguments that many of NumPy's functions share, and lets NumPy check the others."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

NOT_GIVEN: Any = vars(np)["_NoValue"]
"""NumPy's own mark for an absent argument, which its wrappers may pass on."""


def unless_none(*values: Any) -> list[Any]:
    """The optional arguments that were given."""
    return [each for each in values if each is not None]


def integer(given: Any) -> int:
    """A length or an axis, for which NumPy takes no boolean."""
    if isinstance(given, bool):
        raise TypeError(f"a length or an axis must be an integer, but is {given}.\nUse int().")
    return operator.index(given)


def integer_tuple(given: Any) -> tuple[int, ...]:
    """One integer or several, with NumPy's error for anything else."""
    return tuple(map(integer, given if np.iterable(given) else [given]))


def stretched_for(out: Any, result: Any, fixed: Iterable[int] = ()) -> Any:
    """The result broadcast to `out`, as a ufunc's is, unless the two differ along `fixed`."""
    shape = getattr(out, "shape", result.shape)
    if shape == result.shape or len(shape) < result.ndim:
        return result
    fits = all(shape[dim - result.ndim] == result.shape[dim] for dim in fixed)
    return np.broadcast_to(result, shape) if fits else result


def check_ndim(name: str, a: Any, least: int) -> None:
    if a.ndim < least:
        raise ValueError(f"{name} needs an array of {least} or more dimensions, not {a.shape}.")


def flat_unless_axis(x: Any, axis: int | None) -> tuple[Any, int]:
    """The array and the dimension to work along. Without `axis`, that is a line of all its elements."""
    if axis is None or not x.ndim:
        x, axis = x if x.ndim == 1 else x.reshape(x.size), 0 if axis is None else axis
    return x, normalize_axis_index(integer(axis), x.ndim)


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    """The dimensions that `axis=` names, in its order. None names all."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def one_element(x: Any) -> np.ndarray[Any, Any]:
    """One element in as many dimensions, from which NumPy tells a result's dtype, or raises."""
    return np.ones((1,) * x.ndim, x.dtype)


def zero_element(x: Any) -> np.ndarray[Any, Any]:
    """Like `one_element`, but valid as an index too."""
    return np.zeros((1,) * x.ndim, x.dtype)


def stand_in(x: Any) -> np.ndarray[Any, Any]:
    """Like `one_element`, but empty along the dimensions where `x` is."""
    return np.ones([min(length, 1) for length in x.shape], x.dtype)
