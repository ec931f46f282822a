"""Cuts a rank's share of a sweep into tiles that need nothing of each other. Pure.

A core needs only the rank's own elements, and works on them in place, while the halo travels. There
is one for each thread. A rim finishes the elements beside a core, on copies of all that it needs.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise, product

from mpishard.layout.box import Box, around, hull, overlap, shifted, size_of
from mpishard.ops.loops.calls import Call, Operand
from mpishard.ops.loops.codegen.nest import NARROW
from mpishard.ops.loops.sweeps.dependences import EVERYTHING, NOTHING, Dependences, Regions
from mpishard.ops.loops.sweeps.sweep import Access, Stage
from mpishard.ops.sharding.fetch import LEAST_SPARED_BYTES


class Tile:
    def __init__(
        self, plan: Dependences, regions: Sequence[Regions], held: Sequence[Box], is_core: bool
    ) -> None:
        """`held` is the box of each field that the rank has an array for."""
        self._plan, self._sweep, self._regions, self.is_core = plan, plan.sweep, regions, is_core
        parts = [
            (number, *part)
            for number in range(len(plan.sweep.stages))
            for part in self._parts(number)
        ]
        used = {x.field for _, stage, _ in parts for x in (*stage.reads, *stage.writes)}
        self.private: dict[int, Box] = {}
        """The fields for which it has arrays of its own, and their boxes."""
        for n in sorted(used):
            box, is_written = self.box(n, "touched"), n in plan.written
            is_held = all(overlap(a, b) == a for a, b in zip(box, held[n]))
            is_apart = plan.sweep.fields[n].role == "temporary" or plan.sweep.is_total(n)
            if (is_apart or not is_core) if is_written else not is_held:
                self.private[n] = box
        self._boxes = [self.private.get(n, box) for n, box in enumerate(held)]
        self.calls = [self._call(*part) for part in parts]

    def box(self, field: int, which: str) -> Box:
        """One of the field's `Regions`."""
        box = list(self._plan.boxes[field])
        for regions, dim in zip(self._regions, self._sweep.fields[field].dims):
            if dim is not None:
                box[dim] = getattr(regions, which)[field]
        return tuple(box)

    def _parts(self, number: int) -> Iterator[tuple[Stage, Box]]:
        """Boxes with an interval along each axis. What another tile counts is left out of totals."""
        stage, sweep = self._sweep.stages[number], self._sweep
        kept = [n for n, each in enumerate(stage.writes) if not sweep.is_total(each.field)]
        outputs = tuple(stage.loop.outputs[n] for n in kept)
        uncounted = stage._replace(
            loop=stage.loop._replace(outputs=outputs), writes=tuple(stage.writes[n] for n in kept)
        )
        counted = tuple(each.counted[number] for each in self._regions)
        spans = (
            _images(each.stages[number], stage.length(axis), sweep.periods[axis])
            for axis, each in enumerate(self._regions)
        )
        for box in product(*spans):
            if len(kept) == len(stage.writes):
                yield stage, box
                continue
            if all(inside := tuple(map(overlap, box, counted))):
                yield stage, inside
            yield from ((uncounted, each) for each in around(inside, box) if kept)

    def _call(self, number: int, stage: Stage, box: Box) -> Call:
        sweep, shape = self._sweep, list(stage.shape)
        for dim, elements in zip(stage.dims, box):
            if dim is not None:
                shape[dim] = len(elements)

        def operand(access: Access) -> Operand:
            field = sweep.fields[access.field]
            first = [at - held.start for at, held in zip(access.first, self._boxes[access.field])]
            for dim, elements in zip(field.dims, box):
                if dim is not None:
                    first[dim] += elements.start
            rows = field.dims[0] if sweep.has_strips else None
            return Operand(access.field, access.dims, tuple(first), rows)

        along, start = None, 0
        if sweep.has_strips:
            along, start = stage.dims[0], self._plan.lags[number] + box[0].start
        sides = enumerate(zip(shape, stage.uncut))
        is_edge = any(dim != along and own <= NARROW < uncut for dim, (own, uncut) in sides)
        inputs, outputs = tuple(map(operand, stage.reads)), tuple(map(operand, stage.writes))
        return Call(stage.loop, tuple(shape), inputs, outputs, along, start, is_edge)


def tiles_of(plan: Dependences, rank: int, held: Sequence[Box], threads: int) -> list[Tile]:
    if (blocks := plan.grid.blocks.get(rank)) is None:
        return []
    share = tuple(_share(plan, axis, block) for axis, block in enumerate(blocks))
    if not all(share):
        return []
    core = tuple(
        _core(plan, axis, blocks[axis], each, EVERYTHING) for axis, each in enumerate(share)
    )
    largest = max(size_of(held[n]) * plan.sweep.fields[n].dtype.itemsize for n in range(len(held)))
    cores = [core] if core == share or (all(core) and largest >= LEAST_SPARED_BYTES) else []
    if cores and threads > 1 and plan.sweep.has_strips:
        ends = [core[0].start + len(core[0]) * n // threads for n in range(threads + 1)]
        rooms = pairwise([EVERYTHING.start, *ends[1:-1], EVERYTHING.stop])
        rows = [_core(plan, 0, blocks[0], overlap(core[0], range(*x)), range(*x)) for x in rooms]
        if all(rows) and 4 * sum(map(len, rows)) >= 3 * len(core[0]):
            cores = [(each, *core[1:]) for each in rows]
    rims = [share] if not cores else []
    if cores and share:
        ends = [
            share[0].start,
            *(at for x in cores for at in (x[0].start, x[0].stop)),
            share[0].stop,
        ]
        rims = [(range(a, b), *share[1:]) for a, b in zip(ends[::2], ends[1::2]) if a < b]
        rims += [side for each in cores for side in around(each, (each[0], *share[1:]))]

    def tile(bounds: Box, is_core: bool) -> Tile:
        regions = [plan.regions(axis, *each) for axis, each in enumerate(zip(blocks, bounds))]
        return Tile(plan, regions, held, is_core)

    tiles = [*(tile(each, True) for each in cores), *(tile(each, False) for each in rims)]
    return [each for each in tiles if each.calls]


def _share(plan: Dependences, axis: int, block: int) -> range:
    """All that the block has to finish or count."""
    regions, sweep = plan.regions(axis, block), plan.sweep
    owned = [shifted(regions.targets[n], sweep.fields[n].origins[axis]) for n in plan.lasting]
    counted = [shifted(x, stage.origins[axis]) for x, stage in zip(regions.counted, sweep.stages)]
    return reduce(hull, (*owned, *counted), NOTHING)


def _core(plan: Dependences, axis: int, block: int, bounds: range, room: range) -> range:
    """The part of `bounds` that reads only the block, and uses written fields only within `room`."""
    limits = {}
    for n, field in enumerate(plan.sweep.fields):
        if field.role in ("operand", "result") and field.dims[axis] is not None:
            is_shared = n in plan.written and not plan.sweep.is_total(n)
            own = shifted(room, -field.origins[axis]) if is_shared else EVERYTHING
            limits[n] = overlap(field.owned(axis, block), own)
    while bounds:
        touched = plan.regions(axis, block, bounds).touched
        excess = [
            (x.start - y.start, y.stop - x.stop) for n, x in limits.items() if (y := touched[n])
        ]
        low, high = map(max, zip((0, 0), (0, 0), *excess))
        if not (low or high):
            break
        bounds = range(bounds.start + low, bounds.stop - high)
    return bounds


def _images(span: range, length: int, period: int | None) -> list[range]:
    """The parts of a span that a stage has."""
    if period in (None, length) or not span:
        return [span] if span else []
    assert period
    starts = range(span.start - span.start % period, span.stop, period)
    return [each for at in starts if (each := overlap(span, range(at, at + length)))]


def copies(source: Box, target: Box, shape: Sequence[int]) -> Iterator[tuple[Box, Box]]:
    """Where two boxes of a field have the same elements, in any period: as seen from each corner."""
    pairs = [
        [
            (shifted(shared, -have.start - by), shifted(shared, -want.start))
            for by in range((want.start - have.stop) // n * n, want.stop - have.start, n)
            if (shared := overlap(shifted(have, by), want))
        ]
        for have, want, n in zip(source, target, shape)
    ]
    for each in product(*pairs):
        yield tuple(a for a, _ in each), tuple(b for _, b in each)
