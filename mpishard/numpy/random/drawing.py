"""Has the ranks make one of NumPy's draws, and moves the generator on as NumPy would."""

from __future__ import annotations

from contextlib import nullcontext
from functools import cache
from math import prod
from threading import RLock
from typing import Any

import numpy as np
from numpy.random import RandomState

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import operand
from mpishard.arrays.core.creation import shard
from mpishard.executor.context import current
from mpishard.layout.box import Shape
from mpishard.layout.sharding import default_dim
from mpishard.layout.spec import ArraySpec
from mpishard.numpy.sizes import home, home_dim, split_along
from mpishard.numpy.starting import make_ready
from mpishard.ops.core import WEAK_TYPES, bind
from mpishard.ops.creation.basic import empty_p
from mpishard.ops.random.methods import methods_of
from mpishard.ops.random.sampler import NumpyDraw, shares_words, varies
from mpishard.ops.random.states import (
    BIT_GENERATORS,
    Source,
    bits_of,
    new_source,
    packed,
    skip_uniforms,
    unpack,
)
from mpishard.ops.random.streams import can_jump, numpy_draw_p, numpy_uniform_p

_FEW = 1 << 14
"""Parameters with up to so many elements are checked here, and sent to every rank."""
_MOST_RUNS = 4
"""For one rank. Each costs a jump."""
_REENTRANT = type(RLock())


def on_ranks(
    source: Source, name: str, shape: Shape, arguments: dict[str, Any]
) -> ShardedArray | None:
    """None, with nothing drawn, if the draw cannot be cut up or NumPy refuses its arguments.

    The shape lacks the last dimension of a method that gives rows. Arrays may be sharded.
    """
    bits, legacy = bits_of(source), isinstance(source, RandomState)
    if BIT_GENERATORS.get(type(bits).__name__) is not type(bits):
        return None
    try:
        draw, values = _described(type(bits).__name__, legacy, name, arguments)
        spread = np.broadcast_shapes(*map(np.shape, values)) if varies(draw, values) else ()
        checked = prod(spread) <= _FEW and not any(type(x) is ShardedArray for x in values)
        if np.broadcast_shapes(spread, shape) != shape or not _is_divisible(draw, values):
            return None
        trial = _trial(draw, values, arguments, (spread or (1,)) if checked else None)
    except (TypeError, ValueError, OverflowError):
        return None
    if spread and shares_words(name, trial.dtype):
        return None
    row = trial.shape[-1:] if draw.signature.gives_rows else ()
    make_ready()
    dim = _dim_to_split(shape, row)
    spec = ArraySpec(shape + row, trial.dtype, split_along(dim))
    if spread:
        values = [shard(x) if np.size(x) > _FEW and type(x) is np.ndarray else x for x in values]
    # In older releases of NumPy, setting a state would wait for ever for a lock that is held.
    with bits.lock if isinstance(bits.lock, _REENTRANT) else nullcontext():
        operands = packed(source), *map(operand, values)
        if checked and can_jump(draw):
            out = bind(numpy_uniform_p, *operands, spec=spec, draw=draw)
            skip_uniforms(bits, prod(shape), spec.dtype)
        else:
            out = bind(empty_p, spec=spec)
            unpack(source, bind(numpy_draw_p, out, *operands, draw=draw))
    found = ShardedArray(out)
    return found if dim == home_dim(spec.shape) else found.reshard(home(spec.shape))


def _described(
    bits: str, legacy: bool, name: str, arguments: dict[str, Any]
) -> tuple[NumpyDraw, list[Any]]:
    """The parameters are operands, so that the call stays the same when they change."""
    names = (*methods_of(legacy)[name].names, "p")
    operands = {k: _numbers(v) for k, v in arguments.items() if k in names and v is not None}
    options = tuple((k, v) for k, v in arguments.items() if k not in (*operands, "dtype"))
    if not all(v is None or type(v) in (bool, int, float, str) for _, v in options):
        raise TypeError("these options cannot travel")
    return NumpyDraw(bits, legacy, name, tuple(operands), options), list(operands.values())


def _numbers(value: Any) -> Any:
    if type(value) in WEAK_TYPES:
        return value
    array = value if type(value) is ShardedArray else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError("these are not real numbers")
    return array if array.ndim else array[()]


def _is_divisible(draw: NumpyDraw, values: list[Any]) -> bool:
    if draw.signature.broadcasts:
        return True
    if any(type(each) is ShardedArray for each in values):
        return False
    if draw.method == "multivariate_normal":  # BLAS rounds a row by where it lies in the product.
        return False
    if draw.method == "multinomial":  # A `Generator` broadcasts these, in a way of its own.
        return [np.ndim(each) for each in values] == [0, 1]
    return ("method", "count") not in draw.options  # It goes on shuffling one pool for all rows.


def _trial(
    draw: NumpyDraw, values: list[Any], arguments: dict[str, Any], size: Shape | None
) -> Any:
    """NumPy checks the arguments, and shows the dtype. Without a size, it sees no array's elements."""
    if size is None:
        values = [np.empty(0, x.dtype) if np.ndim(x) else x for x in values]
    method = getattr(_spare_source(draw.legacy), draw.method)
    return method(**arguments | dict(zip(draw.names, values)), size=size)


@cache
def _spare_source(legacy: bool) -> Source:
    return new_source("PCG64", legacy)


def _dim_to_split(shape: Shape, row: Shape) -> int:
    """The one along which the array is to lie, unless that cuts rows, or the stream into many runs."""
    dim = home_dim(shape + row)
    if dim < len(shape) and prod(shape[:dim]) <= _MOST_RUNS:
        return dim
    return default_dim(current().default_mesh, shape)
