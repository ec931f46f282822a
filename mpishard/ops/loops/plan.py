"""Where a loop's inputs come from. Pure."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from mpishard.layout.box import Box
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import splits_of
from mpishard.ops.core import Spec
from mpishard.ops.loops.loop import Loop
from mpishard.ops.sharding.partition import Partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims
from mpishard.planner.planning import window_step
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move

Shift: TypeAlias = tuple[int, ...]
Access: TypeAlias = tuple[int, Shift | None]
"""An operand's position, and its element that goes with the loop's first. None: it is broadcast.

The shifted elements wrap around the operand's ends.
"""

# Reads that lie further apart would drag all that is between them along.
_NEAR = 16


class Stencil(NamedTuple):
    """Shifted reads of one operand, which one exchange serves."""

    operand: int
    spec: ArraySpec
    space: ArraySpec
    shifts: dict[int, Shift]
    """By the number of the loop's input."""

    def windows(self) -> tuple[tuple[range, ...], ...]:
        """Per dimension, the operand's elements that each block of the loop reads."""
        return tuple(
            tuple(range(a + min(by), b + max(by)) if a < b else range(0) for a, b in pairwise(cuts))
            for cuts, by in zip(self.space.layout.offsets, zip(*self.shifts.values()))
        )

    def window(self, rank: int) -> Box:
        block = self.space.layout.blocks.get(rank)
        if block is None:
            return self.space.layout.box(rank)
        return tuple(each[number] for each, number in zip(self.windows(), block))

    def step(self) -> Move | None:
        """None if every rank finds its window in its own block."""
        reaches = zip(zip(*self.shifts.values()), self.space.shape, self.spec.shape)
        wraps = any(min(by) < 0 or max(by) + length > whole for by, length, whole in reaches)
        modes = ("wrap",) * len(self.spec.shape) if wraps else None
        target = self.space.layout.without_halo()
        step = window_step(self.spec.layout, target, self.windows(), self.spec.dtype, modes)
        return step if wraps or step.scratch_bytes else None


@dataclass(frozen=True)
class PlacedLoop:
    """All inputs are read before any output is written."""

    operands: tuple[Spec, ...]
    loop: Loop
    space: ArraySpec
    """The loop's elements, and who computes them."""
    reads: tuple[Access, ...]
    """For each input."""
    stores: tuple[Access | None, ...]
    """For each output. None stands for the next of the results."""
    results: tuple[ArraySpec, ...]
    writes: tuple[int, ...]
    aliased: tuple[int, ...]
    """The operands that may share elements with a written one, in a way that no shift describes."""

    @cached_property
    def stencils(self) -> list[Stencil]:
        found: list[Stencil] = []
        for number, (operand, shift) in enumerate(self.reads):
            spec = self.operands[operand]
            if shift is not None and isinstance(spec, ArraySpec):
                near = (each for each in found if each.operand == operand and _near(each, shift))
                if (stencil := next(near, None)) is None:
                    found.append(stencil := Stencil(operand, spec, self.space, {}))
                stencil.shifts[number] = shift
        return found

    @cached_property
    def broadcast(self) -> dict[int, Partition]:
        """The other inputs by their numbers, each as the only operand of a partition."""
        splits: dict[Any, Any] = dict(enumerate(splits_of(self.space)))
        found = {}
        for number, (operand, shift) in enumerate(self.reads):
            if shift is None:
                spec = self.operands[operand]
                rule = Rule([broadcast_dims(len(spec.shape), len(splits))], [], [])
                found[number] = Partition(rule, (spec,), self.space.sharding.mesh, splits)
        return found

    def steps(self) -> list[Move | Reduce]:
        halos = [each.step() for each in self.stencils]
        others = [each.step(0) for each in self.broadcast.values()]
        return [step for step in (*halos, *others) if step and step.scratch_bytes]


def _near(stencil: Stencil, shift: Shift) -> bool:
    first = next(iter(stencil.shifts.values()))
    return all(
        abs(a - b) <= _NEAR or not axes
        for a, b, axes in zip(first, shift, stencil.space.layout.axes)
    )
