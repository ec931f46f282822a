"""All that follows from a call's specs and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mpishard.executor.context import Place
from mpishard.executor.runner import summarised
from mpishard.layout.lazy import lazy
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.operands import Spec
from mpishard.planner.joint import Joint
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move

Routine: TypeAlias = Callable[[tuple[Any, ...]], Any]
"""Does a rank's share of the work on these operands."""


@dataclass(frozen=True, repr=False)
class RunTimeStep:
    """Traffic that the data decides, in however many rounds. A profile shows it as one step."""

    op: str
    ranks: int
    block_bytes: int
    """A guess of what each rank receives."""

    @staticmethod
    def exchange(like: ArraySpec) -> RunTimeStep:
        return RunTimeStep("exchange", like.sharding.mesh.size, like._block_bytes)

    def __repr__(self) -> str:
        return f"<step {self.op}, sized at run time>"


Step: TypeAlias = Move | Reduce | Joint | RunTimeStep


@dataclass(eq=False)
class Plan:
    """It sees no data, so it is equal on all ranks."""

    result: Any
    """A spec, a tuple of them, or None."""
    prepare: Callable[[Place], Routine]
    """Works out this rank's routine, given the place of the last sharded operand."""
    find_steps: Callable[[], Sequence[Step]] = tuple
    may_raise: bool = False
    """Whether the routine can fail on the operands' values."""
    divided: Any = None
    """The `partition`; or a function that gives it, if the routine needs none."""
    in_panels: bool = False
    """Whether the partition is worked through bit by bit, for lack of room."""
    is_template: bool = False
    """Whether programs make several such results alike, to fill each through `.local`."""
    routine: Routine | None = None
    """What `prepare` gave, once the plan has been run."""

    @lazy
    def partition(self) -> Any:
        """How the work is divided, if a sharding rule has decided that."""
        return self.divided() if callable(self.divided) else self.divided

    def lighten(self) -> None:
        """Once it runs, its routes are ballast: in memory, and in every garbage collection."""
        if self.divided and not callable(self.divided):
            self.divided.forget()

    @property
    def results(self) -> tuple[Spec, ...]:
        return (self.result,) if isinstance(self.result, Spec) else tuple(self.result or ())

    @lazy
    def communicates(self) -> bool:
        return self.may_raise or bool(self.find_steps())

    @property
    def steps(self) -> list[Step]:
        """Those in which a rank receives something."""
        return [
            step
            for step in self.find_steps()
            if isinstance(step, RunTimeStep) or any(route.moves for route in step.routes)
        ]


def as_listed(steps: Sequence[Step], place: Place, routine: Routine) -> Routine:
    """The routine, whose messages a profile shows as the run-time steps among these."""
    ops = [step.op for step in steps if isinstance(step, RunTimeStep)]
    return summarised(place.communicator, *ops)(routine) if ops else routine


def exchange_if_split(*specs: Spec, **parameters: Any) -> list[RunTimeStep]:
    """The steps of a primitive of which nothing more can be said."""
    split = (spec for spec in specs if isinstance(spec, ArraySpec) and not is_replicated(spec))
    return list(map(RunTimeStep.exchange, split))[:1]
