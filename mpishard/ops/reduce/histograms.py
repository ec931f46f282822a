"""Counts in bins. Each rank counts its own elements as NumPy would, and one all_reduce adds them up."""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import WEAK_TYPES, Spec, sample
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Label, Rule


def _edges(dtype: np.dtype[Any], low: Any, high: Any, count: int, joint: bool) -> Any:
    """NumPy's own, for data of this dtype. A joint histogram's may have another precision."""
    limits = (_number(low), _number(high))
    if joint:
        return np.histogramdd(np.empty((0, 1), dtype), [count], [limits])[1][0]
    return np.histogram_bin_edges(np.empty(0, dtype), count, limits)


def _number(value: Any) -> Any:
    return value if type(value) in WEAK_TYPES else to_host(value)[()]


def _edges_rule(x: ArraySpec, low: Spec, high: Spec, *, count: int, joint: bool) -> Rule:
    dtype = _edges(x.dtype, sample(low), sample(high), 1, joint).dtype
    operands = [[None] * len(x.shape), [], []]
    return Rule(
        operands, [["edge"]], [dtype], whole=["edge"], sizes={"edge": count + 1}, may_raise=True
    )


@blockwise("bin_edges", _edges_rule, writes=(), aliases=())
def edges_p(
    context: KernelContext, x: Array, low: Any, high: Any, *, count: int, joint: bool
) -> Any:
    """The edges of equal bins. `x` has no elements: it gives the dtype and the mesh."""
    return context.buffers.adopt(_edges(x.dtype, low, high, count, joint))


def _counting(operands: list[Any], lengths: list[int], dtype: Any) -> Rule:
    bins: dict[Label, int] = {f"bin{number}": length for number, length in enumerate(lengths)}
    return Rule(operands, [list(bins)], [dtype], reduction="sum", whole=list(bins), sizes=bins)


def _histogram_rule(x: ArraySpec, edges: Spec, *more: Spec, equal: bool) -> Rule:
    weights = more[2 * equal :]
    no_weights = np.empty(0, weights[0].dtype) if weights else None
    bins = 1 if equal else np.zeros(2, edges.dtype)
    dtype = np.histogram(np.empty(0, x.dtype), bins, weights=no_weights)[0].dtype
    dims = range(len(x.shape))
    operands = [dims, [None], *[()] * (2 * equal), *[dims] * len(weights)]
    return _counting(operands, [max(edges.shape[0] - 1, 0)], dtype)


@blockwise("histogram", _histogram_rule, writes=(), aliases=())
def histogram_p(context: KernelContext, x: Array, edges: Array, *more: Any, equal: bool) -> Any:
    """`more` has the two ends of the range if the bins are `equal`, and then any weights."""
    weights = more[-1] if len(more) % 2 else None
    if context.xp is not np:
        return _counted_on_device(context.xp, x, edges, weights)
    if equal:
        return np.histogram(x, len(edges) - 1, tuple(map(_number, more[:2])), weights=weights)[0]
    return np.histogram(x, edges, weights=weights)[0]


def _counted_on_device(xp: Any, x: Array, edges: Array, weights: Array | None) -> Any:
    """CuPy's histogram counts a weighted NaN in the first bin, and widens the last for integers."""
    x, edges = (
        each.astype(np.result_type(x.dtype, edges.dtype), copy=False) for each in (x, edges)
    )
    bins = (edges.searchsorted(x, "right") - (x == edges[-1])).ravel()

    def count(*terms: Array) -> Any:
        return xp.bincount(bins, *(each.ravel() for each in terms), minlength=len(edges) + 1)[1:-1]

    if weights is None:
        return count()
    if weights.dtype.kind != "c":
        return count(weights)
    found = count(weights.real).astype(weights.dtype)
    found.imag = count(weights.imag)
    return found


def _joint_rule(*specs: Spec, ndim: int) -> Rule:
    edges, weights = specs[ndim : 2 * ndim], specs[2 * ndim :]
    np.bincount([0], *map(sample, weights))  # Raises for weights that are not real numbers.
    operands = [*"i" * ndim, *[[None]] * ndim, *"i" * len(weights)]
    return _counting(operands, [each.shape[0] - 1 for each in edges], np.dtype(float))


@blockwise("joint_histogram", _joint_rule, writes=(), aliases=())
def joint_histogram_p(context: KernelContext, *blocks: Array, ndim: int) -> Any:
    """The operands are the points' `ndim` coordinates, as many edges, and any weights."""
    points, edges = context.xp.stack(blocks[:ndim], axis=1), list(blocks[ndim : 2 * ndim])
    return context.xp.histogramdd(
        points, edges, weights=blocks[-1] if blocks[2 * ndim :] else None
    )[0]


def _bincount_rule(x: ArraySpec, *weights: Spec, length: int) -> Rule:
    dtype = np.bincount(*(sample(each, min(x.shape[0], 1)) for each in (x, *weights))).dtype
    return _counting(["i"] * (1 + len(weights)), [length], dtype)


@blockwise("bincount", _bincount_rule, writes=(), aliases=())
def bincount_p(context: KernelContext, x: Array, *weights: Array, length: int) -> Any:
    """Every element lies in `range(length)`."""
    return context.xp.bincount(x, *weights, minlength=length)
