"""Running results of a ufunc along an axis, and its reductions of segments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import splits_of
from mpishard.ops.comm.movement import moves, resharded
from mpishard.ops.core import Plan, Primitive, Routine, Spec, guarded
from mpishard.ops.reduce.reductions import ASSOCIATIVE, check_on_device, one_per_block
from mpishard.ops.sharding.blockwise import KernelContext, blockwise, blockwise_plan
from mpishard.ops.sharding.partition import partition
from mpishard.ops.sharding.rule import Rule


def _scan(context: KernelContext, ufunc: np.ufunc, x: Array, axis: int, dtype: Any) -> Any:
    if context.xp is np:
        return ufunc.accumulate(x, axis, dtype)
    combine, dtype = getattr(context.xp, ufunc.__name__), context.results[0].spec.dtype
    if ufunc in (np.add, np.multiply):
        return combine.accumulate(x, axis=axis, dtype=dtype)
    rows, reach = x.astype(dtype).swapaxes(0, axis), 1
    while reach < len(rows):  # CuPy has no such scan, so double what each element has taken in.
        rows[reach:] = combine(rows[:-reach], rows[reach:])
        reach *= 2
    return rows.swapaxes(0, axis)


def _plan(x: ArraySpec, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Plan:
    """Of a split axis, only the blocks' totals move, unless the order of the work matters.

    A block's carry is bit for bit the last row before it, so sums of positive elements never fall.
    """
    check_on_device(x, ufunc, "accumulate")
    dims, found = range(len(x.shape)), ufunc.accumulate(np.empty(0, x.dtype), 0, dtype).dtype
    whole = Rule([dims], [dims], [found], whole=[axis], may_raise=ufunc is np.power)

    def part(rule: Rule, operand: ArraySpec, kernel: Callable[..., Any]) -> Plan:
        return blockwise_plan(partition("scan", rule, (operand,)), kernel)

    def scan(context: KernelContext, block: Array) -> Any:
        return _scan(context, ufunc, block, axis, dtype)

    def with_total(context: KernelContext, block: Array) -> tuple[Any, Any]:
        return (rows := scan(context, block)), rows[(*[slice(None)] * axis, slice(-1, None))].copy()

    if ufunc not in ASSOCIATIVE or not splits_of(x)[axis].axes:
        return part(whole, x, scan)
    own = part(Rule([dims], [dims, one_per_block(len(dims), (axis,))], [found] * 2), x, with_total)
    result, totals = own.results
    assert isinstance(totals, ArraySpec)
    # What comes before each block. The first block's entry means nothing.
    carries = part(whole, totals, lambda context, t: context.xp.roll(scan(context, t), 1, axis))

    def prepare(place: Place) -> Routine:
        scan_blocks, scan_totals = own.prepare(place), carries.prepare(place)
        combine = getattr(place.buffers.xp, ufunc.__name__)

        def run(operands: tuple[Any, ...]) -> Any:
            block, ends = scan_blocks(operands)
            carry = resharded(scan_totals((ends,)), totals.sharding).local
            due = block.local.size and block.frame.box[axis].start
            guarded(place, False, lambda: due and combine(carry, block.local, out=block.local))
            return block

        return run

    return Plan(result, prepare, lambda: [*carries.steps, *moves(carries.result, totals)])


scan_p = Primitive("scan", _plan, writes=(), aliases=())


def _segments_rule(x: ArraySpec, starts: Spec, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Rule:
    check_on_device(x, ufunc, "reduceat")
    dims, found = range(len(x.shape)), ufunc.reduceat(np.ones(1, x.dtype), [0], 0, dtype)
    result = ["segment" if dim == axis else dim for dim in dims]
    return Rule([dims, ["segment"]], [result], [found.dtype], whole=["segment"], may_raise=True)


@blockwise("reduce_segments", _segments_rule, writes=(), aliases=())
def segments_p(
    context: KernelContext, x: Array, starts: Array, *, ufunc: np.ufunc, axis: int, dtype: Any
) -> Any:
    if context.xp is np:
        return ufunc.reduceat(x, starts, axis, dtype)
    if ((starts < 0) | (starts >= x.shape[axis])).any():
        raise IndexError(f"an index is out of bounds in reduceat [0, {x.shape[axis]})")
    rows = x.astype(context.results[0].spec.dtype, copy=False).swapaxes(0, axis)
    return _segments_on_device(context.xp, ufunc, rows, starts.astype(np.intp)).swapaxes(0, axis)


def _segments_on_device(xp: Any, ufunc: np.ufunc, rows: Array, starts: Array) -> Any:
    """A segment takes in one stretch for each bit of its length.

    CuPy subtracts running sums instead, so that one NaN or large element spoils all later segments.
    """
    combine, totals, at = getattr(xp, ufunc.__name__), rows[starts], starts + 1
    left = xp.maximum(xp.concatenate([starts[1:], xp.full(1, len(rows), np.intp)]) - at, 0)
    for bit in range(int(left.max()).bit_length()):
        if bit:  # Each row now stands for twice as many.
            rows = combine(rows[: -(1 << bit - 1)], rows[1 << bit - 1 :])
        taken = left & (1 << bit)
        more = combine(totals, rows[xp.minimum(at, len(rows) - 1)])
        totals = xp.where(taken.reshape(-1, *[1] * (rows.ndim - 1)), more, totals)
        at += taken
    return totals
