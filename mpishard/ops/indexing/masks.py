"""Selects by a mask, which leaves the selected elements on the ranks that own them.

The mask covers the dimensions from `axis` on, and only the first of those is split. The operand
`lead` stays where it is. `mask_offsets` counts what each block has; the others are told the result.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, everybody
from mpishard.ops.core.block import Block, check_complete
from mpishard.ops.core.operands import Spec, spec_of
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.sharding.blockwise import BlockwisePlan, KernelContext
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Derived, Offsets, Rule
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move

_INTP = np.dtype(np.intp)


def _divided(x: Spec, mask: Spec, axis: int, lead: int, offsets: Offsets = ()) -> Partition:
    covered = [axis, *[None] * (len(mask.shape) - 1)]
    before, after = range(axis), range(axis + len(covered), len(x.shape))
    result = [*before, Derived(axis, lambda _: offsets), *after]
    rule = Rule([[*before, *covered, *after], covered], [result], [x.dtype])
    return partition("a mask", rule, (x, mask), lead)


@dataclass(frozen=True)
class CountPlan:
    partition: Partition

    @property
    def result(self) -> ArraySpec:
        length = len(self.partition.wanted(1).layout.offsets[0])
        return ArraySpec((length,), _INTP, Sharding(everybody(self.partition.mesh)))

    def routine(self, place: Place) -> Routine:
        place = place_of(self.partition.mesh)
        fetch, holders = Fetch(self.partition, 1, place), self.partition.wanted(1).layout.holders
        speakers = holders.reshape(len(holders), -1)[:, 0].tolist()

        def run(operands: tuple[Any, ...]) -> Offsets:
            mask = fetch(operands[1])
            counts = place.communicator.agree(lambda: int(place.buffers.xp.count_nonzero(mask)))
            return tuple(accumulate((counts[rank] for rank in speakers), initial=0))

        return run


def _plan_count(x: Spec, mask: Spec, *, axis: int, lead: int) -> CountPlan:
    return CountPlan(_divided(x, mask, axis, lead))


def known_offsets(x: Spec, mask: Array, axis: int) -> Offsets:
    """What `mask_offsets` gives for a mask that every rank has, without the ranks."""
    cuts = _divided(x, spec_of(mask), axis, 0).wanted(1).layout.offsets[0]
    counts = (int(np.count_nonzero(mask[start:stop])) for start, stop in pairwise(cuts))
    return tuple(accumulate(counts, initial=0))


def _plan_compress(x: Spec, mask: Spec, *, axis: int, lead: int, offsets: Offsets) -> BlockwisePlan:
    divided = _divided(x, mask, axis, lead, offsets)
    return BlockwisePlan(divided, partial(_compress, axis=axis), view=False)


def _compress(context: KernelContext, x: Array, mask: Array, *, axis: int) -> Array:
    if mask.ndim == 1 < x.ndim and x.flags.c_contiguous:  # Faster, and its result is in C order.
        return x.take(mask.nonzero()[0], axis)
    index: Any = (*[slice(None)] * axis, mask)
    found: Array = x[index]
    return found


def _plan_nonzero(mask: Spec, *, offsets: Offsets) -> BlockwisePlan:
    rule, count = _divided(mask, mask, 0, 0, offsets).rule, len(mask.shape)
    rule = Rule(rule.operands[:1], [*rule.results] * count, [_INTP] * count)
    return BlockwisePlan(partition("nonzero", rule, (mask,), 0), _nonzero, view=False)


def _nonzero(context: KernelContext, mask: Array) -> Any:
    first, *others = mask.nonzero()
    first += context.elements[0].start
    return (first, *others) if others else first


@dataclass(frozen=True)
class ExpandPlan:
    partition: Partition
    axis: int
    result: ArraySpec

    @property
    def steps(self) -> list[Move | Reduce]:
        return self.partition.fetches

    def routine(self, place: Place) -> Routine:
        place = place_of(self.partition.mesh)
        fetches = [Fetch(self.partition, number, place) for number in (1, 2)]

        def run(operands: tuple[Any, ...]) -> Block:
            x: Block = operands[0]
            blocks = [fetch(each) for fetch, each in zip(fetches, operands[1:])]
            mask, values = (b.copy() if place.buffers.overlap(b, x.local) else b for b in blocks)
            x.before_write()
            if x.local.size and values.size:
                x.local[(*[slice(None)] * self.axis, mask)] = values
            return x

        return run


def _plan_expand(
    x: ArraySpec, mask: Spec, values: Spec, *, axis: int, offsets: Offsets
) -> ExpandPlan:
    check_complete(x)
    divided = _divided(x, mask, axis, 0, offsets)
    dims = ["selected" if isinstance(dim, Derived) else dim for dim in divided.rule.results[0]]
    rule = replace(divided.rule, operands=[*divided.rule.operands, dims])
    splits = {**divided.splits, "selected": Split(divided.splits[axis].axes, offsets)}
    return ExpandPlan(Partition(rule, (x, mask, values), divided.mesh, splits), axis, x)


mask_offsets_p = Prepared("mask_offsets", _plan_count)
"""Where each block's share of the selection starts, and where the last ends: Python's integers."""
compress_p = Prepared("compress", _plan_compress)
nonzero_p = Prepared("nonzero", _plan_nonzero)
expand_p = Prepared("expand", _plan_expand)
"""`x[mask] = values`, which have the dtype of `x` and as many dimensions as the selection."""
