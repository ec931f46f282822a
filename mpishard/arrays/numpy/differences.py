"""Differences between neighbours. They are shifted slices, so only boundary elements move."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import NOT_GIVEN, axes_of, unless_none
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import update
from mpishard.arrays.core.views import along, neighbours
from mpishard.ops.loops.scalar import composite

_BEFORE, _INNER, _AFTER = slice(None, -2), slice(1, -1), slice(2, None)


@implements(np.diff)
def diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = NOT_GIVEN, append: Any = NOT_GIVEN
) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"diff needs an order n of at least 0, but was given {n}.")
    a = arraylike(a)
    if not a.ndim:
        raise ValueError("diff needs an array with at least one dimension, but this one has none.")
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [arraylike(each) for each in (prepend, a, append) if each is not NOT_GIVEN]
    if len(parts) > 1:
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(*neighbours(a, axis))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(arraylike(ary))
    steps = flat[1:] - flat[:-1]
    if to_begin is None and to_end is None:
        return steps
    parts = [np.ravel(arraylike(each)) for each in unless_none(to_begin, steps, to_end)]
    return np.concatenate(parts, dtype=flat.dtype, casting="same_kind")


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = lifted(f, *varargs)[0]
    axes = axes_of(x, axis)
    given = [each if np.isscalar(each) else arraylike(each) for each in varargs or [1.0]]
    if len(given) == 1 and not getattr(given[0], "ndim", 0):
        given *= len(axes)
    if len(given) != len(axes):
        raise TypeError(
            f"gradient along {len(axes)} axes takes one number, or a spacing for each axis, but "
            f"was given {len(given)}."
        )
    spacings = [_spacing(each, x, axis) for each, axis in zip(given, axes)]
    if edge_order > 2:
        raise ValueError(f"edge_order must be 1 or 2, but is {edge_order}.")
    if x.dtype.kind in "iuM":
        x = x.astype(x.dtype.str.replace("M", "m") if x.dtype.kind == "M" else np.float64)
    slopes = [_slope(x, axis, each, edge_order) for axis, each in zip(axes, spacings)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _spacing(given: Any, x: ShardedArray, axis: int) -> Any:
    """A number as it is; coordinates as the steps between them, ready to broadcast along `axis`."""
    if not getattr(given, "ndim", 0):
        return given
    if given.shape != (x.shape[axis],):
        raise ValueError(
            f"the spacing along axis {axis} must be a number or {x.shape[axis]} coordinates, but "
            f"has shape {given.shape}."
        )
    steps = np.diff(given.astype(np.float64) if np.issubdtype(given.dtype, np.integer) else given)
    if not len(steps):
        raise IndexError(f"axis {axis} has fewer than two coordinates, so there is no step.")
    return steps[(slice(None), *[None] * (x.ndim - 1 - axis))]


def _slope(x: ShardedArray, axis: int, spacing: Any, edge_order: int) -> Any:
    """The arithmetic is in NumPy's order, so that the bits are the same."""
    if x.shape[axis] <= edge_order:
        raise ValueError(
            f"a gradient with edge_order={edge_order} needs at least {edge_order + 1} elements, but "
            f"axis {axis} has {x.shape[axis]}."
        )
    out = np.empty_like(x, dtype=x.dtype if x.dtype.kind in "fcm" else np.float64)
    has_steps = bool(getattr(spacing, "ndim", 0))
    even = np.all(spacing == spacing[:1]) if has_steps else True

    def elements(array: Any, at: int | slice) -> Any:
        return along(array, axis, at if isinstance(at, slice) else slice(at, at + 1 or None))

    def step(at: int | slice) -> Any:
        return spacing[at, ...] if has_steps else spacing

    around = [elements(x, at) for at in (_BEFORE, _INNER, _AFTER)]
    update(elements(out, _INNER), _central, *around, step(slice(-1)), step(slice(1, None)), even)
    if edge_order == 1:
        update(elements(out, 0), _one_sided, elements(x, 0), elements(x, 1), step(0))
        update(elements(out, -1), _one_sided, elements(x, -2), elements(x, -1), step(-1))
    else:
        first, last = ([elements(x, at + n) for n in range(3)] for at in (0, -3))
        update(elements(out, 0), _forward, *first, step(0), step(1), even)
        update(elements(out, -1), _backward, *last, step(-2), step(-1), even)
    return out


@composite("gradient.one_sided")
def _one_sided(f0: Any, f1: Any, h: Any) -> Any:
    return (f1 - f0) / h


# The slopes at the first, middle and last of three elements, of the parabola through them.
# `g` and `h` are the steps between the elements, and `even` says whether all steps are equal.


@composite("gradient.forward")
def _forward(f0: Any, f1: Any, f2: Any, g: Any, h: Any, even: Any) -> Any:
    if np.all(even):
        return -1.5 / g * f0 + 2.0 / g * f1 + -0.5 / g * f2
    span = g + h
    return -(2.0 * g + h) / (g * span) * f0 + span / (g * h) * f1 + -g / (h * span) * f2


@composite("gradient.central")
def _central(f0: Any, f1: Any, f2: Any, g: Any, h: Any, even: Any) -> Any:
    if np.all(even):
        return (f2 - f0) / (2.0 * g)
    span = g + h
    return -h / (g * span) * f0 + (h - g) / (g * h) * f1 + g / (h * span) * f2


@composite("gradient.backward")
def _backward(f0: Any, f1: Any, f2: Any, g: Any, h: Any, even: Any) -> Any:
    if np.all(even):
        return 0.5 / g * f0 + -2.0 / g * f1 + 1.5 / g * f2
    span = g + h
    return h / (g * span) * f0 + -span / (g * h) * f1 + (2.0 * h + g) / (h * span) * f2
