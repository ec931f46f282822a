"""Choices and permutations. The draw gives positions, and the elements follow by indexing."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import holds_sharded, sharded
from mpishard.numpy.calls import fresh
from mpishard.numpy.random.drawing import on_ranks
from mpishard.numpy.random.routing import by_numpy, is_large, numpys, resolved, shape_for
from mpishard.ops.random.states import Source


def choice(source: Source, a: Any, size: Any, **options: Any) -> Any:
    pool, shape = resolved(a), None if size is None else shape_for(size)
    is_sharded = type(pool) is ShardedArray and pool.ndim > 0
    if not (is_sharded or (shape and is_large(shape))):
        return by_numpy(source, "choice", a, size, **options)
    pool = pool if is_sharded else np.asarray(pool)
    if pool.dtype.hasobject or (pool.ndim > 1 and "axis" not in options):
        return by_numpy(source, "choice", a, size, **options)
    axis = normalize_axis_index(options.get("axis", 0), pool.ndim) if pool.ndim else 0
    count = pool.shape[axis] if pool.ndim else pool.item()
    if not count:  # NumPy words its refusal by the kind of argument.
        return by_numpy(source, "choice", a, size, **options)
    options.pop("axis", None)
    if options["p"] is not None:
        options["p"] = np.asarray(options["p"])  # Its sums must be taken in NumPy's order.
    positions: Any = None
    if shape and is_large(shape) and options["replace"]:
        positions = on_ranks(source, "choice", shape, {"a": count, **options})
    if positions is None:
        positions = numpys(source, "choice")(count, size, **options)
    return fresh(_taken(pool, positions, axis) if pool.ndim else positions)


def permutation(source: Source, x: Any, *axis: Any) -> Any:
    if not _has_rows(array := resolved(x)):
        return by_numpy(source, "permutation", x, *axis)
    return fresh(_permuted(source, array, *axis))


def shuffle(source: Source, x: Any, *axis: Any) -> None:
    if _has_rows(array := resolved(x)) and x.flags.writeable:
        x[...] = fresh(_permuted(source, array, *axis))
    else:
        by_numpy(source, "shuffle", x, *axis)


def _has_rows(x: Any) -> bool:
    """Else the positions would take as much room on the controller as the elements do."""
    return type(x) is ShardedArray and x.ndim > 1 and x.size > 0


def _permuted(source: Source, x: ShardedArray, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    return _taken(x, numpys(source, "permutation")(x.shape[axis]), axis)


def _taken(pool: Any, positions: Any, axis: int) -> Any:
    if type(positions) is np.ndarray and not positions.ndim and pool.ndim == 1:
        return np.array(pool[positions.item()], pool.dtype)  # As NumPy does for `size=()`.
    return np.take(sharded(pool, positions) if holds_sharded(positions) else pool, positions, axis)
