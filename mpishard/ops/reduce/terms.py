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
from mpishard.layout.blocks import Layout
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, Frame, Plan, Primitive, Routine, Spec, guarded, primitive
from mpishard.planner.planning import plan
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import scratch_beside


@dataclass(frozen=True)
class Combination:
    terms: tuple[ArraySpec, ...]
    results: tuple[ArraySpec, ...]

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

    @cached_property
    def _reductions(self) -> list[Any]:
        return [
            plan(*terms, result.sharding, max_scratch=scratch_beside(result)).steps[0]
            for terms, result in zip(self.terms, self.results)
        ]


def combination(*terms: Any, shardings: tuple[Sharding, ...]) -> Combination:
    results = (
        spec._replace(sharding=sharding._at(spec.sharding.mesh._place))
        for spec, sharding in zip(terms, shardings, strict=True)
    )
    return Combination(terms, tuple(results))


def _plan_combine(*terms: ArraySpec, shardings: tuple[Sharding, ...]) -> Plan:
    work = combination(*terms, shardings=shardings)
    return Plan(
        work.results if len(terms) > 1 else work.results[0],
        lambda place: (_one_by_one if work.group is None else _in_one_message)(work, place),
        lambda: work.steps,
    )


combine_p = Primitive("combine", _plan_combine, writes=(), aliases=(), scope="rank")
"""The value of each partial operand, in its one of `shardings`: complete, and without a halo."""


def _one_by_one(combining: Combination, place: Place) -> Routine:
    algorithms = [algorithm_for(step, place.communicator, place.device) for step in combining.steps]

    def run(operands: tuple[Any, ...]) -> Any:
        results = tuple(map(Block, combining.results))
        for algorithm, term, result in zip(algorithms, operands, results):
            Task(algorithm, place.buffers, term.local, result.local).run()
        return results if len(results) > 1 else results[0]

    return run


def _in_one_message(combining: Combination, place: Place) -> Routine:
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


def _like_terms(*specs: Spec, function: np.ufunc) -> ArraySpec:
    return next(spec for spec in specs if isinstance(spec, ArraySpec))


@primitive("termwise", _like_terms, writes=(), aliases=(), scope="rank")
def termwise_p(result: ArraySpec, *operands: Any, function: np.ufunc) -> Block:
    """A ufunc of numbers and of partial arrays with one spec, applied to each rank's own terms."""
    out, blocks = Block(result), [each.local if type(each) is Block else each for each in operands]
    guarded(out.place, False, partial(function, *blocks, out=out.local))
    return out
