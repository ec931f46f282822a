"""Builds a graph, and hands out the values that stand for what it will compute."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.context import current
from mpishard.executor.deferral import run_deferred
from mpishard.executor.sites import user_site
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.box import Box
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import everybody
from mpishard.ops.core import (
    ERRSTATE,
    ArrayValue,
    Interpreter,
    Primitive,
    RunTimeNumber,
    Spec,
    current_interpreter,
    spec_of,
)
from mpishard.ops.core.stack import on_top, pushed
from mpishard.ops.creation.basic import from_local_p


class Traced(ArrayValue):
    """A sharded array while its function is traced; or with a `Plain` spec, any other value."""

    wraps: Traced | None = None
    """The plain array that this one shows as a replicated one."""

    def __init__(self, tracer: Builder, value: Value) -> None:
        self.tracer, self.value = tracer, value
        self.spec: Any = value.spec

    @property
    def box(self) -> Box:
        self.tracer.require_rank(".index")
        return super().box

    def as_number(self) -> RunTimeNumber:
        return self.tracer.number(self)

    def refusal(self, what: str) -> Exception:
        self.tracer.check_running()
        conversions = "a Python branch, a conversion to a number or to NumPy, or .local"
        return lack_of_values(conversions if what == ".local" else what)

    def __repr__(self) -> str:
        self.tracer.note_difference()
        return "traced"


class Builder(Interpreter):
    number: Callable[[Traced], RunTimeNumber]
    traces = is_exact = True
    limit = inf
    """The most instructions that it takes."""

    def __init__(self, mesh: Mesh | None = None) -> None:
        super().__init__(current_interpreter())
        self.graph = Graph()
        self.captured: dict[Any, Value] = {}
        """Arrays that the function found for itself. They are the graph's last inputs."""
        self._mesh: Mesh | None = mesh or getattr(self.parent, "_mesh", None)
        self.site, self.finished = user_site(), False
        self._errstate, self._actions = ERRSTATE.get(None), np.geterr()

    @contextmanager
    def active(self) -> Iterator[None]:
        run_deferred()
        self.finished = False
        try:
            with pushed(self):
                yield
        finally:
            self.finished = True

    def note_difference(self) -> None:
        self.is_exact = False
        self.parent.note_difference()

    def input(self, spec: Spec) -> Traced:
        self.graph.inputs.append(Value(spec))
        return Traced(self, self.graph.inputs[-1])

    def check_running(self) -> None:
        if self.finished:
            raise TypeError(
                f"{user_site()}: this value was made while jit traced the call at {self.site}, and "
                "stands for nothing now that the function has returned.\nReturn it from the "
                "function, or write it into an existing array, as in u[...] = value."
            )

    def value_of(self, operand: Any) -> Value:
        if isinstance(operand, RunTimeNumber):
            operand = operand.as_operand()
        if isinstance(operand, Traced):
            if operand.tracer is self:
                return operand.value
            operand.tracer.check_running()
        if isinstance(operand, ArrayValue):
            if operand not in self.captured:
                self.captured[operand] = self.input(operand.spec).value
            return self.captured[operand]
        value = Value(spec_of(operand))
        self.graph.constants[value] = operand.copy() if getattr(operand, "ndim", 0) else operand
        return value

    def replicated(self, plain: Any, writable: bool = False) -> ShardedArray:
        """A plain array, traced or not, as a sharded one: that has all of NumPy's functions."""
        mesh = everybody(self._mesh or current().default_mesh)
        spec = ArraySpec(*spec_of(plain)[:2], Sharding(mesh))
        parameters = {"spec": spec, "padded": False, "writable": writable}
        (found,) = self.append(from_local_p, (plain,), parameters, [spec])
        found.is_plain, found.wraps = True, plain if isinstance(plain, Traced) else None
        return ShardedArray(found)

    def append(
        self, primitive: Primitive, operands: Any, parameters: dict[str, Any], specs: Sequence[Spec]
    ) -> list[Traced]:
        if ERRSTATE.get(None) is not self._errstate:
            self._note_errstate()
        if len(self.graph.instructions) > self.limit:
            raise OverflowError(f"the graph has more than {self.limit} instructions.")
        values, results = tuple(map(self.value_of, operands)), tuple(map(Value, specs))
        self.graph.instructions.append(
            Instruction(primitive, values, parameters, results, user_site())
        )
        return [Traced(self, value) for value in results]

    def _note_errstate(self) -> None:
        for kind, action in np.geterr().items() - self._actions.items():
            if action == "ignore":
                self.graph.ignored.add(kind)
            elif action != "warn":
                raise TypeError(
                    f"{user_site()}: errstate({kind}={action!r}) cannot hold for a part of a "
                    "compiled function, whose operations are fused.\nPut it around the call."
                )


def tracing() -> Builder | None:
    return top if isinstance(top := on_top.get(), Builder) else None


def lack_of_values(what: str) -> TypeError:
    return TypeError(
        f"{user_site()}: {what} needs an array's elements, which are not known while jit traces.\n"
        "Use numpy.where or ms.cond to choose, ms.shard_map for blocks, or ms.callback to look."
    )
