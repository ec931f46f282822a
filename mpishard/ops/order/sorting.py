"""Sorts along a dimension: within blocks where lanes are whole, and else by one exact exchange."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.comm.team import Team
from mpishard.ops.core import Block, Frame, primitive
from mpishard.ops.order.lanes import arranged, laid_out, lane_steps, team_of
from mpishard.ops.order.records import comparable
from mpishard.ops.order.splitters import divide, splitters
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule

INDEX = np.dtype(np.intp)


def _sort_rule(x: ArraySpec, *, axis: int, **_: Any) -> ArraySpec:
    spec = arranged(x, (axis,))
    mesh, splits = spec.sharding.mesh, splits_of(spec)
    splits[axis] = Split.balanced(mesh, splits[axis].axes, spec.shape[axis])
    return assembled(mesh, splits, spec.dtype)


def _argsort_rule(x: ArraySpec, *, axis: int, **_: Any) -> ArraySpec:
    return _sort_rule(x, axis=axis)._replace(dtype=INDEX)


def _steps(x: ArraySpec, *, axis: int, **_: Any) -> Any:
    return lane_steps(x, (axis,), exchanges=True)


@primitive("sort", _sort_rule, _steps, writes=(), aliases=())
def sort_p(
    result: ArraySpec,
    x: Block,
    *,
    axis: int,
    stable: bool = False,
    fields: tuple[str, ...] = (),
    kth: tuple[int, ...] = (),
) -> Block:
    """Records are compared by `fields` first. With `kth`, a partition there is enough."""
    frame, source = Frame.of(result), laid_out(x, arranged(x.spec, (axis,)))
    keys, team = _by_fields(source.local, fields), team_of(source, (axis,))
    # Equal integers, strings and times cannot be told apart.
    kind: Any = "stable" if stable and keys.dtype.kind in "fcV" else None
    if team is not None:
        work = partial(_sorted_lane, team, offsets=result.layout.offsets[axis], kind=kind)
        keys = _each_lane(work, keys, axis, frame, keys.dtype)
    else:
        on_host = x.place.device == "cpu"
        keys = copied(x.place.buffers, keys) if source is x or not on_host else keys
        if kth and keys.size and on_host:  # CuPy's partition leaves a NaN anywhere.
            keys.partition(kth, axis)
        else:
            keys.sort(axis, kind)
    return frame.wrap(keys.view(result.dtype) if result.dtype.names else keys)


@primitive("argsort", _argsort_rule, _steps, writes=(), aliases=())
def argsort_p(
    result: ArraySpec,
    x: Block,
    *,
    axis: int,
    fields: tuple[str, ...] = (),
    kth: tuple[int, ...] = (),
) -> Block:
    """Always stable, so that the answer does not depend on the layout."""
    frame, source = Frame.of(result), laid_out(x, arranged(x.spec, (axis,)))
    keys, team = _by_fields(source.local, fields), team_of(source, (axis,))
    if team is not None:
        start, offsets = source.frame.box[axis].start, result.layout.offsets[axis]
        work = partial(_order_of_lane, team, offsets=offsets, start=start)
        return frame.wrap(_each_lane(work, keys, axis, frame, INDEX))
    partly = kth and keys.size and x.place.device == "cpu"
    order = keys.argpartition(kth, axis) if partly else _order(x.place.buffers, keys, axis)
    return frame.wrap(frame.own(order, ()))


def _blocks_rule(x: ArraySpec) -> ArraySpec:
    axes = tuple(name for names in x.sharding.axes for name in names)
    sizes = np.ones((), np.int64)
    for offsets in x.layout.offsets:
        sizes = np.multiply.outer(sizes, np.diff(offsets))
    split = Split(axes, tuple(accumulate(sizes.ravel().tolist(), initial=0)))
    return assembled(x.sharding.mesh, [split], x.dtype)


@primitive("blocks_in_line", _blocks_rule, writes=(), aliases=())
def blocks_in_line_p(result: ArraySpec, x: Block) -> Block:
    """The flattened blocks end to end: a `ravel` that moves nothing, but in another order."""
    return Frame.of(result).wrap(copied(x.place.buffers, x.local).reshape(-1))


@blockwise("sort_blocks", lambda x: Rule(["i"], ["i"], [x.dtype]), writes=(), aliases=())
def sort_blocks_p(context: KernelContext, x: Array) -> Array:
    """Sorts each block of a vector by itself."""
    keys = copied(context.buffers, x)
    keys.sort()
    return keys


@blockwise(
    "sort_blocks_stably", lambda x: Rule(["i"], ["i", "i"], [x.dtype, INDEX]), writes=(), aliases=()
)
def sort_blocks_stably_p(context: KernelContext, x: Array) -> tuple[Array, Array]:
    """Also gives where in the vector each key was."""
    order = _order(context.buffers, x)
    return x[order], order + context.elements["i"].start


def copied(buffers: Buffers, elements: Array) -> Array:
    """In C order and in pooled memory, to be sorted in place."""
    copy = buffers.empty(elements.shape, elements.dtype)
    copy[...] = elements
    if buffers.xp is not np and copy.dtype.kind == "f":
        # CuPy sorts by bits, so a NaN with the sign bit, as 0 / 0 may give, would come first.
        buffers.xp.copyto(copy, np.nan, where=buffers.xp.isnan(copy))
    return copy


def _order(buffers: Buffers, keys: Array, axis: int = -1) -> Array:
    return (keys if buffers.xp is np else copied(buffers, keys)).argsort(axis, "stable")


def _by_fields(elements: Array, fields: tuple[str, ...]) -> Array:
    return elements.view(comparable(elements.dtype, fields)) if elements.dtype.names else elements


def _each_lane(
    work: Callable[[Array], Array], keys: Array, axis: int, frame: Frame, dtype: np.dtype[Any]
) -> Array:
    buffers = frame.place.buffers
    lanes = buffers.xp.moveaxis(keys, axis, -1)
    if prod(lanes.shape[:-1]) == 1:
        return work(lanes.reshape(-1)).reshape(frame.shape)
    elements = buffers.empty(frame.shape, dtype)
    for lane in np.ndindex(lanes.shape[:-1]):  # Few, or they would be whole.
        buffers.xp.moveaxis(elements, axis, -1)[lane] = work(lanes[lane])
    return elements


def _sorted_lane(team: Team, keys: Array, offsets: tuple[int, ...], kind: Any) -> Array:
    keys, targets = copied(team.buffers, keys), np.array(offsets[1:-1])
    if kind is None:
        cuts = divide(team, keys, targets, offsets[-1]).cuts
    else:
        keys.sort(kind=kind)
        cuts = splitters(team, keys, targets).cuts
    keys = team.exchange(cuts, len(keys)).forth(keys)
    keys.sort(kind=kind)
    return keys


def _order_of_lane(team: Team, keys: Array, offsets: tuple[int, ...], start: int) -> Array:
    order = _order(team.buffers, keys)
    keys = _taken(team.buffers, keys, order)
    order += start
    exchange = team.exchange(splitters(team, keys, np.array(offsets[1:-1])).cuts, len(keys))
    # One at a time, so that each frees its source.
    keys = exchange.forth(keys)
    order = exchange.forth(order)
    merger = _order(team.buffers, keys)
    del keys
    return _taken(team.buffers, order, merger)


def _taken(buffers: Buffers, elements: Array, order: Array) -> Array:
    """`elements[order]` in pooled memory. NumPy would fill a copy of it first, to check the bounds."""
    if buffers.xp is not np:
        return elements[order]
    return elements.take(order, out=buffers.empty(order.shape, elements.dtype), mode="clip")
