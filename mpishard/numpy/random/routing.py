"""Decides where a draw that may be large is made: on the ranks, or by NumPy on the controller."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from mpishard.layout.box import Shape
from mpishard.numpy.calls import fresh, on_controller
from mpishard.numpy.random.drawing import on_ranks
from mpishard.numpy.sizes import limit
from mpishard.numpy.views import View
from mpishard.ops.random.methods import Method, methods_of
from mpishard.ops.random.states import Source


def draw(source: Source, name: str, **arguments: Any) -> Any:
    """`arguments` has all that the method takes."""
    method = methods_of(isinstance(source, RandomState))[name]
    given = {k: resolved(v) for k, v in arguments.items() if k not in ("size", "out")}
    out: Any = arguments.get("out")
    shape = _shape(method, given, arguments["size"], out)
    if shape and is_large((*shape, _row_length(method, name, given))):
        found = on_ranks(source, name, shape, given)
        if found is not None and out is None:
            return fresh(found)
        if found is not None:
            out[...] = fresh(found)
            return out
    return by_numpy(source, name, **arguments)


def by_numpy(source: Source, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    found = on_controller(numpys(source, name), arguments, keywords)
    is_new = type(found) is np.ndarray and found is not keywords.get("out")
    return fresh(found) if is_new and is_large(found.shape) else found


def numpys(source: Source, name: str) -> Any:
    """The method that ours overrides."""
    return getattr(Generator if isinstance(source, Generator) else RandomState, name).__get__(
        source
    )


def resolved(value: Any) -> Any:
    return value.resolved() if isinstance(value, View) else value


def is_large(shape: Shape) -> bool:
    return prod(shape) >= max(limit.elements, 1)


def shape_for(size: Any) -> Shape | None:
    """None if it is no size. NumPy then says what is wrong with it."""
    try:
        shape = tuple(map(operator.index, size if np.iterable(size) else (size,)))
    except TypeError:
        return None
    return shape if all(length >= 0 for length in shape) else None


def _shape(method: Method, given: dict[str, Any], size: Any, out: Any) -> Shape | None:
    try:
        if out is not None:  # NumPy fills it in the order of its memory.
            fits = isinstance(out, View) and out.dtype == np.dtype(given["dtype"])
            fits = fits and out.flags.c_contiguous and out.flags.writeable
            return out.shape if fits and (size is None or shape_for(size) == out.shape) else None
        if size is not None:
            return shape_for(size)
        if method.broadcasts:
            return np.broadcast_shapes(*(np.shape(given[name]) for name in method.names))
    except (TypeError, ValueError):
        pass
    return None


def _row_length(method: Method, name: str, given: dict[str, Any]) -> int:
    vector = "pvals" if name == "multinomial" else method.gives_rows and method.names[0]
    return operator.length_hint(given[vector], 1) if vector else 1
