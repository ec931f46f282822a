"""Programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from mpishard.graph.ir.graph import Instruction
from mpishard.graph.ir.text import Printer
from mpishard.graph.passes import compiled
from mpishard.graph.serialization.interface import Source
from mpishard.layout.mesh import describe
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import RunTimeStep
from mpishard.ops.core.plan import Step
from mpishard.ops.loops.sweeps.fused import fused_p
from mpishard.planner.cost import Cost, Network, cost_of
from mpishard.planner.printing import cost_text
from mpishard.planner.units import counted


class Program:
    """A compiled function, for one set of shapes, dtypes and shardings. Made by `jit(f).lower`.

    It prints as its instructions, and is called as the function was, with arguments like those
    that it was lowered for. The body of a loop and each branch of a `cond` count once in
    `collectives`, `kernels` and `cost`.
    """

    def __init__(self, source: Source, call: Callable[..., Any]) -> None:
        self._source, self._call = source, call
        self._graph = compiled(source.graph.copy())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._call(arguments, keywords)

    @property
    def collectives(self) -> tuple[Step, ...]:
        """The steps that communicate, in order. Each has an `op`, the name of what it does."""
        return tuple(step for each in self._graph.walk() for step in each.plan.steps)

    @property
    def kernels(self) -> tuple[Instruction, ...]:
        """The fused loops."""
        return tuple(e for e in self._graph.walk() if e.primitive is fused_p)

    @cached_property
    def cost(self) -> Cost:
        """The bytes, messages, scratch memory and time that its collectives take."""
        return _total_cost(self.collectives, Network())

    def to_json(self) -> str:
        """The program as versioned JSON, which every later release reads."""
        from mpishard.graph.serialization.programs import dumps

        return dumps(self._source)

    @staticmethod
    def from_json(text: str | bytes) -> Program:
        """The program that `to_json` wrote, checked and compiled. This needs no MPI."""
        from mpishard.graph.serialization.programs import loads

        return loads(text, Program)

    def __repr__(self) -> str:
        graph = self._graph
        specs = (value.spec for value in graph.values())
        mesh = next((spec.sharding.mesh for spec in specs if isinstance(spec, ArraySpec)), None)
        title = f"program {self._source.name}" + (f" on {describe(mesh)}" if mesh else "")
        lines = (f"  {line}" for line in Printer(mesh).lines(graph))
        counts = counted(len(self.kernels), "kernel"), counted(len(self.collectives), "collective")
        return "\n".join([title, *lines, f"{', '.join(counts)}; {cost_text(self.cost, Network())}"])


def _total_cost(steps: Sequence[Step], network: Network) -> Cost:
    cost = cost_of([each for each in steps if not isinstance(each, RunTimeStep)], network)
    for each in steps:
        if isinstance(each, RunTimeStep):
            size, ranks = each.block_bytes, each.ranks
            peers = max(ranks - 1, 1)
            cost = replace(
                cost,
                total_bytes=cost.total_bytes + size * ranks,
                max_bytes=cost.max_bytes + size,
                messages=cost.messages + peers,
                scratch_bytes=max(cost.scratch_bytes, size),
                seconds=cost.seconds + peers * network.latency + size / network.bandwidth,
            )
    return cost
