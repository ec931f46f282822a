"""Histograms and counts. The results are replicated on all ranks."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import unless_none, zero_element
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, lifted, sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import cast
from mpishard.arrays.core.views import along, with_ndim
from mpishard.arrays.numpy.bin_widths import distance, estimator
from mpishard.arrays.reducing import complain
from mpishard.layout.sharding import Sharding
from mpishard.layout.splits import everybody
from mpishard.ops.core.complaints import warn
from mpishard.ops.reduce.histograms import bincount_p, edges_p, histogram_p, joint_histogram_p


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x, extras = _data(a, bins, weights)
    edges, limits = _bins(x, bins, range, weighted=bool(extras))
    counts = _replicated(apply(histogram_p, x, edges, *limits, *extras, equal=bool(limits)))
    if density:
        counts = counts / cast(edges[1:] - edges[:-1], float) / counts.sum()
    return counts, edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    x, extras = _data(a, bins, weights)
    return _bins(x, bins, range, weighted=bool(extras))[0]


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    columns = _coordinates(sample, weights)
    ndim = len(columns)
    bins = bins if _length(bins) is not None else [bins] * ndim
    range = [None] * ndim if range is None else range
    for name, each in (("bins", bins), ("range", range)):
        if len(each) != ndim:
            raise ValueError(
                f"{name} has {len(each)} entries, but the points have {ndim} coordinates."
            )
    edges = [
        _given_edges(x, each)
        if np.ndim(each)
        else _equal_edges(x, each, _limits(x, ends), joint=True)
        for x, each, ends in zip(columns, bins, range)
    ]
    extras = _weights(weights, columns[0])
    counts = _replicated(apply(joint_histogram_p, *columns, *edges, *extras, ndim=ndim))
    if density:
        total = counts.sum()
        for dim, each in enumerate(edges):
            counts = counts / (each[1:] - each[:-1])[(..., *[None] * (ndim - 1 - dim))]
        counts = counts / total
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, ...]:
    if _length(bins) not in (None, 1, 2):
        bins = [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = sharded(x, weights)
    np.bincount(zero_element(x))  # Raises as it would for the array.
    if (length := operator.index(minlength)) < 0:
        raise ValueError(f"minlength must not be negative, but is {length}.")
    if x.size:
        if x.dtype.kind == "i" and (least := x.min()) < 0:
            raise ValueError(f"bincount takes no negative numbers, but the array has {least}.")
        length = max(length, int(x.max()) + 1)
    return _replicated(apply(bincount_p, x, *_weights(weights, x), length=length))


def _data(a: Any, bins: Any, weights: Any) -> tuple[ShardedArray, list[Any]]:
    x = sharded(a, bins, weights)
    if x.dtype == bool:
        warn("Converting input from bool to uint8 for compatibility.")
        x = cast(x, np.uint8)
    return x, _weights(weights, x)


def _weights(weights: Any, x: ShardedArray) -> list[Any]:
    """As operands: none or one."""
    if weights is None:
        return []
    weights = arraylike(weights)
    if weights.shape != x.shape:
        raise ValueError(f"the weights have shape {weights.shape}, but the data have {x.shape}.")
    return [weights]


def _coordinates(sample: Any, weights: Any) -> list[ShardedArray]:
    """From points in rows, or from a sequence of coordinates."""
    if hasattr(sample, "shape"):
        x = sharded(sample, weights)
        columns = (
            [along(x, 1, dim) for dim in range(x.shape[1])] if x.ndim == 2 else [with_ndim(x, 1)]
        )
    else:
        columns = lifted(*sample, *unless_none(weights))[: len(sample)]
        if not any(each.ndim for each in columns):
            columns = [sharded(sample, weights)]
    shapes = [each.shape for each in columns]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1:
        raise ValueError(f"the coordinates must be 1-D and equally long, but have shapes {shapes}.")
    dtype = np.result_type(*(each.dtype for each in columns))
    return [cast(each, dtype) for each in columns]


def _bins(x: ShardedArray, bins: Any, ends: Any, weighted: bool) -> tuple[Any, Sequence[Any]]:
    """The edges, and the range if the bins are equal."""
    if not isinstance(bins, str) and np.ndim(bins):
        return _given_edges(x, bins), ()
    low, high = limits = _limits(x, ends)
    if isinstance(bins, str):
        width_for = estimator(bins)
        if weighted:
            raise TypeError(
                f"bins={bins!r} takes no weights.\nGive the number of bins, or the edges."
            )
        _equal_edges(x, 1, limits)  # Raises unless the range is finite and in order.
        low, high = (low - 0.5, high + 0.5) if low == high else limits
        inside = x if ends is None else x[(x >= low) & (x <= high)]
        width = width_for(inside) if inside.size else 0
        bins = int(np.ceil(distance(low, high) / width)) if width else 1
    return _equal_edges(x, bins, limits), limits


def _limits(x: ShardedArray, ends: Any) -> tuple[Any, Any]:
    if ends is None:
        return (x.min(), x.max()) if x.size else (0, 1)
    low, high = ends
    return low, high


def _equal_edges(x: ShardedArray, bins: Any, limits: tuple[Any, Any], joint: bool = False) -> Any:
    if (count := operator.index(bins)) < 1:
        raise ValueError(f"the number of bins must be positive, but is {count}.")
    no_elements = lifted(np.empty(0, x.dtype), x)[0]
    return _replicated(apply(edges_p, no_elements, *limits, count=count, joint=joint))


def _given_edges(x: ShardedArray, bins: Any) -> ShardedArray:
    edges = _replicated(lifted(bins, x)[0])
    if edges.ndim != 1:
        raise ValueError(f"the edges of bins must be 1-D, but have shape {edges.shape}.")
    complain(edges[:-1] > edges[1:], "the edges of bins must not decrease.", ValueError)
    return edges


def _length(bins: Any) -> int | None:
    return len(bins) if isinstance(bins, Sequence) or np.ndim(bins) else None


def _replicated(x: ShardedArray) -> ShardedArray:
    """On the ranks outside the data's mesh too."""
    everywhere = Sharding(everybody(x.mesh))
    return x if x.sharding == everywhere else x.reshard(everywhere)
