"""Turns expressions into a statement: one loop over arrays that lie near where it runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpishard.graph.ir.graph import Instruction, Value
from mpishard.graph.passes.fusion.expressions import Expression, reach, walk
from mpishard.graph.passes.fusion.predicates import simplified
from mpishard.graph.passes.fusion.views import Views, broadcast
from mpishard.graph.passes.rewriting import called
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core import Spec
from mpishard.ops.loops.loop import Input, Loop, Node, Output
from mpishard.ops.loops.sweeps.sweep import Access
from mpishard.planner.steps import scratch_beside

THIN = 4
"""A statement that is at most so thick writes a boundary."""


class Division(NamedTuple):
    """Which ranks compute which elements of a loop."""

    mesh: Mesh
    splits: dict[tuple[int, ...], tuple[int | None, tuple[int, ...]]]
    """By the mesh's axes: the loop's dimension, unless it is one element thick, and the offsets."""

    @staticmethod
    def following(access: Access, shape: Shape) -> Division:
        """Each rank computes the elements that it owns of this array."""
        layout = access.field.spec.layout
        splits = {
            axes: (dim, tuple(min(max(at - box.start, 0), len(box)) for at in offsets))
            for axes, offsets, dim, box in zip(
                layout.axes, layout.offsets, access.dims, access.box(shape)
            )
            if axes
        }
        return Division(layout.mesh, splits)

    def layout_of(self, spec: Spec) -> Layout | None:
        """In terms of this mesh. None if all of its ranks have all of the array, or if it cannot be."""
        return spec.layout.on(self.mesh) if isinstance(spec, ArraySpec) else None

    def is_near(self, access: Access) -> bool:
        """Whether each rank has what it reads, but for a halo."""
        spec = access.field.spec
        if (layout := self.layout_of(spec)) is None:
            held = getattr(spec, "layout", None)
            return not held or (not any(held.axes) and {*self.mesh.ranks} <= held.blocks.keys())
        for axes, offsets, dim, first in zip(
            layout.axes, layout.offsets, access.dims, access.first
        ):
            if not axes:
                continue
            if axes not in self.splits or self.splits[axes][0] != dim:
                return False
            most, shares = reach(offsets), zip(pairwise(self.splits[axes][1]), pairwise(offsets))
            if any(a < b and max(c - a - first, b + first - d) > most for (a, b), (c, d) in shares):
                return False
        return True


@dataclass(eq=False)
class Statement:
    """A stage of a sweep to be. Its accesses have values for fields."""

    loop: Loop
    shape: Shape
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    division: Division
    results: tuple[Value, ...]
    space: ArraySpec
    site: str
    maker: Instruction | None = None
    """What it stands for, if it only fills a new array."""

    @property
    def operands(self) -> list[Value]:
        return [x.field for x in (*self.reads, *self.writes) if x.field not in self.results]


class Sink(NamedTuple):
    """An expression that goes into a new value, or with `in_place` into one that exists."""

    expression: Expression
    value: Value
    in_place: bool = False
    reduction: np.ufunc | None = None
    axes: tuple[int, ...] = ()


@dataclass
class Draft:
    """A loop that may still get more to do."""

    space: ArraySpec
    site: str
    sinks: list[Sink] = field(default_factory=list)

    def suits(self, spec: Spec) -> bool:
        """Whether that array has the loop's elements, and on the same ranks."""
        return (
            isinstance(spec, ArraySpec)
            and lies_along(spec, self.space)
            and spec.layout.offsets == self.space.layout.offsets
        )

    def like(self, dtype: np.dtype[Any]) -> ArraySpec:
        return assembled(self.space.sharding.mesh, splits_of(self.space), dtype)

    def statement(self, views: Views) -> tuple[list[Instruction], Statement]:
        """With the moves of the arrays that lie elsewhere, which must come first."""
        roots = simplified([sink.expression for sink in self.sinks])
        shape, expressions = self.space.shape, walk(roots)
        leaves = [each for each in expressions if each.value]
        division = Division.following(broadcast(Value(self.space), shape), shape)
        writes = [self._write(sink, views, division.mesh) for sink in self.sinks]
        found = [self._read(each, views, division, writes[0]) for each in leaves]
        if all(sink.in_place for sink in self.sinks):
            # A row of a split array has a mesh of its own, but should join the array's sweep.
            origins = [views.origin(sink.value) for sink in self.sinks]
            wide, *others = (Division.following(each, shape) for each in origins)
            if wide != division and all(each == wide for each in others):
                near = [self._read(each, views, wide, origins[0]) for each in leaves]
                division, writes, found = (
                    (wide, origins, near) if all(near) else (division, writes, found)
                )
        moves: dict[Value, Instruction] = {}
        reads: dict[Access, int] = {}
        numbers = {
            each: reads.setdefault(access or self._moved(each, moves), len(reads))
            for each, access in zip(leaves, found)
        }
        nodes: list[Node] = []
        for each in expressions:
            sources = tuple(numbers[operand] for operand in each.operands)
            if each.function:
                numbers[each] = len(reads) + len(nodes)
                nodes.append(Node(each.function, sources, each.dtype, each.options))
        inputs = (Input(x.field.spec.dtype, getattr(x.field.spec, "weak", None)) for x in reads)
        outputs = (
            Output(numbers[root], sink.value.spec.dtype, sink.reduction, sink.axes)
            for sink, root in zip(self.sinks, roots)
        )
        loop = Loop(len(shape), tuple(inputs), tuple(nodes), tuple(outputs))
        masks = {
            numbers[root.operands[0]] if _is_masked(root, sink, reads.get(write), numbers) else None
            for root, sink, write in zip(roots, self.sinks, writes)
        }
        loop = loop._replace(predicate=masks.pop() if len(masks) == 1 else None)
        results = tuple(sink.value for sink in self.sinks if not sink.in_place)
        return [*moves.values()], Statement(
            loop, shape, (*reads,), (*writes,), division, results, self.space, self.site
        )

    def _write(self, sink: Sink, views: Views, mesh: Mesh) -> Access:
        shape, own = self.space.shape, sink.value.spec.shape
        if sink.reduction:
            dims = [d for d in range(len(shape)) if len(own) == len(shape) or d not in sink.axes]
            kept = tuple(dim if n > 1 else None for dim, n in zip(dims, own))
            return Access(sink.value, kept, (0,) * len(own))
        ways = views.ways(broadcast(sink.value, shape), shape)
        return [each for each in ways if each.field.spec.layout.mesh == mesh][-1]

    def _read(
        self, leaf: Expression, views: Views, division: Division, write: Access
    ) -> Access | None:
        """In the array that lies deepest beneath it, of those that are near."""
        assert leaf.value
        shape, found = self.space.shape, None
        plain = broadcast(leaf.value, shape)
        rolled = (
            plain.moved((0,) * (len(shape) - len(leaf.roll)) + leaf.roll) if leaf.roll else plain
        )
        for unrolled, access in zip(views.ways(plain, shape), views.ways(rolled, shape)):
            if not leaf.roll:
                unrolled = access = _shorter_way(access, write, shape)
            found = access if division.is_near(unrolled) else found
        return found

    def _moved(self, leaf: Expression, moves: dict[Value, Instruction]) -> Access:
        assert leaf.value
        value, shape, splits = leaf.value, self.space.shape, splits_of(self.space)
        if value not in moves:
            own = [Split.whole(1) if d is None else splits[d] for d in broadcast(value, shape).dims]
            wanted = assembled(self.space.sharding.mesh, own, value.spec.dtype)
            how = {"sharding": wanted.sharding, "max_scratch": scratch_beside(wanted)}
            moves[value] = called(reshard_p, [value], self.site, **how)
        return broadcast(moves[value].results[0], shape).moved(leaf.roll or (0,) * len(shape))


def _is_masked(
    root: Expression, sink: Sink, old: int | None, numbers: dict[Expression, int]
) -> bool:
    """Whether it changes nothing where a condition is false. `old` is the input that it replaces."""
    if root.function is not np.where or root.operands[0].dtype != bool:
        return False
    if sink.reduction:
        return root.is_term
    return (
        sink.in_place and root.dtype == sink.value.spec.dtype and numbers[root.operands[2]] == old
    )


def _shorter_way(read: Access, write: Access, shape: Shape) -> Access:
    """A boundary that is copied from the far end, as in `u[0] = u[-2]`, is a wrapped neighbour."""
    lengths = read.field.spec.shape
    if lengths != write.field.spec.shape or read.dims != write.dims:
        return read
    first = (
        at - length * round((at - target.start) / length)
        if len(target) <= THIN and abs(at - target.start) > max(length - 2 * THIN, 2 * THIN)
        else at
        for at, target, length in zip(read.first, write.box(shape), lengths)
    )
    return read._replace(first=tuple(first))


def lies_along(spec: Spec, space: Spec) -> bool:
    """Whether the two differ in their cuts at most."""
    if not (isinstance(spec, ArraySpec) and isinstance(space, ArraySpec)):
        return False
    mine, its = (
        (x.shape, x.layout.mesh, x.layout.axes, x.sharding.mesh._place) for x in (spec, space)
    )
    return mine == its
