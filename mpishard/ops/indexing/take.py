"""Reads the elements that arrays of indices select."""

from functools import partial
from math import prod
from typing import Any

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import index_of, shape_of, size_of, stretch, whole
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import rank_count
from mpishard.ops.core import Block, Frame, Plan, Primitive, Spec, guarded
from mpishard.ops.core.operands import bytes_of, sharded_among
from mpishard.ops.indexing.lookup import Along, Lookup, around_table, owning_axes, point_splits
from mpishard.ops.indexing.routing import Router, in_front, routed_steps
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import REPLICATION_LIMIT, Partition, partition


def _plan(*specs: Spec, start: int, along: Along, axes: tuple[int, ...]) -> Plan:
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
    steps = partial(routed_steps, lookup, divided, exchanges=True)
    return Plan(
        divided.result(0), lambda _: _Routine(lookup, divided, axes).run, steps, may_raise=True
    )


take_p = Primitive("take", _plan, writes=(), aliases=())
"""The operands are the table and the indices. `Lookup` explains the parameters."""


def check_indices(
    lookup: Lookup, axes: tuple[int, ...], place: Place, operands: Any, blocks: list[Array]
) -> None:
    """Raises on every rank. Plain indices need no message for that, since all ranks have them."""
    sharded = any(type(each) is Block for each in operands)
    guarded(place, sharded, lambda: lookup.check(blocks if sharded else operands, axes))


class _Routine:
    def __init__(self, lookup: Lookup, divided: Partition, axes: tuple[int, ...]) -> None:
        self._lookup, self._axes, self._frame = lookup, axes, Frame.of(divided.result(0))
        self._place = place = place_of(divided.mesh)
        self._fetches = [Fetch(divided, n, place) for n in range(len(divided.operands))]
        self._router = Router(lookup, divided, place, exchanges=True)

    def run(self, operands: tuple[Any, ...]) -> Block:
        table, *indices = (fetch(each) for fetch, each in zip(self._fetches, operands))
        check_indices(self._lookup, self._axes, self._place, operands[1:], indices)
        with self._router.exchanging():
            return self._taken(table, indices)

    def _taken(self, table: Any, indices: list[Array]) -> Block:
        lookup, place, frame = self._lookup, self._place, self._frame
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
        out = in_front(result.local, self._lookup.grid)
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
