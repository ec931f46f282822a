"""Elementwise functions that are no ufuncs: choices, rounding and comparisons."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import NOT_GIVEN, stretched_for
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, lifted, python_scalar, scalar_if_0d, sharded
from mpishard.arrays.core.dispatch import implements, unsupported
from mpishard.arrays.core.elementwise import delivered, elementwise, update
from mpishard.ops.loops import functions


@implements(np.where)
def where(condition: Any, x: Any = NOT_GIVEN, y: Any = NOT_GIVEN, /) -> Any:
    if x is NOT_GIVEN and y is NOT_GIVEN:
        return np.nonzero(condition)
    if x is NOT_GIVEN or y is NOT_GIVEN:
        raise ValueError("either both or neither of x and y should be given")
    return elementwise(np.where, condition, x, y)


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("select needs as many conditions as choices")
    return elementwise(functions.select, *condlist, *choicelist, default)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    several = isinstance(condlist, list | tuple) or np.ndim(condlist) > np.ndim(x)
    conditions = list(condlist) if several else [condlist]
    x, *conditions = lifted(x, *conditions)
    conditions = [each.astype(bool, copy=False) for each in conditions]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(np.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise ValueError("piecewise needs a function for each condition, and at most one more")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        result[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return result


@implements(np.clip)
def clip(
    a: Any, a_min: Any = NOT_GIVEN, a_max: Any = NOT_GIVEN, out: Any = None, **options: Any
) -> Any:
    if a_min is NOT_GIVEN and a_max is NOT_GIVEN:
        return clip_method(a, out=out, **options)
    if a_min is NOT_GIVEN or a_max is NOT_GIVEN:
        raise TypeError("clip takes a_min and a_max, but was given one.\nPass None for the other.")
    if options.keys() & {"min", "max"}:
        raise ValueError("clip takes a_min and a_max, or min= and max=, but was given both kinds.")
    return clip_method(a, a_min, a_max, out, **options)


@implements(np.ndarray.clip)
def clip_method(
    a: Any, min: Any = None, max: Any = None, out: Any = None, *, where: Any = True, **options: Any
) -> Any:
    bounds = {"low": min, "high": max}
    given = {side: bound for side, bound in bounds.items() if bound is not None}
    if not given:
        np.empty(0).clip(min, max)  # NumPy 2.0 insists on a bound.
    operands = a, *given.values()
    if out is None:
        if where is not True:
            raise unsupported("numpy.clip with where= but without out=")
        return scalar_if_0d(elementwise(functions.clip, *operands, sides=(*given,), **options))
    update(out, functions.clip, *operands, where=where, sides=(*given,), **options)
    return out


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    return delivered(elementwise(np.round, lifted(a)[0], decimals=decimals), out)


@implements(np.nan_to_num)
def nan_to_num(
    x: ShardedArray, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    found = elementwise(np.nan_to_num, x, nan=nan, posinf=posinf, neginf=neginf)
    return delivered(found, None if copy else x)


@implements(np.angle)
def angle(z: ShardedArray, deg: bool = False) -> Any:
    return scalar_if_0d(elementwise(np.angle, z, deg=deg))


@implements(np.real_if_close)
def real_if_close(a: ShardedArray, tol: float = 100) -> Any:
    if a.dtype.kind != "c":
        return a
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if np.all(abs(a.imag) < limit) else a


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = arraylike(x)
    value = np.zeros_like(x)
    for coefficient in arraylike(p):
        value = value * x + coefficient
    return value


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return scalar_if_0d(elementwise(np.isclose, a, b, rtol, atol, equal_nan=equal_nan))


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a1, a2 = lifted(a1, a2)
    if a1.shape != a2.shape:
        return False
    return _all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    a1, a2 = lifted(a1, a2)
    fit = all(1 in pair or pair[0] == pair[1] for pair in zip(a1.shape[::-1], a2.shape[::-1]))
    return fit and _all(a1 == a2)


def _all(flags: Any) -> Any:
    return python_scalar(np.all(flags))


def _unary(function: Callable[..., Any], x: Any, out: Any = None) -> Any:
    return delivered(stretched_for(out, elementwise(function, sharded(x, out))), out)


for _function in (np.fix, np.i0, np.iscomplex, np.isneginf, np.isposinf, np.isreal, np.sinc):
    implements(_function)(partial(_unary, _function))
