"""Reads the elements that arrays of indices select."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import index_of, shape_of, size_of, stretch, whole
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import rank_count
from mpishard.ops.core.block import Block, Frame
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.operands import Spec, bytes_of, sharded_among
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.indexing.lookup import Along, Lookup, around_table, owning_axes, point_splits
from mpishard.ops.indexing.routing import Router, in_front
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import REPLICATION_LIMIT, Partition, partition
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move


@dataclass(frozen=True)
class TakePlan:
    lookup: Lookup
    partition: Partition
    axes: tuple[int, ...]

    @property
    def result(self) -> ArraySpec:
        return self.partition.result(0)

    @property
    def steps(self) -> list[Move | Reduce]:
        return self.partition.fetches

    def routine(self, place: Place) -> Routine:
        return _Routine(self, place_of(self.partition.mesh)).run


def _plan(*specs: Spec, start: int, along: Along, axes: tuple[int, ...]) -> TakePlan:
    """A table that is no larger than a rank's share of the work travels to the indices."""
    table, *indices = specs
    ranks = rank_count(sharded_among(specs)[0].sharding.mesh)
    lookup = Lookup(table.shape, tuple(spec.shape for spec in indices), start, along)
    share = (prod(lookup.shape) * table.dtype.itemsize + sum(map(bytes_of, indices))) // ranks
    split = [n for n, spec in enumerate(indices, 1) if point_splits(lookup, spec)]
    rule = lookup.rule(table.dtype)
    if split and bytes_of(table) <= min(share, REPLICATION_LIMIT):
        lead = next((n for n in split if specs[n].shape == lookup.points), None)
        divided = partition("take", rule, specs, lead)
    elif isinstance(table, ArraySpec) and owning_axes(lookup, table):
        divided = around_table(lookup, specs, writes=False)
    else:
        divided = partition("take", rule, specs)
    return TakePlan(lookup, divided, axes)


take_p = Prepared("take", _plan)
"""The operands are the table and the indices. `Lookup` explains the parameters."""


def check_indices(
    lookup: Lookup, axes: tuple[int, ...], place: Place, operands: Any, blocks: list[Array]
) -> None:
    """Raises on every rank. Plain indices need no message for that, since all ranks have them."""
    sharded = any(type(each) is Block for each in operands)
    guarded(place, sharded, lambda: lookup.check(blocks if sharded else operands, axes))


class _Routine:
    def __init__(self, plan: TakePlan, place: Place) -> None:
        divided = plan.partition
        self._plan, self._place, self._frame = plan, place, Frame.of(plan.result)
        self._fetches = [Fetch(divided, n, place) for n in range(len(divided.operands))]
        self._router = Router(plan.lookup, divided, place, exchanges=True)

    def run(self, operands: tuple[Any, ...]) -> Block:
        lookup, place, frame = self._plan.lookup, self._place, self._frame
        table, *indices = (fetch(each) for fetch, each in zip(self._fetches, operands))
        check_indices(lookup, self._plan.axes, place, operands[1:], indices)
        if self._router.member is None or 0 in lookup.shape:
            return Block(frame.spec)
        coordinates = lookup.coordinates(place.buffers.xp, table, indices)
        if self._router.exchanges:
            return self._ask_owners(table, coordinates)
        if 0 in frame.shape:
            return Block(frame.spec)
        if len(coordinates) == 1 and table.flags.c_contiguous:  # Else `take` would copy the table.
            found = table.take(coordinates[0].astype("intp", copy=False), lookup.start)
        else:
            found = table[(*[slice(None)] * lookup.start, *coordinates, ...)]
        return frame.wrap(frame.own(found, [table]))

    def _ask_owners(self, table: Array, coordinates: list[Array]) -> Block:
        router, result = self._router, Block(self._frame.spec)
        out = in_front(result.local, self._plan.lookup.grid)
        for batch in router.batches(router.batch_count):
            members, rows = router.locate(table, coordinates, batch)
            exchange, order = router.connect(members)
            elements, index = router.rows_of(table, exchange.forth(rows[order]))
            answers = exchange.back(self._place.buffers.xp.ascontiguousarray(elements[index]))
            found = self._place.buffers.empty(answers.shape, answers.dtype)
            found[order] = answers
            for box in stretch(whole(shape_of(router.box)), batch.start, batch.stop):
                target, count = out[index_of(box)], size_of(box)
                target[...], found = found[:count].reshape(target.shape), found[count:]
        return result
