"""A function's compiled programs, and the choice among them at each call."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import update_wrapper
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.context import current, placed, simulated
from mpishard.graph.ir.graph import Graph, Instruction
from mpishard.graph.passes import compiled
from mpishard.graph.runtime.checking import check_unchanged, compare_ranks, outline
from mpishard.graph.runtime.executable import Executable
from mpishard.graph.runtime.names import Names
from mpishard.graph.trace.builder import tracing
from mpishard.graph.trace.calls import Trace, traced
from mpishard.graph.trace.guards import exactly, is_number
from mpishard.graph.trace.results import Call
from mpishard.graph.trace.signature import is_plain_array, key_of, sharing, twinning
from mpishard.graph.trace.trees import flatten, flatten_call
from mpishard.launch.settings import checking
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import ERRSTATE, current_interpreter
from mpishard.ops.core.complaints import warn

Key = tuple[Hashable, ...]

_MOST_KEYS = 64
_MOST_PER_KEY = 32


class CachedFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"jit takes a function, but was given {function!r}.\n"
                "Write @ms.jit above the definition, without parentheses."
            )
        update_wrapper(self, function, updated=())
        self._function = function
        self._programs: dict[Key, list[_Compiled]] = {}
        self._changes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if tracing():
            return self._function(*arguments, **keywords)
        containers: list[Any] = []
        leaves, structure = flatten_call(arguments, keywords, containers)
        context = current()
        mesh = context.chosen_mesh
        # A trace sees the function's own errstate only where it differs from the caller's.
        errstate = ERRSTATE.get(None) and tuple(np.geterr().values())
        # Programs refer to their rank, and may refer to this object. So the one that ends first
        # must own them, or it would never be freed.
        programs = _programs_for(
            context.programs.setdefault(self, {}) if simulated.get(None) else self._programs,
            (context, structure, errstate, mesh and key_of(mesh), *map(key_of, leaves)),
        )
        for program in programs:
            if (captured := program.captured_for(leaves)) is not None:
                if program.outline:
                    program.check(self._trace(arguments, keywords)[0], captured)
                break
        else:
            names = Names(self._function, leaves)
            before = names.snapshot(leaves)
            trace, fixed = self._trace(arguments, keywords)
            for given in trace.graph.inputs:
                if isinstance(given.spec, ArraySpec):
                    placed(given.spec.sharding.mesh)  # Raises if it is of other ranks.
            program, captured = _Compiled(trace, fixed, names, leaves), trace.captured
            if changed := [
                old[0] for old, new in zip(before, names.snapshot(leaves)) if old != new
            ]:
                self._note_change(min(changed))
            else:
                kept = [each for each in programs if each.names.are_unchanged()]
                programs[:] = [program, *kept][:_MOST_PER_KEY]
        if program.outline:
            program.compare_ranks(getattr(self, "__name__", "function"), leaves, captured)
        return program.run(leaves, containers, captured)

    def _note_change(self, name: str) -> None:
        """Once may be a table that the first call fills."""
        rank = current()
        self._changes[rank] = self._changes.get(rank, 0) + 1
        if self._changes[rank] == 2:
            warn(
                f"the function changes {name} outside itself, so jit traces it at every call, which "
                "is slow.\nPass such state in and return it, or keep it in a dataclass; draw from "
                "ms.random, not numpy.random."
            )

    def _trace(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Trace, list[int]]:
        """Where only a real array or number will do, those are fixed. Also gives their positions."""
        try:
            return traced(self._function, arguments, keywords), []
        except (TypeError, AttributeError):
            leaves, _ = flatten((tuple(arguments), keywords))
            arrays = [n for n, leaf in enumerate(leaves) if is_plain_array(leaf)]
            numbers = [n for n, leaf in enumerate(leaves) if is_number(leaf)]
            for fixed in filter(None, (arrays, numbers and arrays + numbers)):
                with suppress(TypeError, AttributeError, ValueError):
                    return traced(self._function, arguments, keywords, fixed=fixed), fixed
            raise


class _Compiled:
    """A program, and what it takes for granted beyond its key. It keeps no array alive."""

    def __init__(self, trace: Trace, fixed: list[int], names: Names, leaves: list[Any]) -> None:
        self.names = names
        self._positions, self._results, self._guards = trace.positions, trace.results, trace.guards
        self._arrays = [n for n in trace.positions if not is_number(leaves[n])]
        self._fixed = [(n, exactly(leaves[n])) for n in fixed]
        self._captured = list(map(ref, trace.captured))
        self._overlap_matters = len(self._arrays) + len(self._captured) > 1 and (
            trace.results.writes
            or trace.results.has_views
            or any(map(_may_write, trace.graph.instructions))
        )
        self._sharing = self._sharing_of(leaves, trace.captured)
        self.outline = outline(trace.graph) if checking() else []
        self._executable = current_interpreter().compile(trace.graph, _executable)

    def captured_for(self, leaves: list[Any]) -> list[Any] | None:
        """The blocks that it captured, if the program is right for this call."""
        captured: list[Any] = [each() for each in self._captured]
        if (
            None in captured
            or not self._guards.holds_for(leaves)
            or not self.names.are_unchanged()
            or (self._fixed and any(exactly(leaves[n]) != value for n, value in self._fixed))
            or self._sharing != self._sharing_of(leaves, captured)
        ):
            return None
        for block in captured:
            if memory := block.memory:
                memory.check_current()
        return captured

    def check(self, trace: Trace, captured: list[Any]) -> None:
        check_unchanged(self.outline, outline(trace.graph), same_arrays=trace.captured == captured)

    def compare_ranks(self, name: str, leaves: list[Any], captured: list[Any]) -> None:
        inputs = [x._value if type(x := leaves[n]) is ShardedArray else x for n in self._positions]
        if isinstance(self._executable, Executable):
            compare_ranks(name, self._executable.graph, self.outline, inputs + captured)

    def run(self, leaves: list[Any], containers: list[Any], captured: list[Any]) -> Any:
        inputs = [x._value if type(x := leaves[n]) is ShardedArray else x for n in self._positions]
        outputs: list[Any] = []
        call, guards = Call(leaves, containers, captured, outputs, {}), self._guards
        outer, guards.call = guards.call, leaves
        try:
            outputs += self._executable(inputs + captured)
        finally:
            guards.call = outer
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


def _executable(graph: Graph) -> Executable:
    return Executable(compiled(graph))


def _may_write(instruction: Instruction) -> bool:
    return bool(instruction.written or instruction.has_effects)


def _programs_for(cache: dict[Key, list[_Compiled]], key: Key) -> list[_Compiled]:
    """The programs for a key. A new one takes the place of those that cannot recur, or the oldest."""
    programs = cache.get(key)
    if programs is None:
        for old in list(cache):
            if any(type(part) is ref and part() is None for part in old):
                del cache[old]
        if len(cache) == _MOST_KEYS:
            del cache[next(iter(cache))]
        programs = cache[key] = []
    return programs
