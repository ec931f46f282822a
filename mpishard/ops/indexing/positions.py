"""Converts between an element's position in C order and its coordinates."""

from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.core import Spec
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule, broadcast_dims

_INTP = np.dtype(np.intp)


def unravel(positions: Array, shape: Shape, as_index: bool) -> list[Array]:
    """`as_index`, a position may count from the end, and a bad one is an IndexError."""
    size, rest = prod(shape), positions.astype(np.intp)
    for end in (int(rest.max()), int(rest.min())) if rest.size else ():
        if not -size * as_index <= end < size:
            kind = IndexError if as_index else ValueError
            raise kind(f"index {end} is out of bounds for an array of size {size}")
    inner = []
    for length in shape[:0:-1]:
        rest, elements = divmod(rest, max(length, 1))
        inner.append(elements)
    return [rest, *inner[::-1]]


def _unravel_rule(positions: Spec, *, shape: Shape, as_index: bool) -> Rule:
    dims = range(len(positions.shape))
    return Rule([dims], [dims] * len(shape), [_INTP] * len(shape), may_raise=True)


@blockwise("unravel_index", _unravel_rule, writes=(), aliases=())
def unravel_p(context: KernelContext, positions: Array, *, shape: Shape, as_index: bool) -> Any:
    found = unravel(positions, shape, as_index)
    return found if len(shape) > 1 else found[0]


def _ravel_rule(*coordinates: Spec, shape: Shape, modes: tuple[str, ...]) -> Rule:
    ndim = max(len(spec.shape) for spec in coordinates)
    dims = [broadcast_dims(len(spec.shape), ndim) for spec in coordinates]
    # No coordinate can be clipped or wrapped into an empty dimension.
    may_raise = 0 in shape or not {"clip", "wrap"}.issuperset(modes)
    return Rule(dims, [range(ndim)], [_INTP], may_raise=may_raise)


@blockwise("ravel_multi_index", _ravel_rule, writes=(), aliases=())
def ravel_p(
    context: KernelContext, *coordinates: Array, shape: Shape, modes: tuple[str, ...]
) -> Any:
    xp, block = context.xp, context.results[0].shape
    elements = tuple(xp.broadcast_to(xp.asarray(each), block) for each in coordinates)
    return xp.ravel_multi_index(elements, shape, mode=modes)
