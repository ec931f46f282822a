"""What follows from the order of a sweep's reads and writes, along one axis at a time. Pure."""

from collections.abc import Iterator
from functools import reduce
from math import inf
from typing import Any, NamedTuple

from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, hull, overlap, shifted, whole
from mpishard.layout.lazy import lazy
from mpishard.ops.loops.sweeps.buffering import buffered
from mpishard.ops.loops.sweeps.sweep import Access, Sweep
from mpishard.planner.planning import window_step
from mpishard.planner.steps import Move

NOTHING, EVERYTHING = range(0), range(-(1 << 60), 1 << 60)


class Regions(NamedTuple):
    """What it takes to finish some elements. Around a period, these go on beyond the ends."""

    stages: list[range]
    """What each computes."""
    counted: list[range]
    """The part of that which goes into its totals."""
    targets: list[range]
    """The elements of each field that are finished."""
    needed: list[range]
    """Those that are read as well."""
    touched: list[range]
    """Those that are written as well."""


class _Use(NamedTuple):
    access: Access
    footprint: int
    """A number for its box."""


class Dependences:
    def __init__(self, given: Sweep) -> None:
        self.sweep = sweep = buffered(given)
        self.written = sorted({each.field for stage in sweep.stages for each in stage.writes})
        self.lasting = [n for n in self.written if sweep.fields[n].role != "temporary"]
        numbers: list[dict[Box, int]] = [{} for _ in sweep.fields]
        self._count = 0

        def numbered(field: int, box: Box) -> int:
            self._count += box not in numbers[field]
            return numbers[field].setdefault(box, self._count - 1)

        self._reads, self._writes = (
            [
                [
                    _Use(
                        x, numbered(x.field, x.footprint(stage.shape, sweep.fields[x.field].shape))
                    )
                    for x in (stage.writes if are_writes else stage.reads)
                ]
                for stage in sweep.stages
            ]
            for are_writes in (False, True)
        )
        self.boxes = [tuple(reduce(hull, x) for x in zip(*each)) for each in numbers]
        """For each field, all that the stages use of it."""
        self._wholes = {n: numbered(n, whole(sweep.fields[n].shape)) for n in self.lasting}
        self._overlapping = {
            number: [other for its, other in each.items() if all(map(overlap, box, its))]
            for each in numbers
            for box, number in each.items()
        }
        self._regions: dict[tuple[int, int, range], Regions] = {}

    @lazy
    def grid(self) -> Layout:
        """Says which block each rank has along each axis."""
        mesh, axes = self.sweep.mesh, self.sweep.axes
        offsets = tuple(tuple(range(mesh._size_along(each) + 1)) for each in axes)
        return Layout(mesh, axes, offsets, ((0, 0),) * len(axes))

    def regions(self, axis: int, block: int, bounds: range = EVERYTHING) -> Regions:
        """For what a block owns within these bounds."""
        key = axis, block, bounds
        if key not in self._regions:
            self._regions[key] = self._walked_back(axis, block, bounds)
        return self._regions[key]

    @lazy
    def halos(self) -> dict[int, Move]:
        """By field, what brings every rank the elements that it lacks."""
        found: dict[int, Move] = {}
        for number, field in enumerate(self.sweep.fields):
            if field.role == "operand" and field.layout and any(field.layout.axes):
                windows = tuple(self._windows(number, dim) for dim in range(len(field.shape)))
                ends = [(x, n) for each, n in zip(windows, field.shape) for x in each if x]
                wraps = any(x.start < 0 or x.stop > length for x, length in ends)
                if self._may_lack(number, windows):
                    modes = ("wrap",) * len(windows) if wraps else None
                    layout = field.layout.without_halo()
                    step = window_step(layout, layout, windows, field.dtype, modes)
                    found |= {number: step} if step.route.moves else {}
        self._regions.clear()
        return found

    @lazy
    def lags(self) -> list[int]:
        """For each stage, the strips' row at which it starts: behind all that it must follow."""
        stages, fields = self.sweep.stages, self.sweep.fields
        lags = [stage.origins[0] for stage in stages]
        fronts: dict[tuple[bool, int], float] = {}
        for number in range(len(stages)):
            for first, others in self._conflicts(number):
                front = min([fronts.get(x, inf) for x in others])
                lags[number] = int(max(lags[number], first - front))
            self._note(fronts, number, lags[number], min)
        fronts.clear()
        # A stage that reads no temporary can wait, so that what it writes is kept for less long.
        for number in reversed(range(len(stages))):
            if all(fields[each.field].role != "temporary" for each in stages[number].reads):
                conflicts = self._conflicts(number)
                latest = min(at - max([fronts.get(x, -inf) for x in its]) for at, its in conflicts)
                lags[number] = lags[number] if latest == inf else int(latest)
            self._note(fronts, number, lags[number], max)
        return lags

    @lazy
    def spreads(self) -> dict[int, int]:
        """For each written field, the rows between the first and the last stage that use it."""
        fronts = dict.fromkeys(self.written, NOTHING)
        for number, lag in enumerate(self.lags):
            for _, use, first in self._rows(number):
                field = use.access.field
                fronts[field] = hull(fronts[field], range(first - lag, first - lag + 1))
        return {field: len(each) - 1 for field, each in fronts.items()}

    def _rows(self, stage: int) -> Iterator[tuple[bool, _Use, int]]:
        """Its uses of written fields: whether it writes, and the first row."""
        for writes, uses in enumerate((self._reads[stage], self._writes[stage])):
            for use in uses:
                dim = self.sweep.fields[use.access.field].dims[0]
                if use.access.field in self.written:
                    yield bool(writes), use, 0 if dim is None else use.access.first[dim]

    def _conflicts(self, stage: int) -> Iterator[tuple[int, list[tuple[bool, int]]]]:
        for writes, use, first in self._rows(stage):
            yield (
                first,
                [
                    (x, n)
                    for n in self._overlapping[use.footprint]
                    for x in (True, False)[: 1 + writes]
                ],
            )

    def _note(self, fronts: dict[Any, Any], stage: int, lag: int, choose: Any) -> None:
        for writes, use, first in self._rows(stage):
            if self.sweep.fields[use.access.field].dims[0] is not None:
                key = writes, use.footprint
                fronts[key] = choose(fronts.get(key, first - lag), first - lag)

    def _windows(self, number: int, dim: int) -> tuple[range, ...]:
        field = self.sweep.fields[number]
        assert field.layout
        if dim not in field.dims:
            return (self.boxes[number][dim],)
        if self.sweep.axes[axis := field.dims.index(dim)] and not field.layout.axes[dim]:
            return (range(field.shape[dim]),)
        blocks = range(len(field.layout.offsets[dim]) - 1)
        return tuple(self.regions(axis, block).needed[number] or NOTHING for block in blocks)

    def _may_lack(self, number: int, windows: tuple[tuple[range, ...], ...]) -> bool:
        field = self.sweep.fields[number]
        return any(
            window and overlap(window, field.owned(axis, block)) != window
            for axis, dim in enumerate(field.dims)
            if dim is not None
            for block, window in enumerate(windows[dim])
        )

    def _walked_back(self, axis: int, block: int, bounds: range) -> Regions:
        sweep, period = self.sweep, self.sweep.periods[axis]
        dims = [field.dims[axis] for field in sweep.fields]
        targets, wanted = [NOTHING] * len(dims), [NOTHING] * self._count
        for n in self.lasting:
            if not sweep.is_total(n):
                own, origin = sweep.fields[n].owned(axis, block), sweep.fields[n].origins[axis]
                targets[n] = wanted[self._wholes[n]] = overlap(own, shifted(bounds, -origin))
        needed, touched = list(targets), list(targets)
        spans, counted = [NOTHING] * len(sweep.stages), [NOTHING] * len(sweep.stages)
        for number in reversed(range(len(spans))):
            stage, span = sweep.stages[number], NOTHING
            for (n, _, first), footprint in self._writes[number]:
                if sweep.is_total(n):
                    own = range(*stage.cuts[axis][block : block + 2])
                    counted[number] = overlap(own, shifted(bounds, -stage.origins[axis]))
                    span = hull(span, counted[number])
                    continue
                for other in self._overlapping[footprint]:
                    if wanted[other]:
                        elements = shifted(wanted[other], -first[dims[n]])
                        span = hull(span, _clipped(elements, stage.length(axis), period))
            spans[number] = span
            for (n, _, first), footprint in self._reads[number] if span else ():
                if (dim := dims[n]) is not None:
                    wanted[footprint] = hull(wanted[footprint], shifted(span, first[dim]))
                    needed[n] = hull(needed[n], wanted[footprint])
            for (n, _, first), _ in self._writes[number] if span else ():
                if (dim := dims[n]) is not None:
                    elements = counted[number] if sweep.is_total(n) else span
                    touched[n] = hull(touched[n], shifted(elements, first[dim]))
        return Regions(spans, counted, targets, needed, list(map(hull, touched, needed)))


def _clipped(elements: range, length: int, period: int | None) -> range:
    """From the first to the last of them that a stage of this length has, in any period."""
    if period is None:
        return overlap(elements, range(length))
    start, last = elements.start, elements.stop - 1
    start += period - start % period if start % period >= length else 0
    return range(start, last - max(last % period - length + 1, 0) + 1)
