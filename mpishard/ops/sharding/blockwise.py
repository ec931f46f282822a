"""The one routine that applies any rule: reshards, a local kernel, and a reduction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.executor.runner import Task
from mpishard.layout.box import Box
from mpishard.layout.reductions import identity
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.block import Block, Frame
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.operands import Spec
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Label, Rule
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move


class KernelContext(NamedTuple):
    """Where a kernel runs: its first argument."""

    xp: Any
    """numpy or cupy"""
    buffers: Buffers
    elements: Mapping[Label, range]
    """This rank's share of each label."""
    sizes: Mapping[Label, int]
    boxes: Sequence[Box]
    """Where each operand's block lies in that operand."""
    results: Sequence[Frame]

    def empty(self, number: int = 0) -> Array:
        """Pooled memory for a result's block."""
        return self.buffers.empty(self.results[number].shape, self.results[number].spec.dtype)


def blockwise(
    name: str, describe: Callable[..., Rule], *, view: bool = False
) -> Callable[[Callable[..., Any]], Prepared]:
    """Registers `kernel(site, *blocks, **parameters)`, with the rule `describe(*specs, **parameters)`.

    The kernel returns its block of each result, in any shape of the right size. It is not called
    where all of those are empty, or where another rank has all elements of a reduced label.
    With `view`, the kernel returns a view of its only operand, which stays where it is.
    A call with `pending=True` leaves out the reduction among ranks, and gives partial results.
    """

    def register(kernel: Callable[..., Any]) -> Prepared:
        def plan(*specs: Spec, pending: bool = False, **parameters: Any) -> BlockwisePlan:
            divided = partition(name, describe(*specs, **parameters), specs, 0 if view else None)
            divided = replace(divided, pending=pending)
            return BlockwisePlan(divided, partial(kernel, **parameters), view)

        return Prepared(name, plan)

    return register


@dataclass(frozen=True)
class BlockwisePlan:
    partition: Partition
    kernel: Callable[..., Any]
    view: bool

    @property
    def result(self) -> ArraySpec | tuple[ArraySpec, ...]:
        specs = tuple(map(self.partition.result, range(len(self.partition.rule.results))))
        return specs if len(specs) > 1 else specs[0]

    @property
    def steps(self) -> list[Move | Reduce]:
        return self.partition.steps

    def routine(self, place: Place) -> Routine:
        return _Routine(self, place_of(self.partition.mesh)).fastest()


class _Routine:
    def __init__(self, plan: BlockwisePlan, place: Place) -> None:
        divided, numbers = plan.partition, range(len(plan.partition.rule.results))
        self._kernel, self._view, self._rule = plan.kernel, plan.view, divided.rule
        self._place, buffers = place, place.buffers
        self._fetches = [Fetch(divided, n, place) for n in range(len(divided.operands))]
        self._results = [divided.result(n) for n in numbers]
        self._frames = [Frame.of(replace(divided, scattered={}).result(n)) for n in numbers]
        """Of the kernel's results."""
        self._reductions = [
            algorithm_for(step, place.communicator, place.device) if step else None
            for step in map(divided.reduction, numbers)
        ]
        elements = divided.elements(place.rank)
        sizes = {label: split.length for label, split in divided.splits.items()}
        boxes = [fetch.box for fetch in self._fetches]
        self._context = KernelContext(buffers.xp, buffers, elements, sizes, boxes, self._frames)
        self._idle = not any(prod(frame.shape) for frame in self._frames) or (
            divided.rule.reduction is not None and _leaves_to_others(divided, elements)
        )

    def fastest(self) -> Routine:
        if not self._view or self._idle or not self._fetches[0].in_place:
            return self.run
        wrap, kernel, context = self._frames[0].wrap, self._kernel, self._context
        return lambda operands: wrap(kernel(context, operands[0].local), operands[0])

    def run(self, operands: tuple[Any, ...]) -> Any:
        blocks = [fetch(operand) for fetch, operand in zip(self._fetches, operands)]
        terms = guarded(self._place, self._rule.may_raise, partial(self._compute, blocks))
        del blocks
        results = []
        for spec, frame, reduction, term in zip(
            self._results, self._frames, self._reductions, terms
        ):
            if reduction is None:
                results.append(frame.wrap(term, operands[0] if self._view else None))
            else:
                results.append(Block(spec))
                Task(reduction, self._place.buffers, term, results[-1].local).run()
        return tuple(results) if len(results) > 1 else results[0]

    def _compute(self, blocks: list[Any]) -> list[Array]:
        if self._idle:
            return [self._neutral(number) for number in range(len(self._frames))]
        found = self._kernel(self._context, *blocks)
        if self._view:
            return [found]
        terms = found if len(self._frames) > 1 else [found]
        return [frame.own(term, blocks) for frame, term in zip(self._frames, terms, strict=True)]

    def _neutral(self, number: int) -> Array:
        term = self._context.empty(number)
        if term.size and self._rule.reduction:
            term[...] = self._place.buffers.adopt(identity(self._rule.reduction, term.dtype))
        return term


def _leaves_to_others(divided: Partition, elements: Mapping[Label, range]) -> bool:
    """Of a label with no elements at all, every rank reduces nothing, which the kernel defines."""
    return any(split.length and not elements[label] for label, split in divided.splits.items())
