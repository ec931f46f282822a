"""Rewrites a sweep's stages so that each can run on any part of its elements, and in place."""

from dataclasses import replace
from itertools import pairwise, product
from typing import Any

from mpishard.layout.box import Box, around, overlap, shape_of, size_of, whole
from mpishard.layout.reductions import identity
from mpishard.ops.loops.loop import Input, Loop, Output
from mpishard.ops.loops.scalar import KINDS
from mpishard.ops.loops.sweeps.sweep import Access, Field, Stage, Sweep


def buffered(sweep: Sweep) -> Sweep:
    """No stage of the result reads the neighbours of what it writes, or wraps but along an axis."""
    rewriter = _Rewriter(sweep)
    hazards = [_hazards(stage, sweep.fields) for stage in sweep.stages]
    last = {field: number for number, fields in enumerate(hazards) for field in fields}
    for number, stage in enumerate(sweep.stages):
        rewriter.take(stage, {field: number < last[field] for field in hazards[number]})
    fields = tuple(rewriter.fields)
    stages = (part for stage in rewriter.stages for part in _unwrapped(stage, fields))
    return replace(sweep, fields=fields, stages=tuple(stages))


def _hazards(stage: Stage, fields: tuple[Field, ...]) -> set[int]:
    def footprint(access: Access) -> Box:
        return access.footprint(stage.shape, fields[access.field].shape)

    return {
        write.field
        for write in stage.writes
        for read in stage.reads
        if read.field == write.field and read != write
        if all(map(overlap, footprint(read), footprint(write)))
    }


class _Rewriter:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self.fields, self.stages = sweep, list(sweep.fields), list[Stage]()
        self._homes: dict[int, int] = {}
        """The temporaries that hold some fields' elements for the time being."""

    def take(self, stage: Stage, hazards: dict[int, bool]) -> None:
        """`hazards` says of each field that it reads beside its writes whether a later stage does too.

        Two such steps go to a temporary and back. A lone one is copied back.
        """
        reads, writes, copies = tuple(map(self._at_home, stage.reads)), [], []
        for write, output in zip(stage.writes, stage.loop.outputs):
            number, field, box = write.field, self.fields[write.field], write.box(stage.shape)
            if output.reduction and not self._sweep.is_total(number):
                start = identity(KINDS[output.reduction], field.dtype)[()]
                nowhere = (None,) * len(field.dims)
                constant = self._new(Field((), field.dtype, "constant", start, nowhere, ()))
                self.stages.append(self._copy(constant, number, box))
            if number not in hazards:
                writes.append(self._at_home(write))
            elif number in self._homes or (
                hazards[number] and 2 * size_of(box) > size_of(whole(field.shape))
            ):
                if (old := self._homes.pop(number, number)) == number:
                    self._homes[number] = self._temporary(field)
                writes.append(self._at_home(write))
                rest = around(box, whole(field.shape))
                copies += [self._copy(old, writes[-1].field, each) for each in rest]
            else:
                writes.append(write._replace(field=self._temporary(field)))
                copies.append(self._copy(writes[-1].field, number, box))
        loop = stage.loop._replace(predicate=None) if hazards else stage.loop
        self.stages += [stage._replace(loop=loop, reads=reads, writes=tuple(writes)), *copies]

    def _at_home(self, access: Access) -> Access:
        return access._replace(field=self._homes.get(access.field, access.field))

    def _new(self, field: Field) -> int:
        self.fields.append(field)
        return len(self.fields) - 1

    def _temporary(self, like: Field) -> int:
        return self._new(like._replace(role="temporary", source=None, layout=None))

    def _copy(self, source: int, target: int, box: Box) -> Stage:
        field, first = self.fields[target], tuple(each.start for each in box)
        write = Access(target, tuple(d if len(x) > 1 else None for d, x in enumerate(box)), first)
        read = write._replace(field=source) if self.fields[source].shape else Access(source, (), ())
        loop = Loop(len(box), (Input(field.dtype),), (), (Output(0, field.dtype),))
        along: Any = field.dims
        origins = tuple(origin + first[dim] for origin, dim in zip(field.origins, along))
        dims = tuple(write.dims[dim] for dim in along)
        return Stage(loop, shape_of(box), (read,), (write,), dims, origins)


def _unwrapped(stage: Stage, fields: tuple[Field, ...]) -> list[Stage]:
    """Cut wherever a read passes the end of a dimension that is no axis."""
    cuts = [{0, length} for length in stage.shape]
    for number, dims, first in stage.reads:
        for own, (dim, at, length) in enumerate(zip(dims, first, fields[number].shape)):
            if dim is not None and own not in fields[number].dims:
                cuts[dim].add(min(-at % length, stage.shape[dim]))

    def within(access: Access) -> Access:
        field = fields[access.field]
        places = enumerate(zip(access.first, field.shape))
        return access._replace(
            first=tuple(at if d in field.dims else at % n for d, (at, n) in places)
        )

    parts = []
    for ends in product(*(pairwise(sorted(each)) for each in cuts)):
        corner = tuple(start for start, _ in ends)
        parts.append(
            stage._replace(
                shape=tuple(stop - start for start, stop in ends),
                reads=tuple(within(each.moved(corner)) for each in stage.reads),
                writes=tuple(each.moved(corner) for each in stage.writes),
                uncut=stage.shape,
            )
        )
    return parts
