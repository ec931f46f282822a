"""Selects by a mask, which leaves the selected elements on the ranks that own them.

The mask covers the dimensions from `axis` on, and only the first of those is split. The operand
`lead` stays where it is. `mask_offsets` counts what each block has; the others are told the result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split
from mpishard.ops.core import ArrayValue, Plain, Plan, Primitive, Routine, Spec, spec_of
from mpishard.ops.sharding.blockwise import KernelContext, blockwise_plan
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Derived, Offsets, Rule

_INTP = np.dtype(np.intp)


def _divided(x: Spec, mask: Spec, axis: int, lead: int, offsets: Offsets = ()) -> Partition:
    covered = [axis, *[None] * (len(mask.shape) - 1)]
    before, after = range(axis), range(axis + len(covered), len(x.shape))
    result = [*before, Derived(axis, lambda _: offsets), *after]
    rule = Rule([[*before, *covered, *after], covered], [result], [x.dtype])
    return partition("a mask", rule, (x, mask), lead)


def _plan_count(x: Spec, mask: Spec, *, axis: int, lead: int) -> Plan:
    def prepare(_: Place) -> Routine:
        place = place_of(divided.mesh)
        fetch, speakers = Fetch(divided, 1, place), holders.reshape(len(holders), -1)[:, 0].tolist()

        def run(operands: tuple[Any, ...]) -> Offsets:
            mask = fetch(operands[1])
            counts = place.communicator.agree(lambda: int(place.buffers.xp.count_nonzero(mask)))
            return tuple(accumulate((counts[rank] for rank in speakers), initial=0))

        return run

    divided = _divided(x, mask, axis, lead)
    holders = divided.wanted(1).layout.holders
    return Plan(Plain((len(holders) + 1,), _INTP), prepare)


def _staged_count(bind: Callable[..., Any], x: Any, mask: Any, *, axis: int, lead: int) -> Any:
    """A mask that every rank has can be counted without the ranks."""
    if isinstance(mask, ArrayValue):
        return bind(mask_offsets_p, x, mask, axis=axis, lead=lead)
    cuts = _divided(spec_of(x), spec_of(mask), axis, 0).wanted(1).layout.offsets[0]
    counts = (int(np.count_nonzero(mask[start:stop])) for start, stop in pairwise(cuts))
    return tuple(accumulate(counts, initial=0))


def _plan_compress(x: Spec, mask: Spec, *, axis: int, lead: int, offsets: Offsets) -> Plan:
    divided = _divided(x, mask, axis, lead, offsets)
    return blockwise_plan(divided, partial(_compress, axis=axis))


def _compress(context: KernelContext, x: Array, mask: Array, *, axis: int) -> Array:
    if mask.ndim == 1 < x.ndim and x.flags.c_contiguous:  # Faster, and its result is in C order.
        return x.take(mask.nonzero()[0], axis)
    index: Any = (*[slice(None)] * axis, mask)
    found: Array = x[index]
    return found


def _plan_nonzero(mask: Spec, *, offsets: Offsets) -> Plan:
    rule, count = _divided(mask, mask, 0, 0, offsets).rule, len(mask.shape)
    rule = Rule(rule.operands[:1], [*rule.results] * count, [_INTP] * count)
    return blockwise_plan(partition("nonzero", rule, (mask,), 0), _nonzero)


def _nonzero(context: KernelContext, mask: Array) -> Any:
    first, *others = mask.nonzero()
    first += context.elements[0].start
    return (first, *others) if others else first


def _plan_expand(x: ArraySpec, mask: Spec, values: Spec, *, axis: int, offsets: Offsets) -> Plan:
    divided = _divided(x, mask, axis, 0, offsets)
    dims = ["selected" if isinstance(dim, Derived) else dim for dim in divided.rule.results[0]]
    rule = Rule([*divided.rule.operands, dims], [], [])
    splits = {**divided.splits, "selected": Split(divided.splits[axis].axes, offsets)}
    divided = Partition(rule, (x, mask, values), divided.mesh, splits)
    return blockwise_plan(divided, partial(_expand, axis=axis), written=0)


def _expand(context: KernelContext, x: Any, mask: Array, values: Array, *, axis: int) -> None:
    if values.size:
        x[(*[slice(None)] * axis, mask)] = values


mask_offsets_p = Primitive(
    "mask_offsets",
    _plan_count,
    writes=(),
    aliases=(),
    needs_values="a shape that depends on the data",
    staged=_staged_count,
    scope="service",
)
"""Where each block's share of the selection starts, and where the last ends: Python's integers."""
compress_p = Primitive("compress", _plan_compress, writes=(), aliases=())
nonzero_p = Primitive("nonzero", _plan_nonzero, writes=(), aliases=())
expand_p = Primitive("expand", _plan_expand, writes=(0,), aliases=())
"""`x[mask] = values`, which have the dtype of `x` and as many dimensions as the selection."""
