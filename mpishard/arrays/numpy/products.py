"""dot, tensordot, and the other products of arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.linalg import LinAlgError

from mpishard.arrays.core.arguments import one_element, stretched_for, unless_none
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import lifted, scalar_if_0d
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, elementwise
from mpishard.arrays.core.protocols import refuse_matrices
from mpishard.arrays.core.views import along, with_ndim
from mpishard.arrays.linalg.contraction import Term, conjugated, contract
from mpishard.ops.loops.scalar import composite


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    refuse_matrices([type(b)])  # The method comes here past NumPy's protocol.
    a, b, *_ = lifted(a, b, *unless_none(out))
    axes = ([-1], [-min(b.ndim, 2)]) if a.ndim and b.ndim else ([], [])
    return _exactly_into(out, _summed_along(a, b, *axes))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = lifted(a, b)
    axes = [-1] if a.ndim and b.ndim else []
    return scalar_if_0d(_summed_along(a, b, axes, axes))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    a, b = lifted(a, b)
    if a.shape != b.shape:
        b = np.reshape(b, a.shape)
    a, b = lifted(conjugated(a), b)
    return scalar_if_0d(_summed_along(a, b, range(a.ndim), range(a.ndim)))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lifted(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return _summed_along(a, b, *(each if np.iterable(each) else [each] for each in (of_a, of_b)))


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b, *_ = lifted(a, b, *unless_none(out))
    u, v = (x if x.ndim == 1 else x.ravel() for x in (a, b))
    dtype = np.outer(one_element(a), one_element(b)).dtype
    product = contract([Term(u, (0,)), Term(v, (1,))], (0, 1), dtype)
    return delivered(stretched_for(out, product), out)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    np.linalg.outer(*map(one_element, lifted(x1, x2)))
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = lifted(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = with_ndim(a, ndim), with_ndim(b, ndim)
    terms = [Term(x, tuple(range(start, 2 * ndim, 2))) for start, x in enumerate((a, b))]
    product = contract(terms, range(2 * ndim), np.kron(one_element(a), one_element(b)).dtype)
    return scalar_if_0d(np.reshape(product, tuple(map(operator.mul, a.shape, b.shape))))


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    a, b = lifted(a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if not (a.ndim and b.ndim):
        raise ValueError("cross takes vectors, but an operand has no dimensions.")
    axes = normalize_axis_index(axisa, a.ndim), normalize_axis_index(axisb, b.ndim)
    first, second = (np.zeros(min(x.shape[at], 4), x.dtype) for x, at in zip((a, b), axes))
    sample = np.cross(first, second)
    u, v = ([along(x, at, i) for i in range(x.shape[at])] for x, at in zip((a, b), axes))

    def component(i: int, j: int) -> Any:
        """A vector of length 2 lacks its last component, and so the terms that have it."""
        if i >= len(u) or j >= len(v):
            return elementwise(np.negative, elementwise(np.multiply, u[j], v[i]))
        term = elementwise(np.multiply, u[i], v[j])
        if j >= len(u) or i >= len(v):
            return term
        return elementwise(np.subtract, term, elementwise(np.multiply, u[j], v[i]))

    if not sample.ndim:
        return component(0, 1)
    return np.stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = lifted(x1, x2)
    if (lengths := (a.shape[axis], b.shape[axis])) != (3, 3):
        raise ValueError(f"linalg.cross takes vectors of length 3, but these have {lengths}.")
    return cross(a, b, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    chain = lifted(*arrays)
    if len(chain) == 2:
        return dot(chain[0], chain[1], out)
    dtype = np.linalg.multi_dot(list(map(one_element, chain))).dtype
    for a, b in pairwise(chain):
        _check_aligned(a, b, [a.ndim - 1], [0])
    if any(x.dtype != dtype and x.dtype.kind in "biu" for x in chain):
        return _exactly_into(out, _pair_by_pair(chain))
    terms = [Term(x, (n, n + 1)[: x.ndim]) for n, x in enumerate(chain)]
    terms[0] = Term(chain[0], (0, 1)[-chain[0].ndim :])
    ends = [label for label, x in ((0, chain[0]), (len(chain), chain[-1])) if x.ndim == 2]
    return _exactly_into(out, contract(terms, ends, dtype))


def _pair_by_pair(chain: Sequence[Any]) -> Any:
    """In NumPy's order, which shows where a pair overflows its own narrow dtype."""
    sizes = [prod(chain[0].shape[:-1]), *map(len, chain[1:]), prod(chain[-1].shape[1:])]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of these factors' product, and where its last multiplication cuts them."""
        ends = sizes[start] * sizes[stop]
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + ends * sizes[cut], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, 0))

    def product(start: int, stop: int) -> Any:
        cut = cheapest(start, stop)[1]
        return dot(product(start, cut), product(cut, stop)) if cut else chain[start]

    return product(0, len(chain))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power takes square matrices, but the shape is {a.shape}.")
    if (n := operator.index(n)) == 0:
        steps = np.arange(a.shape[-1])
        return elementwise(_identity, a, steps[:, None], steps)
    square, power = np.linalg.inv(a) if n < 0 else a, None
    for place, bit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if place else square
        if bit == "1":
            power = square if power is None else power @ square
    return power


@composite("matrix_power.identity")
def _identity(elements: Any, row: Any, column: Any) -> Any:
    return np.broadcast_to(row == column, elements.shape).astype(elements.dtype)


def _summed_along(a: ShardedArray, b: ShardedArray, of_a: Any, of_b: Any) -> Any:
    """The result has the other dimensions of `a`, and then those of `b`."""
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    _check_aligned(a, b, of_a, of_b)
    shared = dict(zip(of_b, of_a))
    left = tuple(range(a.ndim))
    right = tuple(shared.get(axis, a.ndim + axis) for axis in range(b.ndim))
    result = (label for label in left + right if label not in of_a)
    dtype = np.dot(np.ones(1, a.dtype), np.ones(1, b.dtype)).dtype
    return contract([Term(a, left), Term(b, right)], result, dtype)


def _check_aligned(
    a: ShardedArray, b: ShardedArray, of_a: Sequence[int], of_b: Sequence[int]
) -> None:
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} not aligned: dimensions {list(of_a)} of the first "
            f"must be as long as dimensions {list(of_b)} of the second."
        )


def _exactly_into(out: Any, result: ShardedArray) -> Any:
    if out is not None and out.dtype != result.dtype:
        raise ValueError(f"out= has dtype {out.dtype}, but must have the result's, {result.dtype}.")
    return delivered(result, out)
