"""Bounds a partition's memory, by working through one label of its result a panel at a time.

A product of two large matrices needs all of one operand on every rank, or leaves every rank a term
as large as the whole result. Neither has to be there all at once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mpishard.executor.context import Place
from mpishard.layout.slicing import BasicIndex, local_index, sliced
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split
from mpishard.ops.comm.movement import resharded
from mpishard.ops.core import Block, Plan, Routine
from mpishard.ops.core.operands import bytes_of
from mpishard.ops.shape.views import slice_p
from mpishard.ops.sharding.blockwise import blockwise_plan
from mpishard.ops.sharding.partition import Partition
from mpishard.ops.sharding.rule import Dims, Label
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move, scratch_beside

_SMALL_RESULT = 4 << 20
"""Up to here, a sum of terms goes to every rank, however small the operands' blocks are."""
_LEAST_PANEL = 1 << 20


def in_bounded_memory(divided: Partition, kernel: Callable[..., Any]) -> Plan:
    """A plan that needs about two blocks beyond the operands and the result.

    The rule has sharded operands, no windows and one result. The kernel may see any part of its
    blocks, and must not depend on where that lies.
    """
    if sum(map(bytes_of, divided.operands)) + divided.result_bytes(0) <= 2 * _LEAST_PANEL:
        return blockwise_plan(divided, kernel)
    specs = [spec for spec in divided.operands if isinstance(spec, ArraySpec)]
    block = max((spec._block_bytes for spec in specs if any(spec.layout.axes)), default=0)
    result = divided.result(0)
    # A layer that narrows its input is followed by one that wants the sum on every rank.
    allowed = 2 * block if bytes_of(result) < max(map(bytes_of, specs)) else block
    if bytes_of(result) > _SMALL_RESULT and result._block_bytes > allowed:
        divided = _scattered(divided)
    block = max(block, divided.result(0)._block_bytes, _LEAST_PANEL)
    temporaries = _temporaries(divided)

    def spanning(label: Label) -> int:
        return sum(size for dims, size in temporaries if label in dims)

    def merit(label: Label) -> tuple[int, bool, bool]:
        """In a panel of a label that is not split, every rank has work."""
        return spanning(label), not divided.splits[label].axes, label not in divided.scattered

    labels = [label for label in divided.rule.results[0] if divided.splits[label].length > 1]
    if sum(size for _, size in temporaries) <= 2 * block or not any(map(spanning, labels)):
        return blockwise_plan(divided, kernel)
    label = max(labels, key=merit)
    split = divided.splits[label]
    width = max(split.longest * block // spanning(label), 1)
    panels = [range(at, min(at + width, split.length)) for at in range(0, split.length, width)]
    work = _Panels(divided, kernel, label, panels)
    return Plan(divided.result(0), work.routine, work.steps, divided=divided, in_panels=True)


@dataclass(frozen=True)
class _Panels:
    partition: Partition
    kernel: Callable[..., Any]
    label: Label
    panels: list[range]

    def steps(self) -> list[Move | Reduce]:
        steps = [step for step in map(self.partition.step, self._shared) if step]
        known: dict[Hashable, list[Move | Reduce]] = {}
        for key, part, _ in map(self._panel, self.panels):
            if key not in known:
                known[key] = part.steps
            steps += known[key]
        return steps

    def routine(self, place: Place) -> Routine:
        divided, result, shared = self.partition, self.partition.result(0), self._shared
        routines: dict[Hashable, Routine] = {}
        rounds = []
        for elements in self.panels:
            key, part, indices = self._panel(elements)
            if key not in routines:
                routines[key] = blockwise_plan(part, self.kernel).prepare(place)
            boxes = (spec.layout.box(place.rank) for spec in (result, part.result(0)))
            target = local_index(self._index(divided.rule.results[0], result, elements), *boxes)
            rounds.append((routines[key], indices, target))

        def run(operands: tuple[Any, ...]) -> Block:
            blocks = list(operands)
            for number, spec in shared.items():
                blocks[number] = resharded(blocks[number], spec.sharding, scratch_beside(spec))
            out = Block(result)
            for routine, indices, target in rounds:
                parts = (slice_p.run((x,), {"index": index}) for x, index in zip(blocks, indices))
                out.local[target] = routine(tuple(parts)).local
            return out

        return run

    @cached_property
    def _shared(self) -> dict[int, ArraySpec]:
        """The operands that all panels read alike, which travel only once."""
        divided = self.partition
        return {
            number: divided.wanted(number)
            for number, dims in enumerate(divided.rule.operands)
            if self.label not in dims and divided.step(number)
        }

    def _panel(self, elements: range) -> tuple[Hashable, Partition, list[BasicIndex]]:
        """A key that like panels share, the panel's work, and where it lies in each operand."""
        divided = self.partition
        specs: list[Any] = [self._shared.get(n, spec) for n, spec in enumerate(divided.operands)]
        indices = [self._index(*each, elements) for each in zip(divided.rule.operands, specs)]
        part = replace(
            divided,
            operands=tuple(map(sliced, specs, indices)),
            splits=self._narrowed(divided.splits, elements),
            scattered=self._narrowed(divided.scattered, elements),
        )
        return (*part.operands, *part.splits.values(), *part.scattered.values()), part, indices

    def _index(self, dims: Dims, spec: ArraySpec, elements: range) -> BasicIndex:
        return tuple(
            elements if dim == self.label and length > 1 else range(length)
            for dim, length in zip(dims, spec.shape)
        )

    def _narrowed(self, splits: Mapping[Label, Split], elements: range) -> Mapping[Label, Split]:
        if (split := splits.get(self.label)) is None:
            return splits
        offsets = tuple(min(max(at - elements.start, 0), len(elements)) for at in split.offsets)
        return {**splits, self.label: Split(split.axes, offsets)}


def _scattered(divided: Partition) -> Partition:
    """With the result split over the axes that are summed over, along its longest label."""
    summed = divided.terms(0).sharding.partial
    if not summed:
        return divided
    label = max(divided.rule.results[0], key=lambda each: divided.splits[each].longest)
    old = divided.splits[label]
    finer = Split.balanced(divided.mesh, (*old.axes, *summed), old.length)
    return replace(divided, scattered={label: finer})


def _temporaries(divided: Partition) -> list[tuple[Dims, int]]:
    """The labels and the bytes of each fetched operand, and of the term that is to be reduced."""
    rule = divided.rule
    held = [(dims, divided.wanted(n)) for n, dims in enumerate(rule.operands) if divided.step(n)]
    if divided.terms(0).layout.partial:
        held.append((rule.results[0], divided.terms(0)))
    return [
        ([dim for dim, length in zip(dims, spec.shape) if length > 1], spec._block_bytes)
        for dims, spec in held
    ]
