"""Operators and ufuncs on a script's large arrays."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.protocols import defers_to
from mpishard.numpy.calls import (
    NOT_DISTRIBUTED,
    Function,
    call,
    fresh,
)
from mpishard.numpy.growing import broadcast_shape, growing, grown, result_shape
from mpishard.numpy.inspecting import stand_in
from mpishard.numpy.layouts import align, as_old_as
from mpishard.numpy.sizes import limit
from mpishard.numpy.views import View

_NUMBERS = {bool, int, float, complex, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")}


def apply_ufunc(function: Function, inputs: tuple[Any, ...]) -> Any:
    """An elementwise call without keywords. Most of a script's calls come here."""
    views, largest, is_simple = [], 0, True
    for each in inputs:
        if isinstance(each, View):
            views.append(each)
            largest = max(largest, each.size)
        elif type(each) not in _NUMBERS:
            is_simple = False
    if largest < limit.elements:
        if prod(shape := broadcast_shape(inputs) or ()) >= limit.elements:
            return grown(function, inputs, {}, shape, aligned=True)
        return growing(function(*[x._plain() if isinstance(x, View) else x for x in inputs]))
    limit.distributed += largest
    if is_simple:
        arrays = [view.resolved() for view in views]
        if np.ndarray not in map(type, arrays) and not (len(views) > 1 and align(views, arrays)):
            given = iter(arrays)
            try:
                found = function(*[next(given) if isinstance(x, View) else x for x in inputs])
            except NOT_DISTRIBUTED:
                found = None
            except ValueError:
                if broadcast_shape(inputs) is not None:
                    raise
                found = None
            if found is not None:
                is_one = type(found) is not tuple
                return as_old_as(views, fresh(found)) if is_one else tuple(map(fresh, found))
    try:
        return as_old_as(views, call(function, inputs, {}, elementwise=True))
    except ValueError:
        if broadcast_shape(inputs) is not None:
            raise
    # The shapes do not fit, and NumPy gets to say so in its own words.
    return function(*[stand_in(x) if isinstance(x, View) else x for x in inputs])


def takes_over(other: Any) -> bool:
    """Whether a container such as a pandas Series, or a matrix, has its own meaning for the call."""
    kind = type(other)
    if (
        kind is View.kind
        or kind in _NUMBERS
        or kind is np.ndarray
        or getattr(other, "stands_for_ndarray", False)
    ):
        return False
    return defers_to(other) or getattr(other, "__array_priority__", 0) > 0


def operators(name: str) -> tuple[Function, Function, Function]:
    """`a + b`, `b + a` and `a += b`."""
    function, in_place = (
        getattr(operator, f"__{name}__", divmod),
        getattr(operator, f"__i{name}__", None),
    )

    def applied(a: Any, b: Any) -> Any:
        if name != "matmul":
            return apply_ufunc(function, (a, b))
        return grown(function, (a, b), {}, result_shape(np.matmul, "__call__", (a, b)) or ())

    def forward(self: View, other: Any) -> Any:
        if not takes_over(other):
            return applied(self, other)
        is_ours = hasattr(type(other), "_takes_sharded")  # As `ms.sparse` does.
        return NotImplemented if is_ours else function(np.asarray(self), other)

    def reflected(self: View, other: Any) -> Any:
        return function(other, np.asarray(self)) if takes_over(other) else applied(other, self)

    def update(self: View, other: Any) -> Any:
        assert in_place
        if self.size < limit.elements and getattr(other, "size", 0) < limit.elements:
            other = other._plain() if isinstance(other, View) else other
            if (plain := self._small()) is None:
                self.store(in_place(self.fetch(), other))
            else:
                in_place(plain, other)
            return self
        return call(in_place, (self, other), {}, elementwise=name != "matmul")

    return forward, reflected, update


def unary(function: Any) -> Function:
    return lambda self: apply_ufunc(function, (self,))
