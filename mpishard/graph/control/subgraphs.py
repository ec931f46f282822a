"""The primitives that run graphs of their own.

The runner hands each of them an executable in place of a `Graph`. What they write, and which of
their results may share memory, is in their parameters: see `effects`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mpishard.executor.context import current
from mpishard.ops.comm.movement import scalar_in
from mpishard.ops.core.bind import Primitive

Run: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Control(Primitive):
    """Its results are like the outputs of its `body`."""

    def __init__(self, kernel: Callable[..., Sequence[Any]]) -> None:
        def rule(*operands: Any, body: Any, **parameters: Any) -> Any:
            return tuple(value.spec for value in body.outputs)

        super().__init__(kernel.__name__.removesuffix("_p"), rule, kernel)

    def run(self, operands: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        return tuple(self.kernel(*operands, **parameters))


@Control
def fori_loop_p(lower: Any, upper: Any, *inputs: Any, body: Run, **effects: Any) -> Sequence[Any]:
    """The body's inputs are the index, the state, and what it captured."""
    (state, captured), before_trip = _parted(inputs, body), current().before_trip
    for index in range(operator.index(scalar_in(lower)), operator.index(scalar_in(upper))):
        before_trip()
        state = body([index, *state, *captured])
    return state


@Control
def while_loop_p(*inputs: Any, test: Run, body: Run, **effects: Any) -> Sequence[Any]:
    (state, captured), before_trip = _parted(inputs, body), current().before_trip
    while scalar_in(*test([*state, *captured])):
        before_trip()
        state = body([*state, *captured])
    return state


@Control
def cond_p(flag: Any, *captured: Any, body: Run, otherwise: Run, **effects: Any) -> Sequence[Any]:
    return (body if scalar_in(flag) else otherwise)(captured)


def _parted(inputs: Sequence[Any], body: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    count = len(body.graph.outputs)
    return inputs[:count], inputs[count:]
