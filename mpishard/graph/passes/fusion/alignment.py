"""Finds the axes along which statements can run together, and puts their sweep together."""

from collections.abc import Container, Sequence
from math import prod
from typing import Any

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Instruction, Value
from mpishard.graph.passes.fusion.building import THIN, Statement
from mpishard.graph.passes.fusion.views import broadcast
from mpishard.graph.passes.rewriting import place_in
from mpishard.layout.box import longest
from mpishard.ops.loops.sweeps.fused import fused_p
from mpishard.ops.loops.sweeps.sweep import Access, Dims, Field, Stage, Sweep

_SHALLOWEST, _DEEPEST = 4, 16
"""Bounds on the depth of the halo that a sweep may have."""
_ROWS_PER_DEPTH = 16
"""A rank computes about as many of its neighbours' rows again as the halo is deep."""
_CACHED_BYTES = 4 << 20
_LONG = 32


class _Misfit(Exception):
    pass


def leads_of(statement: Statement) -> list[int | None]:
    """The dimensions of its first array along which strips may go, the best first.

    Strips along the last would take a few bytes from each of many rows.
    """
    shape = _anchor(statement).field.spec.shape
    long = [dim for dim, length in enumerate(shape) if length >= _LONG]
    dims = sorted(range(len(shape)), key=lambda dim: -min(shape[dim], _LONG))
    return [*(dim for dim in dims if dim < len(shape) - 1 or long in ([], [dim])), None]


def _anchor(statement: Statement) -> Access:
    stored = (x for x, how in zip(statement.writes, statement.loop.outputs) if not how.reduction)
    return next(stored, None) or broadcast(Value(statement.space), statement.shape)


class Alignment:
    """After a statement has been refused, it is of no more use."""

    def __init__(self, first: Statement, lead: int | None, aliases: AliasAnalysis) -> None:
        self._first, self._lead, self._aliases, self._anchor = first, lead, aliases, _anchor(first)
        strips = [] if lead is None else [self._anchor.field.spec.layout.axes[lead]]
        self._axes = list(dict.fromkeys((*strips, *first.division.splits)))
        self.statements: list[Statement] = []
        self.is_full = False
        """Whether the refused statement would only have made it too deep."""
        self._stages: list[Stage] = []
        self._fields: list[Field] = []
        """Each has its value for a source."""
        self._numbers: dict[Value, list[int]] = {}
        self._sharing: dict[Value, set[int]] = {}
        """The fields in each root's memory."""
        self._depths: dict[int, list[tuple[int, int]]] = {}
        """For each written field and each axis, how far to either side its elements come from."""
        self._made: set[Value] = set()
        self._wrapped: list[set[int]] = [set() for _ in self._axes]
        """Along each axis, the lengths around which written fields are read."""

    def takes(self, statement: Statement) -> bool:
        try:
            self._add(statement)
        except _Misfit:
            return False
        self.statements.append(statement)
        return True

    def instruction(self, lasting: Container[Value]) -> Instruction:
        """A new value that is not `lasting` never reaches memory."""
        operands, results, fields = dict[Value, int](), dict[Value, int](), []
        for each in self._fields:
            value = each.source
            if value in self._made and value not in lasting and None not in each.dims:
                fields.append(each._replace(role="temporary", source=None, layout=None))
                continue
            if value in self._made:
                fields.append(
                    each._replace(role="result", source=results.setdefault(value, len(results)))
                )
            else:
                fields.append(each._replace(source=operands.setdefault(value, len(operands))))
        sweep = Sweep(
            self._first.division.mesh,
            tuple(self._axes),
            self._lead is not None,
            tuple(min(each, default=None) for each in self._wrapped),
            tuple(fields),
            tuple(self._stages),
            tuple(self._aliased()),
        )
        written = (self._fields[n].source for n in self._depths)
        parameters: dict[str, Any] = {
            "sweep": sweep,
            "space": max((x.space for x in self.statements), key=lambda x: x.layout.largest_block),
            "results": tuple(value.spec for value in results),
            "writes": tuple(operands[value] for value in written if value in operands),
        }
        return Instruction(fused_p, tuple(operands), parameters, tuple(results), self._first.site)

    def _add(self, statement: Statement) -> None:
        (mesh, splits), first = statement.division, self._first
        alike = (mesh, splits.keys()) == (first.division.mesh, first.division.splits.keys())
        if not alike or place_in(statement.space) is not place_in(first.space):
            raise _Misfit
        dims = tuple(splits[x][0] if x else self._along_strips(statement) for x in self._axes)
        if not _are_distinct(dims):
            raise _Misfit
        if self._would_stride(statement, dims):
            raise _Misfit
        origins = self._origins(statement)
        self._made.update(statement.results)
        before = set(self._depths)
        writes = []
        for access, how in zip(statement.writes, statement.loop.outputs):
            writes.append(found := self._placed(access, statement, dims, origins))
            if None in self._fields[found.field].dims and not how.reduction:
                raise _Misfit
        reads = [self._placed(each, statement, dims, origins) for each in statement.reads]
        lengths = [1 if dim is None else statement.shape[dim] for dim in dims]
        cuts = tuple(splits[x][1] if x else (0, n) for x, n in zip(self._axes, lengths))
        stage = Stage(statement.loop, statement.shape, (*reads,), (*writes,), dims, origins, cuts)
        depths = [self._depth(stage, axis, before) for axis in range(len(dims))]
        for each in writes:
            old = self._depths.get(each.field, depths)
            self._depths[each.field] = [
                (max(a, c), max(b, d)) for (a, b), (c, d) in zip(old, depths)
            ]
        if self._stages:
            totals = (n for n in before if None in self._fields[n].dims)
            if self._aliased() or {*totals} & {x.field for x in (*reads, *writes)}:
                raise _Misfit
            self._check_periods()
            if any(sum(each) > 2 * self._deepest(axis) for axis, each in enumerate(depths)):
                self.is_full = True
                raise _Misfit
        self._stages.append(stage)

    def _would_stride(self, statement: Statement, dims: Dims) -> bool:
        """As when a factor for each column comes first, and then the array that it multiplies."""
        anchor = _anchor(statement)
        if self._lead is None or dims[0] is None or dims[0] not in anchor.dims:
            return False
        is_larger = prod(statement.shape) > THIN * prod(self._first.shape)
        return is_larger and anchor.dims.index(dims[0]) not in leads_of(statement)

    def _along_strips(self, statement: Statement) -> int | None:
        """The loop's dimension along an axis that is not split."""
        for access in (*statement.writes, *statement.reads):
            for number in self._depths.keys() & self._numbers.get(access.field, ()):
                if (dim := self._fields[number].dims[0]) is not None:
                    return access.dims[dim]
        anchor = _anchor(statement)
        if self._lead is None or len(anchor.dims) != len(self._anchor.dims):
            raise _Misfit
        return anchor.dims[self._lead]

    def _origins(self, statement: Statement) -> tuple[int, ...]:
        """Beside the first field that it shares with earlier ones, best a written one."""
        accesses = (*statement.writes, *statement.reads)
        known = [(n, x) for x in accesses for n in self._numbers.get(x.field, ())]
        known.sort(key=lambda pair: pair[0] not in self._depths)
        return tuple(
            next(
                (
                    self._fields[n].origins[axis] + access.first[dim]
                    for n, access in known
                    if (dim := self._fields[n].dims[axis]) is not None
                ),
                0,
            )
            for axis in range(len(self._axes))
        )

    def _placed(
        self, access: Access, statement: Statement, dims: Dims, origins: tuple[int, ...]
    ) -> Access:
        """A value that is read along different axes is several fields."""
        value = access.field
        layout = statement.division.layout_of(value.spec)

        def runs_along(own: int | None, dim: int | None) -> bool:
            return dim is None or dim not in access.dims if own is None else access.dims[own] == dim

        for number in self._numbers.get(value, ()):
            if all(map(runs_along, self._fields[number].dims, dims)):
                return access._replace(field=number)
        found: list[int | None] = []
        for axes, dim in zip(self._axes, dims):
            own = None
            if axes and layout and axes in layout.axes:
                own = layout.axes.index(axes)
            elif dim is not None:
                own = access.dims.index(dim) if dim in access.dims else None
            elif not axes and len(access.dims) == len(self._anchor.dims):
                assert self._lead is not None
                is_free = access.dims[self._lead] is None and not (
                    layout and layout.axes[self._lead]
                )
                own = self._lead if is_free else None
            found.append(own)
        if not _are_distinct(found):
            raise _Misfit
        corner = tuple(0 if d is None else at - access.first[d] for d, at in zip(found, origins))
        spec, number = value.spec, len(self._fields)
        self._fields.append(
            Field(spec.shape, spec.dtype, "operand", value, (*found,), corner, layout)
        )
        self._numbers.setdefault(value, []).append(number)
        self._sharing.setdefault(self._aliases.root(value), set()).add(number)
        return access._replace(field=number)

    def _aliased(self) -> list[int]:
        groups = (
            x for x in self._sharing.values() if len(x) > 1 and not x.isdisjoint(self._depths)
        )
        return [n for group in groups for n in sorted(group - self._depths.keys()) or group]

    def _depth(self, stage: Stage, axis: int, written: Container[int]) -> tuple[int, int]:
        low = high = 0
        for read in stage.reads:
            field = self._fields[read.field]
            if (dim := field.dims[axis]) is None:
                continue
            elements = read.box(stage.shape)[dim]
            if read.field in written and (elements.start < 0 or elements.stop > field.shape[dim]):
                self._wrapped[axis].add(field.shape[dim])
            by = field.origins[axis] + elements.start - stage.origins[axis]
            by *= (
                stage.length(axis) > THIN or abs(by) > 2 * THIN
            )  # A boundary is far from most cuts.
            below, above = self._depths[read.field][axis] if read.field in written else (0, 0)
            low, high = max(low, below - by), max(high, above + by)
        return low, high

    def _check_periods(self) -> None:
        for axis, lengths in enumerate(self._wrapped):
            for field in self._fields if lengths else ():
                if (dim := field.dims[axis]) is not None:
                    is_inside = field.source in self._made and field.shape[dim] < min(lengths)
                    if len(lengths) > 1 or not (is_inside or field.shape[dim] in lengths):
                        raise _Misfit

    def _deepest(self, axis: int) -> int:
        limits = [_DEEPEST]
        if axes := self._axes[axis]:
            blocks = (longest(each.division.splits[axes][1]) for each in self.statements)
            limits.append(max(blocks) // _ROWS_PER_DEPTH)
        if axis == 0 and self._lead is not None:
            kept = (x for x in self._fields if x.source not in self._made)
            limits.append(_CACHED_BYTES // max(1, sum(map(_row_bytes, kept))))
        return max(min(limits), _SHALLOWEST)


def _are_distinct(dims: Sequence[int | None]) -> bool:
    return len({*dims} - {None}) == len(dims) - dims.count(None)


def _row_bytes(field: Field) -> int:
    block = map(longest, field.layout.offsets) if field.layout else field.shape
    row = prod(length for dim, length in enumerate(block) if dim != field.dims[0])
    return 0 if field.dims[0] is None else row * field.dtype.itemsize
