"""Writes, or combines by a ufunc, into the elements that arrays of indices select."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import splits_of
from mpishard.ops.core.block import Block, check_complete
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.operands import Spec, sharded_among
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.indexing.lookup import Along, Lookup, around_table
from mpishard.ops.indexing.routing import Router, in_front
from mpishard.ops.indexing.take import check_indices
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move

REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "product",
    np.maximum: "max",
    np.minimum: "min",
    np.bitwise_and: "bitwise_and",
    np.bitwise_or: "bitwise_or",
    np.bitwise_xor: "bitwise_xor",
}
_ANY_ORDER = {*REDUCTIONS, np.subtract, np.fmax, np.fmin, np.logical_and, np.logical_or}


@dataclass(frozen=True)
class ScatterPlan:
    lookup: Lookup
    partition: Partition
    axes: tuple[int, ...]
    ufunc: np.ufunc | None
    result: ArraySpec

    @property
    def steps(self) -> list[Move | Reduce]:
        return self.partition.fetches

    def routine(self, place: Place) -> Routine:
        return _Routine(self, place_of(self.partition.mesh)).run


def _plan(
    table: ArraySpec,
    *specs: Spec,
    start: int,
    along: Along,
    axes: tuple[int, ...],
    ufunc: np.ufunc | None,
) -> ScatterPlan:
    check_complete(table)
    sharded_among((table, *specs))
    lookup = Lookup(table.shape, tuple(spec.shape for spec in specs[: len(axes)]), start, along)
    divided = around_table(lookup, (table, *specs), writes=True)
    return ScatterPlan(lookup, divided, axes, ufunc, table)


scatter_p = Prepared("scatter", _plan)
"""`ufunc.at(table, indices, *values)`; without a ufunc, an assignment in which the last point wins.

The values have as many dimensions as the selection.
"""


class _Routine:
    def __init__(self, plan: ScatterPlan, place: Place) -> None:
        divided, lookup, ufunc = plan.partition, plan.lookup, plan.ufunc
        self._plan, self._place, self._xp = plan, place, place.buffers.xp
        self._fetches = [Fetch(divided, n, place) for n in range(1, len(divided.operands))]
        dealt = any(divided.splits[dim].axes for dim in lookup.free)
        self._router = router = Router(lookup, divided, place, exchanges=dealt)
        values = divided.operands[1 + len(lookup.indices) :]
        splits = splits_of(divided.wanted(len(self._fetches))) if values else []
        self._varies = any(
            each.length != 1 or each.axes for each in splits[lookup.grid.start : lookup.grid.stop]
        )
        """Unless the values vary from point to point, every rank has them, and none is sent."""
        self._ordered = router.exchanges and self._varies and ufunc not in _ANY_ORDER
        """Whether points that arrive from other ranks must say where in the grid they were."""
        self._batch_count = 1 if self._ordered and ufunc else router.batch_count
        if ufunc is not None:
            _check_ufunc(self._xp, ufunc, plan.result, values)

    def run(self, operands: tuple[Any, ...]) -> Block:
        table: Block = operands[0]
        plan, place, count = self._plan, self._place, len(self._plan.axes)
        blocks = [self._xp.asarray(fetch(each)) for fetch, each in zip(self._fetches, operands[1:])]
        check_indices(plan.lookup, plan.axes, place, operands[1 : 1 + count], blocks[:count])
        table.before_write()
        if 0 in plan.lookup.shape:
            return table
        blocks = [b.copy() if place.buffers.overlap(b, table.local) else b for b in blocks]
        arrivals = self._arrivals(table.local, blocks[:count], blocks[count:])
        for _ in range(self._batch_count):
            write = partial(self._write, table.local, next(arrivals, []))
            guarded(place, plan.ufunc is np.power, write)
        return table

    def _arrivals(self, table: Array, indices: list[Array], values: list[Array]) -> Iterator[Any]:
        """For each batch, the rows of this rank's block to write, and their values."""
        router, lookup, xp = self._router, self._plan.lookup, self._xp
        if router.member is None:
            return
        coordinates = lookup.coordinates(xp, table, indices)
        values = [in_front(each, lookup.grid) for each in values]
        first: Any = (*[0] * len(lookup.grid), ...)
        constants = [] if self._varies else [each[first] for each in values]
        latest = None
        if self._ordered and self._batch_count > 1:
            rows_held = prod(table.shape[dim] for dim in lookup.addressed)
            latest = xp.zeros(rows_held, self._ordinal_dtype)
        for batch in router.batches(self._batch_count):
            members, rows = router.locate(table, coordinates, batch)
            columns = [rows, *(router.part(each, batch) for each in values if self._varies)]
            if router.exchanges:
                exchange, order = router.connect(members)
                columns += [self._ordinals(batch)] if self._ordered else []
                columns = [exchange.forth(xp.ascontiguousarray(each[order])) for each in columns]
            elif router.is_split:
                columns = [each[members == router.member] for each in columns]
            if self._ordered:
                ordinals = columns.pop()
                if latest is None:
                    kept = xp.argsort(ordinals, kind="stable")
                else:
                    xp.maximum.at(latest, columns[0], ordinals)
                    kept = latest[columns[0]] == ordinals
                columns = [each[kept] for each in columns]
            yield columns + constants

    @property
    def _ordinal_dtype(self) -> type:
        return np.int32 if prod(self._plan.lookup.points) < 1 << 31 else np.int64

    def _ordinals(self, batch: range) -> Array:
        """Where the batch's points lie in the whole grid, counted in C order."""
        lookup = self._plan.lookup
        found: Array = self._xp.zeros(len(batch), self._ordinal_dtype)
        for dim, elements in enumerate(self._router.box):
            line = self._xp.arange(elements.start, elements.stop, dtype=self._ordinal_dtype)
            part = self._router.part(line.reshape(lookup.line(dim, len(elements))), batch)
            found = found * lookup.points[dim] + part
        return found

    def _write(self, table: Array, columns: list[Array]) -> None:
        if not (columns and columns[0].size and table.size):
            return
        xp, ufunc = self._xp, self._plan.ufunc
        if ufunc is None and xp is not np and self._varies:  # CuPy lets any of the repeats win.
            last = len(columns[0]) - 1 - xp.unique(columns[0][::-1], return_index=True)[1]
            columns = [each[last] for each in columns]
        elements, index = self._router.rows_of(table, columns[0])
        if ufunc is None:
            elements[index] = columns[1]
        else:
            apply_at(xp, ufunc, elements, index, *columns[1:])


def apply_at(xp: Any, ufunc: np.ufunc, elements: Array, index: Any, *values: Array) -> None:
    """`ufunc.at`, on the host or a GPU."""
    if xp is np:
        ufunc.at(elements, index, *values)
    elif ufunc is np.add and elements.dtype.kind == "c":  # CuPy has no atomic complex numbers.
        xp.add.at(elements.real, index, values[0].real)
        xp.add.at(elements.imag, index, values[0].imag)
    elif ufunc is np.subtract:  # CuPy adds in more dtypes than it subtracts in.
        apply_at(xp, np.add, elements, index, -values[0].astype(elements.dtype))
    else:
        try:
            getattr(xp, ufunc.__name__).at(elements, index, *values)
        except (NotImplementedError, AttributeError):
            raise TypeError(
                f"CuPy has no {ufunc.__name__}.at for {elements.dtype}.\n"
                "Use add, maximum or minimum on 32 or 64 bits, or a mesh on the host."
            ) from None


def _check_ufunc(xp: Any, ufunc: np.ufunc, table: Spec, values: tuple[Spec, ...]) -> None:
    """Only some ranks may have points, but all must learn that the dtypes do not fit."""
    elements, *others = (xp.ones(1, spec.dtype) for spec in (table, *values))
    with np.errstate(all="ignore"):
        apply_at(xp, ufunc, elements, xp.zeros(1, np.intp), *others)
