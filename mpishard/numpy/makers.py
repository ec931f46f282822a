"""NumPy's functions that can give a large array from nothing large. NumPy dispatches all others."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from math import prod
from types import FunctionType
from typing import Any, cast

import numpy as np

import mpishard.api as ms
from mpishard.arrays.core.calling import Wrapper, holds_sharded
from mpishard.executor.client import client
from mpishard.layout.box import Shape
from mpishard.numpy.calls import (
    NOT_DISTRIBUTED,
    Function,
    call,
    distributed,
    fresh,
    is_given,
    pinned,
    replaced,
    views_in,
)
from mpishard.numpy.growing import Growing, growing, grown, watched
from mpishard.numpy.large import Array, HoldsLarge
from mpishard.numpy.loading import load
from mpishard.numpy.sizes import home, limit
from mpishard.numpy.starting import make_ready

_ALLOCATED_AT_ONCE = 1 << 30
"""Bytes on a rank. For so many, a `MemoryError` at its own line matters more than fusion."""


def _shape_or_none(shape_of: Callable[..., Any], arguments: Any, keywords: Any) -> Shape | None:
    """None if the call is wrong, so that NumPy gets to say how."""
    try:
        shape = shape_of(*arguments, **keywords)
        if type(shape) is tuple and set(map(type, shape)) == {int}:
            return shape
        return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except (TypeError, ValueError, ArithmeticError, AttributeError, IndexError):
        return None


def _made(ours: Function, arguments: Any, keywords: Any, shape: Shape) -> Any:
    make_ready()
    keywords = {key: x for key, x in keywords.items() if key != "like"}
    found = distributed(
        partial(ours, sharding=home(shape)),
        arguments,
        keywords,
        views_in([*arguments, *keywords.values()]),
    )
    if (remote := client()) and getattr(
        found, "nbytes", 0
    ) >= _ALLOCATED_AT_ONCE * remote.world.size:
        remote.flush()
    return found


def _maker(name: str, shape_of: Callable[..., Any]) -> Function:
    """For one that mpishard has under the same name, with `sharding=`."""
    real, ours = getattr(np, name), getattr(ms, name)

    @wraps(real)
    def make(*arguments: Any, **keywords: Any) -> Any:
        shape = _shape_or_none(shape_of, arguments, keywords)
        if shape is not None and prod(shape) >= limit.elements and min(shape, default=0) >= 0:
            with suppress(*NOT_DISTRIBUTED):
                return _made(ours, arguments, keywords, shape)
        found = real(*arguments, **keywords)
        return replaced(found, growing) if type(found) in (tuple, list) else growing(found)

    return make


def _from_shape(name: str) -> Function:
    """Scalar loops make their small arrays with these, so those take the shortest way."""
    real, general = getattr(np, name), _maker(name, lambda shape, *_, **__: shape)

    @wraps(real)
    def make(shape: Any, *arguments: Any, **keywords: Any) -> Any:
        if type(shape) is int and shape < limit.elements and Growing.sees_new_axes:
            return real(shape, *arguments, **keywords)
        return general(shape, *arguments, **keywords)

    return make


def _like(name: str) -> Function:
    real, general = (
        getattr(np, name),
        _maker(name, lambda a, *_, shape=None, **__: a.shape if shape is None else shape),
    )

    @wraps(real)
    def make(a: Any, *arguments: Any, **keywords: Any) -> Any:
        if "shape" not in keywords and (type(a) is not np.ndarray or a.size < limit.elements):
            return real(a, *arguments, **keywords)
        return general(a, *arguments, **keywords)

    return make


def _converter(name: str) -> Function:
    real, ours = getattr(np, name), getattr(ms, name)

    @wraps(real)
    def convert(*arguments: Any, **keywords: Any) -> Any:
        if arguments and isinstance(arguments[0], Wrapper):
            held = arguments[0]._array
            arguments = (held if type(held) is Array else fresh(held.copy()), *arguments[1:])
        try:
            found = real(*arguments, **keywords)
        except HoldsLarge:
            pass
        else:
            if found.size >= limit.elements and not is_given(found, arguments, keywords):
                return fresh(found)
            return found if found.ndim < 2 and Growing.sees_new_axes else growing(found)
        views = views_in([*arguments, *keywords.values()])
        if np.dtype(arguments[1] if arguments[1:] else keywords.get("dtype")).hasobject:
            return pinned(real, arguments, keywords)  # A ragged one holds the arrays themselves.
        if not views:  # They are where we do not look, as in a deque.
            return fresh(pinned(real, arguments, keywords))
        return call(either, arguments, keywords, sum(view.size for view in views))

    def either(*arguments: Any, **keywords: Any) -> Any:
        is_sharded = holds_sharded([*arguments[:1], *keywords.values()])
        return (ours if is_sharded else real)(*arguments, **keywords)

    HoldsLarge.callers.add(cast(Any, convert).__code__)
    return convert


def _grower(name: str, shape_of: Callable[..., Any]) -> Function:
    real = getattr(np, name)

    @wraps(real)
    def grow(*arguments: Any, **keywords: Any) -> Any:
        shape = _shape_or_none(shape_of, arguments, keywords)
        if shape is None or prod(shape) < limit.elements or "out" in keywords:
            return real(*arguments, **keywords)
        return grown(real, replaced(arguments, _as_plain), keywords, shape)

    return grow


def _then(real: Function, finish: Function) -> Function:
    @wraps(real)
    def function(*arguments: Any, **keywords: Any) -> Any:
        found = real(*arguments, **keywords)
        if is_given(found, arguments, keywords):
            return found
        return replaced(found, finish) if type(found) in (tuple, list) else finish(found)

    return function


def _as_plain(x: Any) -> Any:
    return x.view(np.ndarray) if type(x) is Growing else x


def _size(x: Any) -> int:
    return int(x.size if hasattr(x, "size") else np.size(x))


def _arange(start: Any = 0, stop: Any = None, step: Any = None, *_: Any, **__: Any) -> int:
    start, stop = (0, start) if stop is None else (start, stop)
    return max(0, int((stop - start) / (1 if step is None else step) + 0.5))


def _samples(start: Any, stop: Any, num: Any = 50, *_: Any, **__: Any) -> Any:
    return None if np.ndim(start) or np.ndim(stop) else num


def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy", **_: Any) -> Any:
    lengths = list(map(_size, xi))
    return None if sparse else [*lengths[:2][:: -1 if indexing == "xy" else 1], *lengths[2:]]


def _product(a: Any, b: Any, *_: Any, **__: Any) -> Any:
    return (*a.shape[:-1], *b.shape[:-2], b.shape[-1]) if a.ndim > 1 < b.ndim else ()


def _repeat(a: Any, repeats: Any, axis: Any = None) -> int:
    return int(_size(a) * (repeats if type(repeats) is int else np.mean(repeats)))


def _einsum(subscripts: Any, *operands: Any, **_: Any) -> Any:
    given, kept = subscripts.replace(" ", "").split("->")
    lengths = {
        label: n
        for labels, x in zip(given.split(","), operands)
        for label, n in zip(labels, x.shape)
    }
    return [lengths.get(label, 1) for label in kept]


class _Grid:
    """`mgrid` and `ogrid`. The sparse one gives small arrays, which grow later."""

    def __init__(self, name: str) -> None:
        self._real, self._ours = getattr(np, name), getattr(ms, name)

    def __getitem__(self, key: Any) -> Any:
        if (
            self._real is np.mgrid
            and (shape := _shape_or_none(self._shape, (key,), {}))
            and prod(shape) >= limit.elements
        ):
            with suppress(*NOT_DISTRIBUTED):
                return _made(lambda sharding: self._ours(sharding=sharding)[key], (), {}, shape)
        return replaced(self._real[key], fresh)

    @staticmethod
    def _shape(key: Any) -> list[int]:
        sides = [key] if isinstance(key, slice) else key
        lengths = [
            int(abs(x.step)) if np.iscomplexobj(x.step) else _arange(x.start or 0, x.stop, x.step)
            for x in sides
        ]
        return lengths if isinstance(key, slice) else [len(lengths), *lengths]


class _Joiner:
    """`r_` and `c_`."""

    def __init__(self, name: str) -> None:
        self._ours = getattr(ms, name)

    def __getitem__(self, key: Any) -> Any:
        views = views_in([key])
        if not views:
            return fresh(self._ours[key])
        return call(self._ours.__getitem__, (key,), {}, sum(view.size for view in views))


@wraps(np.fromfunction)
def fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **keywords: Any
) -> Any:
    return function(*NAMES["indices"](shape, dtype=dtype), **keywords)


def _keeping_memory(real: Function) -> Function:
    return wraps(real, updated=())(lambda *arguments, **keywords: pinned(real, arguments, keywords))


NAMES: dict[str, Any] = {
    **{name: _from_shape(name) for name in ("empty", "zeros", "ones", "full")},
    **{name: _like(name) for name in ("empty_like", "zeros_like", "ones_like", "full_like")},
    **{
        name: _converter(name)
        for name in ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
    },
    **{name: _maker(name, _samples) for name in ("linspace", "logspace", "geomspace")},
    **{
        name: _maker(name, lambda N, M=None, *_, **__: (N, N if M is None else M))
        for name in ("eye", "tri")
    },
    "identity": _maker("identity", lambda n, *_, **__: (n, n)),
    "vander": _maker("vander", lambda x, N=None, *_, **__: (len(x), len(x) if N is None else N)),
    "arange": _maker("arange", _arange),
    "meshgrid": _maker("meshgrid", _meshgrid),
    "indices": _maker(
        "indices",
        lambda dimensions, dtype=int, sparse=False: (
            None if sparse else (len(dimensions), *dimensions)
        ),
    ),
    **{
        name: _grower(name, lambda a, b, *_, **__: (_size(a), _size(b)))
        for name in ("outer", "kron")
    },
    "dot": _grower("dot", _product),
    "tile": _grower("tile", lambda A, reps: _size(A) * prod(reps if np.iterable(reps) else [reps])),
    "repeat": _grower("repeat", _repeat),
    "diag": _grower("diag", lambda v, k=0: (len(v) + abs(k),) * 2 if np.ndim(v) == 1 else ()),
    "einsum": _grower("einsum", _einsum),
    **{
        name: _then(getattr(np, name), fresh)
        for name in (
            "concatenate",
            "stack",
            "vstack",
            "hstack",
            "dstack",
            "column_stack",
            "block",
            "pad",
            "resize",
            "tensordot",
            "inner",
            "loadtxt",
            "genfromtxt",
            "fromfile",
            "fromiter",
        )
    },
    **{
        name: _then(getattr(np, name), growing)
        for name in ("reshape", "expand_dims", "atleast_2d", "atleast_3d", "ix_")
    },
    **{name: _then(getattr(np, name), watched) for name in ("broadcast_to", "broadcast_arrays")},
    **{
        name: _keeping_memory(getattr(np, name))
        for name in ("nditer", "frombuffer", "asarray_chkfinite")
    },
    **{name: _Grid(name) for name in ("mgrid", "ogrid")},
    **{name: _Joiner(name) for name in ("r_", "c_")},
    "fromfunction": fromfunction,
    "load": load,
}
for _each in NAMES.values():
    if type(_each) is FunctionType:  # Pickle finds a function by its module and name.
        _each.__module__ = "mpishard.numpy"
