"""Running results of a ufunc along an axis, and its reductions of segments."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import splits_of
from mpishard.ops.comm.movement import resharded
from mpishard.ops.core.bind import Primitive
from mpishard.ops.core.block import Block
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.operands import Spec
from mpishard.ops.core.primitive import Prepared
from mpishard.ops.reduce.reductions import ASSOCIATIVE, check_on_device, one_per_block
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule
from mpishard.planner.planning import plan
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move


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


def _whole_rule(x: ArraySpec, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Rule:
    check_on_device(x, ufunc, "accumulate")
    dims, found = range(len(x.shape)), ufunc.accumulate(np.empty(0, x.dtype), 0, dtype)
    return Rule([dims], [dims], [found.dtype], whole=[axis], may_raise=ufunc is np.power)


@blockwise("scan_whole_axis", _whole_rule)
def _whole_p(context: KernelContext, x: Array, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Any:
    return _scan(context, ufunc, x, axis, dtype)


def _blocks_rule(x: ArraySpec, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Rule:
    whole = _whole_rule(x, ufunc=ufunc, axis=axis, dtype=dtype)
    totals = one_per_block(len(x.shape), (axis,))
    return Rule(whole.operands, [*whole.results, totals], [*whole.dtypes] * 2)


@blockwise("scan_blocks", _blocks_rule)
def _blocks_p(
    context: KernelContext, x: Array, *, ufunc: np.ufunc, axis: int, dtype: Any
) -> tuple[Any, Any]:
    """Each block's own scan, and its last row: the block's total."""
    found = _scan(context, ufunc, x, axis, dtype)
    return found, found[(*[slice(None)] * axis, slice(-1, None))].copy()


@blockwise("scan_carries", _whole_rule)
def _carries_p(
    context: KernelContext, totals: Array, *, ufunc: np.ufunc, axis: int, dtype: Any
) -> Any:
    """What comes before each block. The first block's entry means nothing."""
    return context.xp.roll(_scan(context, ufunc, totals, axis, dtype), 1, axis)


def _in_blocks(x: ArraySpec, ufunc: np.ufunc, axis: int) -> bool:
    return ufunc in ASSOCIATIVE and bool(splits_of(x)[axis].axes)


def _scan_rule(x: Block, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Any:
    if _in_blocks(x.spec, ufunc, axis):
        return _blocks_p.rule(x, ufunc=ufunc, axis=axis, dtype=dtype)[0]
    return _whole_p.rule(x, ufunc=ufunc, axis=axis, dtype=dtype)


def _scan_kernel(x: Block, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Any:
    """Only the blocks' totals move.

    A block's carry is bit for bit the last row before it, so sums of positive elements never fall.
    """
    parameters = {"ufunc": ufunc, "axis": axis, "dtype": dtype}
    if not _in_blocks(x.spec, ufunc, axis):
        return _whole_p.run((x,), parameters)
    found, totals = _blocks_p.run((x,), parameters)
    carries = resharded(_carries_p.run((totals,), parameters), totals.spec.sharding)

    def carry() -> None:
        if found.local.size and found.frame.box[axis].start:
            combine = getattr(x.place.buffers.xp, ufunc.__name__)
            combine(carries.local, found.local, out=found.local)

    guarded(x.place, False, carry)
    return found


def scan_steps(x: ArraySpec, *, ufunc: np.ufunc, axis: int, dtype: Any) -> list[Move | Reduce]:
    def planned(part: Prepared, operand: ArraySpec) -> Any:
        return part.plan(operand, ufunc=ufunc, axis=axis, dtype=dtype)

    if not _in_blocks(x, ufunc, axis):
        return list(planned(_whole_p, x).steps)
    totals = planned(_blocks_p, x).result[1]
    carries = planned(_carries_p, totals)
    dealing = plan(totals.shape, totals.dtype, carries.result.sharding, totals.sharding)
    return [*carries.steps, *dealing.steps]


class _Scan(Primitive):
    def run(self, operands: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        """Without the rule, which would plan again what the steps have planned."""
        return _scan_kernel(*operands, **parameters)


scan_p = _Scan("scan", _scan_rule, lambda _, x, **given: _scan_kernel(x, **given))


def _segments_rule(x: ArraySpec, starts: Spec, *, ufunc: np.ufunc, axis: int, dtype: Any) -> Rule:
    check_on_device(x, ufunc, "reduceat")
    dims, found = range(len(x.shape)), ufunc.reduceat(np.ones(1, x.dtype), [0], 0, dtype)
    result = ["segment" if dim == axis else dim for dim in dims]
    return Rule([dims, ["segment"]], [result], [found.dtype], whole=["segment"], may_raise=True)


@blockwise("reduce_segments", _segments_rule)
def segments_p(
    context: KernelContext, x: Array, starts: Array, *, ufunc: np.ufunc, axis: int, dtype: Any
) -> Any:
    if context.xp is np:
        return ufunc.reduceat(x, starts, axis, dtype)
    if ((starts < 0) | (starts >= x.shape[axis])).any():
        raise IndexError(f"an index is out of bounds in add.reduceat [0, {x.shape[axis]})")
    return context.xp.add.reduceat(x, starts, axis=axis, dtype=dtype)
