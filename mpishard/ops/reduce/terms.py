"""Primitives on the terms of pending reductions: to work on them, and to combine them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.algorithms.all_terms import folding
from mpishard.executor.algorithms.choice import algorithm_for, all_terms_for
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.runner import Task, observed
from mpishard.graph.ir.graph import Instruction
from mpishard.layout.blocks import Layout
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.block import Block, Frame
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.operands import Spec
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.planner.planning import plan
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import scratch_beside


@dataclass(frozen=True)
class CombinePlan:
    terms: tuple[ArraySpec, ...]
    results: tuple[ArraySpec, ...]

    @property
    def result(self) -> ArraySpec | tuple[ArraySpec, ...]:
        return self.results if len(self.results) > 1 else self.results[0]

    @cached_property
    def group(self) -> Hashable | None:
        """Who takes part, if every reduction is a small all-reduce among the same ranks."""
        groups = {
            (step.source.mesh, step.source.partial, spec.sharding.mesh.device)
            if step.undivided and step.scratch_bytes
            else None
            for spec, step in zip(self.terms, self._reductions)
        }
        return groups.pop() if len(groups) == 1 else None

    @cached_property
    def slots(self) -> tuple[list[int], int]:
        """Where each term starts in a shared message, and how long that is. All are aligned."""
        starts, end = [], 0
        for spec in self.terms:
            starts.append(end + -end % spec.dtype.alignment)
            end = starts[-1] + spec._block_bytes
        return starts, end + -end % max(spec.dtype.alignment for spec in self.terms)

    @cached_property
    def steps(self) -> list[Reduce]:
        """A shared message travels as a small all-reduce of bytes does: all get every term."""
        if self.group is None or len(self.terms) == 1:
            return self._reductions
        first, width = self._reductions[0].source, self.slots[1]
        source = Layout(first.mesh, ((),), ((0, width),), ((0, 0),), first.partial)
        return [Reduce(source, source.complete(), source.complete(), np.dtype(np.uint8), None)]

    def routine(self, place: Place) -> Routine:
        return (_one_by_one if self.group is None else _in_one_message)(self, place)

    @cached_property
    def _reductions(self) -> list[Any]:
        return [
            plan(*terms, result.sharding, max_scratch=scratch_beside(result)).steps[0]
            for terms, result in zip(self.terms, self.results)
        ]


def _plan_combine(*terms: ArraySpec, shardings: tuple[Sharding, ...]) -> CombinePlan:
    results = (
        spec._replace(sharding=sharding._at(spec.sharding.mesh._place))
        for spec, sharding in zip(terms, shardings, strict=True)
    )
    return CombinePlan(terms, tuple(results))


combine_p = Prepared("combine", _plan_combine)
"""The value of each partial operand, in its one of `shardings`: complete, and without a halo."""


def plan_of(combine: Instruction) -> CombinePlan:
    specs: list[Any] = [value.spec for value in combine.operands]
    return _plan_combine(*specs, **combine.parameters)


def _one_by_one(combining: CombinePlan, place: Place) -> Routine:
    algorithms = [algorithm_for(step, place.communicator, place.device) for step in combining.steps]

    def run(operands: tuple[Any, ...]) -> Any:
        results = tuple(map(Block, combining.results))
        for algorithm, term, result in zip(algorithms, operands, results):
            Task(algorithm, place.buffers, term.local, result.local).run()
        return results if len(results) > 1 else results[0]

    return run


def _in_one_message(combining: CombinePlan, place: Place) -> Routine:
    """Every member folds the same terms in the same order, so replicas are bit-identical."""
    algorithm = all_terms_for(combining.steps[0], place.communicator, place.device)
    starts, width = combining.slots
    wires, mine, gather = algorithm.gathering(width)
    frames = [Frame.of(spec) for spec in combining.results]
    own_rows: list[Array] = []
    folds: list[Callable[[], Array]] = []
    for spec, frame, start in zip(combining.terms, frames, starts):
        if len(wires):
            size = prod(frame.shape) * spec.dtype.itemsize
            rows = wires[:, start : start + size].view(spec.dtype).reshape(len(wires), *frame.shape)
            own_rows.append(rows[mine, ...])
            folds.append(folding(spec.layout.reduction, rows))
        else:
            folds.append(partial(np.empty, frame.shape, spec.dtype))
    on_host, adopt = place.device == "cpu", place.buffers.adopt

    def run(operands: tuple[Any, ...]) -> Any:
        for row, term in zip(own_rows, operands):
            row[...] = term.local if on_host else to_host(term.local)
        gather()
        results = []
        for frame, fold in zip(frames, folds):
            elements = np.asarray(fold(), frame.spec.dtype, order="C")
            results.append(frame.wrap(elements if on_host else adopt(elements)))
        return tuple(results) if len(results) > 1 else results[0]

    return partial(observed, algorithm, run)


@dataclass(frozen=True)
class TermwisePlan:
    result: ArraySpec
    function: np.ufunc

    @property
    def steps(self) -> list[Reduce]:
        return []

    def routine(self, place: Place) -> Routine:
        frame, function = Frame.of(self.result), self.function

        def run(operands: tuple[Any, ...]) -> Block:
            elements = [each.local if type(each) is Block else each for each in operands]
            out = frame.allocate()
            guarded(place, False, partial(function, *elements, out=out))
            return frame.wrap(out)

        return run


def _plan_termwise(*specs: Spec, function: np.ufunc) -> TermwisePlan:
    return TermwisePlan(next(spec for spec in specs if isinstance(spec, ArraySpec)), function)


termwise_p = Prepared("termwise", _plan_termwise)
"""A ufunc of numbers and of partial arrays with one spec. Each rank applies it to its own terms."""
