"""Writes, or combines by a ufunc, into the elements that arrays of indices select."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import splits_of
from mpishard.ops.core import Plan, Primitive, Spec, check_complete, guarded
from mpishard.ops.core.operands import sharded_among
from mpishard.ops.indexing.lookup import Along, Lookup, around_table
from mpishard.ops.indexing.routing import Router, in_front, routed_steps
from mpishard.ops.indexing.take import check_indices
from mpishard.ops.loops.scalar import KINDS
from mpishard.ops.reduce.reductions import rounds_product
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition

REDUCTIONS = {f: kind for f, kind in KINDS.items() if not f.__name__.startswith("logical")}
_ANY_ORDER = {*REDUCTIONS, np.subtract, np.fmax, np.fmin, np.logical_and, np.logical_or}


def _plan(
    table: ArraySpec,
    *specs: Spec,
    start: int,
    along: Along,
    axes: tuple[int, ...],
    ufunc: np.ufunc | None,
) -> Plan:
    check_complete(table)
    sharded_among((table, *specs))
    lookup = Lookup(table.shape, tuple(spec.shape for spec in specs[: len(axes)]), start, along)
    divided = around_table(lookup, (table, *specs), writes=True)
    dealt = any(divided.splits[dim].axes for dim in lookup.free)
    steps = partial(routed_steps, lookup, divided, dealt)
    return Plan(
        None, lambda _: _Routine(lookup, divided, axes, ufunc, dealt).run, steps, may_raise=True
    )


scatter_p = Primitive("scatter", _plan, writes=(0,), aliases=())
"""`ufunc.at(table, indices, *values)`; without a ufunc, an assignment in which the last point wins.

The values have as many dimensions as the selection.
"""


class _Routine:
    def __init__(
        self,
        lookup: Lookup,
        divided: Partition,
        axes: tuple[int, ...],
        ufunc: np.ufunc | None,
        dealt: bool,
    ) -> None:
        self._lookup, self._axes, self._ufunc, place = lookup, axes, ufunc, place_of(divided.mesh)
        self._place, self._xp = place, place.buffers.xp
        self._fetches = [Fetch(divided, n, place) for n in range(1, len(divided.operands))]
        self._router = router = Router(lookup, divided, place, exchanges=dealt)
        values = divided.operands[1 + len(lookup.indices) :]
        splits = splits_of(divided.wanted(len(self._fetches))) if values else []
        self._varies = any(
            each.length != 1 or each.axes for each in splits[lookup.grid.start : lookup.grid.stop]
        )
        """Unless the values vary from point to point, every rank has them, and none is sent."""
        any_order = ufunc in _ANY_ORDER and not rounds_product(ufunc, divided.operands[0].dtype)
        self._ordered = router.exchanges and self._varies and not any_order
        """Whether points that arrive from other ranks must say where in the grid they were."""
        self._batch_count = 1 if self._ordered and ufunc else router.batch_count
        if ufunc is not None:
            _check_ufunc(self._xp, ufunc, divided.operands[0], values)

    def run(self, operands: tuple[Any, ...]) -> None:
        table, place, count = operands[0], self._place, len(self._axes)
        blocks = [self._xp.asarray(fetch(each)) for fetch, each in zip(self._fetches, operands[1:])]
        check_indices(self._lookup, self._axes, place, operands[1 : 1 + count], blocks[:count])
        table.before_write()
        blocks = [b.copy() if place.buffers.overlap(b, table.local) else b for b in blocks]
        arrivals = self._arrivals(table.local, blocks[:count], blocks[count:])
        with self._router.exchanging():
            for _ in range(0 if 0 in self._lookup.shape else self._batch_count):
                write = partial(self._write, table.local, next(arrivals, []))
                guarded(place, self._ufunc is np.power, write)

    def _arrivals(self, table: Array, indices: list[Array], values: list[Array]) -> Iterator[Any]:
        """For each batch, the rows of this rank's block to write, and their values."""
        router, lookup, xp = self._router, self._lookup, self._xp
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
        return np.int32 if prod(self._lookup.points) < 1 << 31 else np.int64

    def _ordinals(self, batch: range) -> Array:
        """Where the batch's points lie in the whole grid, counted in C order."""
        lookup = self._lookup
        found: Array = self._xp.zeros(len(batch), self._ordinal_dtype)
        for dim, elements in enumerate(self._router.box):
            line = self._xp.arange(elements.start, elements.stop, dtype=self._ordinal_dtype)
            part = self._router.part(line.reshape(lookup.line(dim, len(elements))), batch)
            found = found * lookup.points[dim] + part
        return found

    def _write(self, table: Array, columns: list[Array]) -> None:
        if not (columns and columns[0].size and table.size):
            return
        xp, ufunc = self._xp, self._ufunc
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
