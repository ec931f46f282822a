"""Notices when small arrays make a large one, as in `x[:, None] - x`, so that the ranks compute that.

NumPy offers no hook for plain arrays. So those with a dimension of length 1, which alone can grow by
broadcasting, get a thin subclass. All others stay NumPy's own, at its full speed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from mpishard.layout.box import Shape
from mpishard.numpy.calls import (
    NOT_DISTRIBUTED,
    Function,
    Plain,
    call,
    distributed,
    new_result,
    replaced,
    spread,
    views_in,
)
from mpishard.numpy.sizes import home_dim, limit
from mpishard.numpy.starting import make_ready

_LEAST = 32
"""A shorter one is seldom worth the subclass's microsecond."""
_BROADCASTING = {np.where, np.clip, np.isclose, np.select, np.choose}


class Growing(np.ndarray[Any, Any]):
    stands_for_ndarray = True
    _baseclass = np.ndarray  # What `np.ma` takes its data for.
    sees_new_axes = False
    """Whether the program's source is rewritten, so that `x[:, None]` gives one of these."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        function, inputs = getattr(ufunc, method), tuple(map(_plain, inputs))
        if keywords:
            outs = keywords.get("out")
            found = function(*inputs, **{key: replaced(x, _plain) for key, x in keywords.items()})
            if outs and all(out is not None for out in outs):
                return outs[0] if len(outs) == 1 else outs
        else:
            bound = prod([getattr(each, "size", 1) for each in inputs])
            if bound >= limit.elements and (shape := result_shape(ufunc, method, inputs)):
                return grown(
                    function,
                    inputs,
                    {},
                    shape,
                    aligned=method == "__call__" and not ufunc.signature,
                )
            found = function(*inputs)
        return growing(found)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        shape = function in _BROADCASTING and broadcast_shape(arguments)
        if shape and prod(shape) > max(getattr(x, "size", 1) for x in (self, *arguments)):
            return grown(
                function,
                replaced(arguments, _plain),
                {key: replaced(x, _plain) for key, x in keywords.items()},
                shape,
                aligned=True,
            )
        return super().__array_function__(function, types, arguments, keywords)

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)


# For messages, and for programs that ask.
Growing.__name__, Growing.__qualname__, Growing.__module__ = "ndarray", "ndarray", "numpy"


def growing(x: Any) -> Any:
    """The array, or a view of it that will notice if it grows."""
    if type(x) is not np.ndarray or (x.size < _LEAST and limit.elements >= _LEAST**2):
        return x
    if (1 in x.shape and x.ndim > 1) or (not Growing.sees_new_axes and x.size**2 >= limit.elements):
        return x.view(Growing)
    return x


def watched(x: Any) -> Any:
    """The same for one that is known to be about to grow."""
    return (
        x.view(Growing)
        if type(x) is np.ndarray and (x.size >= _LEAST or limit.elements < _LEAST**2)
        else x
    )


def matmul(a: Any, b: Any) -> Any:
    """`a @ b` in a rewritten program."""
    if type(a) is np.ndarray is type(b) and a.ndim > 1 < b.ndim:
        bound = len(a) * b.shape[1] if a.ndim == 2 == b.ndim else a.size * b.size
        if bound >= limit.elements:
            return a.view(Growing) @ b
    return a @ b


def grown(
    function: Function,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    shape: Shape,
    aligned: bool = False,
) -> Any:
    """A call whose result has about this shape. With `aligned`, its operands broadcast to that."""
    size = prod(shape)
    if size >= limit.elements and (found := _leader(arguments, shape, aligned)):
        number, dim = found
        with suppress(*NOT_DISTRIBUTED):
            given = [*arguments[:number], spread(arguments[number], dim), *arguments[number + 1 :]]
            return distributed(function, given, keywords, views_in([*given, *keywords.values()]))
    if views_in([*arguments, *keywords.values()]):
        return call(function, arguments, keywords, size, aligned)
    return new_result(function(*arguments, **keywords), arguments, keywords)


def result_shape(ufunc: np.ufunc, method: str, inputs: Sequence[Any]) -> Shape | None:
    """None if it is no larger than the operands, or if they do not fit."""
    if method == "outer":
        return (*np.shape(inputs[0]), *np.shape(inputs[1]))
    if method != "__call__":
        return None
    if ufunc is not np.matmul:
        return None if ufunc.signature else broadcast_shape(inputs)
    a, b = (list(getattr(each, "shape", ())) for each in inputs)
    if len(a) > 1 < len(b):
        with suppress(ValueError):
            return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    return None


def broadcast_shape(inputs: Sequence[Any]) -> Shape | None:
    shapes = {getattr(each, "shape", ()) for each in inputs} - {()}
    try:
        return np.broadcast_shapes(*shapes) if len(shapes) != 1 else shapes.pop()
    except (ValueError, TypeError):
        return None


def _leader(arguments: Sequence[Any], shape: Shape, aligned: bool) -> tuple[int, int] | None:
    """The plain operand whose split gives the result the one that it should have, and its dimension."""
    if any(view.size >= limit.elements for view in views_in(arguments)):
        return None
    make_ready()
    for number, each in enumerate(arguments):
        if type(each) is np.ndarray and each.ndim and not each.dtype.hasobject:
            dim = home_dim(shape) - len(shape) + each.ndim if aligned else 0
            if dim >= 0 and each.shape[dim] > 1:
                return number, dim
    return None


def _plain(x: Any) -> Any:
    return x.view(np.ndarray) if type(x) is Growing else x


Plain.kept = growing
