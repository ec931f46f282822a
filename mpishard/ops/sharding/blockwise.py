"""The one routine that applies any rule: reshards, a local kernel, and a reduction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from mpishard.errors import ShardingError
from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.executor.runner import Task
from mpishard.layout.box import Box
from mpishard.layout.reductions import identity
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core import Block, Frame, Plan, Primitive, Routine, Spec, check_complete, guarded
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
    name: str,
    rule: Callable[..., Rule],
    *,
    writes: tuple[()] | tuple[int],
    aliases: tuple[()] | tuple[int],
    **traits: Any,
) -> Callable[[Callable[..., Any]], Primitive]:
    """Makes a primitive of `kernel(context, *blocks, **parameters)`, which works on plain arrays.

    The kernel returns its block of each result, in any shape of the right size. It is not called
    where all of those are empty, or where another rank has all elements of a reduced label.
    The work follows the layout of an operand that it writes in place, or returns a view of.
    A call with `pending=True` leaves out the reduction among ranks, and gives partial results.
    """
    (written,), (viewed,) = writes or [None], aliases or [None]

    def define(kernel: Callable[..., Any]) -> Primitive:
        def planner(*specs: Spec, pending: bool = False, **parameters: Any) -> Plan:
            lead = viewed if written is None else written
            divided = partition(name, rule(*specs, **parameters), specs, lead)
            if pending:
                divided = replace(divided, pending=True)
            if traits.get("view") is True and viewed is not None and not _stays(divided, viewed):
                raise ShardingError(
                    f"{name} gives a view, but its operand would have to move.\nReshard that first."
                )
            return blockwise_plan(divided, partial(kernel, **parameters), written, viewed)

        return Primitive(name, planner, writes=writes, aliases=aliases, kernel=kernel, **traits)

    return define


def blockwise_plan(
    divided: Partition,
    kernel: Callable[..., Any],
    written: int | None = None,
    viewed: int | None = None,
) -> Plan:
    specs = tuple(map(divided.result, range(len(divided.rule.results))))
    back = None if written is None else _way_back(divided, written)
    return Plan(
        specs[0] if len(specs) == 1 else specs or None,
        lambda _: _Routine(divided, kernel, written, viewed, back).fastest(),
        lambda: [*divided.steps, *(back.steps if back else ())],
        divided.rule.may_raise,
        divided,
    )


def _stays(divided: Partition, number: int) -> bool:
    spec: Any = divided.operands[number]
    return divided.wanted(number).layout.same_as(spec.layout.without_halo())


def _way_back(divided: Partition, written: int) -> Plan | None:
    """For an operand that has to move to be written, since the rule wants a split label whole."""
    spec: Any = divided.operands[written]
    check_complete(spec)
    if _stays(divided, written):
        return None
    return reshard_p.planner(
        divided.wanted(written), spec, sharding=spec.sharding, max_scratch=None
    )


class _Routine:
    def __init__(
        self,
        divided: Partition,
        kernel: Callable[..., Any],
        written: int | None,
        viewed: int | None,
        back: Plan | None,
    ) -> None:
        place, numbers = place_of(divided.mesh), range(len(divided.rule.results))
        self._kernel, self._written, self._viewed = kernel, written, viewed
        self._divided, self._place, buffers = divided, place, place.buffers
        self._back = back.prepare(place) if back else None
        self._fetches = [Fetch(divided, n, place) for n in range(len(divided.operands))]
        self._results = [divided.result(n) for n in numbers]
        unscattered = replace(divided, scattered={}) if divided.scattered else divided
        self._frames = [Frame.of(unscattered.result(n)) for n in numbers]
        """Of the kernel's results."""
        self._reductions = [
            _reducing(step, place) if step else None for step in map(divided.reduction, numbers)
        ]
        elements = divided.elements(place.rank)
        sizes = {label: split.length for label, split in divided.splits.items()}
        boxes = [fetch.box for fetch in self._fetches]
        self._context = KernelContext(buffers.xp, buffers, elements, sizes, boxes, self._frames)
        outputs = self._frames + ([] if written is None else [Frame.of(divided.wanted(written))])
        self._idle = not any(prod(frame.shape) for frame in outputs) or (
            divided.rule.reduction is not None and _leaves_to_others(divided, elements)
        )

    def fastest(self) -> Routine:
        if self._viewed is None or self._idle or [f.in_place for f in self._fetches] != [True]:
            return self.run
        wrap, kernel, context = self._frames[0].wrap, self._kernel, self._context
        return lambda operands: wrap(kernel(context, operands[0].local), operands[0])

    def run(self, operands: tuple[Any, ...]) -> Any:
        blocks = [fetch(operand) for fetch, operand in zip(self._fetches, operands)]
        if (written := self._written) is not None:
            operands[written].before_write()
            blocks = [
                x if n == written else self._apart(x, blocks[written]) for n, x in enumerate(blocks)
            ]
        terms = guarded(self._place, self._divided.rule.may_raise, partial(self._compute, blocks))
        if self._back and written is not None:
            self._back((Block(self._divided.wanted(written), blocks[written]), operands[written]))
        viewed = None if self._viewed is None else operands[self._viewed]
        del blocks
        results = []
        for spec, frame, reduction, term in zip(
            self._results, self._frames, self._reductions, terms
        ):
            if reduction is None:
                results.append(frame.wrap(term, viewed))
            else:
                results.append(Block(spec))
                Task(reduction, self._place.buffers, term, results[-1].local).run()
        return results[0] if len(results) == 1 else tuple(results) or None

    def _compute(self, blocks: list[Any]) -> list[Array]:
        if self._idle:
            return [self._neutral(number) for number in range(len(self._frames))]
        found = self._kernel(self._context, *blocks)
        if self._viewed is not None:
            return [found]
        terms = found if len(self._frames) > 1 else [found] * len(self._frames)
        return [frame.own(term, blocks) for frame, term in zip(self._frames, terms, strict=True)]

    def _apart(self, block: Any, written: Array) -> Any:
        """As in NumPy, an input is read before anything is written."""
        buffers = self._place.buffers
        shares = isinstance(block, buffers.xp.ndarray) and buffers.overlap(block, written)
        return block.copy() if shares else block

    def _neutral(self, number: int) -> Array:
        term = self._context.empty(number)
        if term.size and self._divided.rule.reduction:
            term[...] = self._place.buffers.adopt(
                identity(self._divided.rule.reduction, term.dtype)
            )
        return term


def _reducing(step: Move | Reduce, place: Place) -> Algorithm:
    """Sums over windows of all lengths end in one step, as long as the result has one shape."""
    communicator = place.communicator
    algorithm: Algorithm | None = communicator.prepared.get((step, place))
    if algorithm is None:
        algorithm = algorithm_for(step, communicator, place.device)
        communicator.prepare((step, place), algorithm)
    return algorithm


def _leaves_to_others(divided: Partition, elements: Mapping[Label, range]) -> bool:
    """Of a label with no elements at all, every rank reduces nothing, which the kernel defines."""
    return any(split.length and not elements[label] for label, split in divided.splits.items())
