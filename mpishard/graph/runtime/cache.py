"""A function's compiled programs, and the choice among them at each call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any
from weakref import ref

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.context import current, placed, simulated
from mpishard.executor.deferral import run_deferred
from mpishard.graph.ir.graph import Instruction
from mpishard.graph.runtime.agreement import compare_ranks, outline, stamping
from mpishard.graph.runtime.executable import Executable, executable_of
from mpishard.graph.runtime.purity import Reads
from mpishard.graph.trace.builder import tracing
from mpishard.graph.trace.calls import Trace, traced
from mpishard.graph.trace.guards import is_number
from mpishard.graph.trace.results import Call
from mpishard.graph.trace.signature import key_of, sharing, twinning
from mpishard.graph.trace.trees import flatten_call
from mpishard.launch.settings import checking
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import ERRSTATE, current_interpreter
from mpishard.ops.core.stack import on_top, pushed

Key = tuple[Hashable, ...]

_MOST_KEYS = 64
_MOST_PER_KEY = 32


class CachedFunction:
    """Skips the function's Python, which is right only for a pure one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._is_impure = function, False
        self._programs: dict[Key, Variants] = {}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if on_top.get():
            return self._nested(arguments, keywords)
        if self._is_impure:
            return self._untraced(arguments, keywords)
        containers: list[Any] = []
        leaves, structure = flatten_call(arguments, keywords, containers)
        context = current()
        mesh = context.chosen_mesh
        # A trace sees the function's own errstate only where it differs from the caller's.
        errstate = ERRSTATE.get(None) and tuple(np.geterr().values())
        # Programs refer to their rank, and may refer to this object. So the one that ends first
        # must own them, or it would never be freed.
        variants = _variants_for(
            context.programs.setdefault(self, {}) if simulated.get(None) else self._programs,
            (context, structure, errstate, mesh and key_of(mesh), *map(key_of, leaves)),
        )
        for program in variants:
            if (captured := program.captured_for(leaves)) is not None:
                break
        else:
            if not (found := self._traced(variants, arguments, keywords)):
                return self._untraced(arguments, keywords)
            trace, reads = found
            for given in trace.graph.inputs:
                if isinstance(given.spec, ArraySpec):
                    placed(given.spec.sharding.mesh)  # Raises if it is of other ranks.
            program, captured = _Compiled(trace, reads, leaves), trace.captured
            variants[:] = [program, *variants][:_MOST_PER_KEY]
        if program.outline:
            program.compare_ranks(getattr(self, "__name__", "function"), leaves, captured)
        return program.run(leaves, containers, captured)

    def _traced(
        self, variants: Variants, arguments: Any, keywords: Any
    ) -> tuple[Trace, Reads] | None:
        return traced(self._function, arguments, keywords), Reads()

    def _untraced(self, arguments: Any, keywords: Any) -> Any:
        raise NotImplementedError

    def _nested(self, arguments: Any, keywords: Any) -> Any:
        if tracing():
            return self._function(*arguments, **keywords)
        run_deferred()
        with pushed(None):
            return self(*arguments, **keywords)


class Variants(list["_Compiled"]):
    """The programs for one key."""

    traces = 0
    """How often the function has been traced for it."""


class _Compiled:
    """A program, and what it takes for granted beyond its key. It keeps no array alive."""

    def __init__(self, trace: Trace, reads: Reads, leaves: list[Any]) -> None:
        self._reads = reads
        self._positions, self._results, self._guards = trace.positions, trace.results, trace.guards
        self._arrays = [n for n in trace.positions if not is_number(leaves[n])]

        self._captured = list(map(ref, trace.captured))
        self._overlap_matters = len(self._arrays) + len(self._captured) > 1 and (
            trace.results.writes
            or trace.results.has_views
            or any(map(_may_write, trace.graph.instructions))
        )
        self._sharing = self._sharing_of(leaves, trace.captured)
        self.outline = outline(trace.graph) if checking() else []
        stamped = stamping(trace.graph, trace.results.plain)
        self._executable = current_interpreter().compile(trace.graph, executable_of)
        self._run: Callable[[list[Any]], list[Any]] = self._executable
        if isinstance(self._executable, Executable):
            self._run = stamped(self._executable)

    def captured_for(self, leaves: list[Any]) -> list[Any] | None:
        """The blocks that it captured, if the program is right for this call."""
        captured: list[Any] = [each() for each in self._captured]
        if (
            None in captured
            or not self._guards.holds_for(leaves)
            or not self._reads.are_unchanged()
            or self._sharing != self._sharing_of(leaves, captured)
        ):
            return None
        for block in captured:
            if memory := block.memory:
                memory.check_current()
        return captured

    def compare_ranks(self, name: str, leaves: list[Any], captured: list[Any]) -> None:
        inputs = [x._value if type(x := leaves[n]) is ShardedArray else x for n in self._positions]
        if isinstance(self._executable, Executable):
            compare_ranks(name, self._executable.graph, self.outline, inputs + captured)

    def run(self, leaves: list[Any], containers: list[Any], captured: list[Any]) -> Any:
        inputs = [x._value if type(x := leaves[n]) is ShardedArray else x for n in self._positions]
        outputs: list[Any] = []
        call = Call(leaves, containers, captured, outputs, {})
        try:
            outputs += self._run(inputs + captured)
        finally:
            self._results.record_writes(call)
        return self._results(call)

    def _sharing_of(self, leaves: list[Any], captured: list[Any]) -> object:
        if not self._overlap_matters:
            return None
        arrays, memories = [], []
        for number in self._arrays:
            sharded = type(x := leaves[number]) is ShardedArray
            arrays.append(x._value if sharded else x)
            memories.append(x._alias.memory if sharded and x._alias else None)
        for block in captured:
            arrays.append(block)
            memories.append(block.memory)
        return sharing(arrays), twinning(memories)


def _may_write(instruction: Instruction) -> bool:
    return bool(instruction.written or instruction.has_effects)


def _variants_for(cache: dict[Key, Variants], key: Key) -> Variants:
    """A new key takes the place of the oldest."""
    programs = cache.get(key)
    if programs is None:
        if len(cache) == _MOST_KEYS:
            del cache[next(iter(cache))]
        programs = cache[key] = Variants()
    return programs
