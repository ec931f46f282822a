"""Calls of ufuncs, and the operators that are more than one."""

import operator
from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import unless_none
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import lifted, scalar_if_0d
from mpishard.arrays.core.dispatch import implements, unsupported
from mpishard.arrays.core.elementwise import elementwise, in_memory_order, update
from mpishard.arrays.core.protocols import defers_to
from mpishard.arrays.core.views import sliced
from mpishard.ops.loops.functions import zeros


@implements(np.ufunc.__call__)
def call(
    ufunc: np.ufunc,
    /,
    *inputs: Any,
    out: tuple[Any, ...] = (),
    where: Any = True,
    order: str = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    """`subok` changes nothing, since there are no subclasses to keep."""
    if options:
        if unknown := options.keys() - {"dtype", "casting", "signature"}:
            raise unsupported(f"numpy.{ufunc.__name__} with {unknown.pop()}=")
        options = {name: value for name, value in options.items() if value is not None}
    if len(out) == 1 and out[0] is not None:
        update(out[0], ufunc, *inputs, where=where, **options)
        return out[0]
    if where is not True and ufunc.nout == 1:
        dtype = ufunc(*map(_no_elements, inputs), **options).dtype
        fresh = in_memory_order(
            elementwise(zeros, *inputs, lifted(where, *inputs)[0], dtype=dtype), order
        )
        return scalar_if_0d(call(ufunc, *inputs, out=(fresh,), where=where, **options))
    if not any(isinstance(each, ShardedArray) for each in inputs):
        inputs = (lifted(inputs[0], *unless_none(*out))[0], *inputs[1:])
    found = elementwise(ufunc, *inputs, **options)
    if ufunc.nout == 1:
        return scalar_if_0d(in_memory_order(found, order))
    results = [scalar_if_0d(in_memory_order(each, order)) for each in found]
    for number, target in enumerate(out):
        if target is not None:
            casting = options.get("casting", "same_kind")
            update(target, np.copyto, found[number], where=where, casting=casting)
            results[number] = target
    return tuple(results)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    a, b = lifted(a, b)
    return ufunc(sliced(a, (*map(range, a.shape), *[None] * b.ndim)), b, **keywords)


@implements(operator.pow)
def power(x: ShardedArray, exponent: Any, out: Any = None) -> Any:
    """As NumPy's operator, which has faster ways for three exponents."""
    if defers_to(exponent):
        return NotImplemented
    if type(exponent) in (int, float):
        shortcuts: dict[Any, np.ufunc] = {(int, 2): np.square}
        if x.dtype.kind in "fc":
            shortcuts |= {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}
        if shortcut := shortcuts.get((type(exponent), exponent)):
            return shortcut(x, out=out)
    return np.power(x, exponent, out=out)


@implements(operator.ipow)
def power_in_place(x: ShardedArray, exponent: Any) -> Any:
    return power(x, exponent, out=None if x._is_scalar else x)


def _compare(ufunc: np.ufunc, compare: Any, x: ShardedArray, other: Any) -> Any:
    """The operators also take records, and dtypes that have nothing in common."""
    if defers_to(other):
        return NotImplemented
    try:
        return ufunc(x, other)
    except TypeError:
        return scalar_if_0d(elementwise(compare, x, other))


implements(operator.eq)(partial(_compare, np.equal, operator.eq))
implements(operator.ne)(partial(_compare, np.not_equal, operator.ne))


def _no_elements(value: Any) -> Any:
    return value if np.isscalar(value) else np.empty(0, lifted(value)[0].dtype)
