"""The primitives that run graphs of their own.

What they write, which of their results may share memory, and whether they have effects follows from
their graphs, and is kept in their parameters.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from inspect import signature
from operator import itemgetter
from typing import Any

from mpishard.executor.context import Place, current
from mpishard.graph.ir.graph import Graph, Value
from mpishard.graph.runtime.executable import Executable
from mpishard.ops.comm.movement import scalar_in
from mpishard.ops.core import Plan, Primitive, Routine, Spec

_UNROLLED = 16


def _control(name: str, leading: int, loops: bool) -> Callable[[Callable[..., Any]], Primitive]:
    """The graphs' inputs stand for the operands after the `leading` ones; in `fori_loop`, after the
    index. The results are like the outputs of `body`, and so is the state of one that `loops`."""

    def define(run: Callable[..., Sequence[Any]]) -> Primitive:
        def planner(
            *specs: Spec, writes: Any, shares: Any, observable: bool, **graphs: Graph
        ) -> Plan:
            def prepare(place: Place) -> Routine:
                ready = {key: Executable(graph) for key, graph in graphs.items()}
                return lambda operands: tuple(run(*operands, **ready))

            signature(run).bind(*specs, **graphs)
            given, results = specs[leading:], _specs(graphs["body"].outputs)
            for key, graph in graphs.items():
                outputs = _specs(graph.outputs)
                fits = [x.shape for x in outputs] == [()] if key == "test" else outputs == results
                if not fits or _specs(graph.inputs[loops and leading > 0 :]) != given:
                    raise ValueError(
                        f"the graph in {key}= does not fit the operands and the results"
                    )
            if loops and given[: len(results)] != results:
                raise ValueError("the loop's state changes its shape, dtype or sharding")
            if not set().union(*shares) <= set(range(len(specs) + len(results))):
                raise ValueError(f"shares={shares} names a value that is not defined there")
            return Plan(results, prepare)

        return Primitive(
            name,
            planner,
            writes=itemgetter("writes"),
            aliases=itemgetter("shares"),
            effects=itemgetter("observable"),
            opaque=True,
            counts_trips=loops and leading > 0,
            scope="program",
        )

    return define


def _specs(values: Sequence[Value]) -> tuple[Spec, ...]:
    return tuple(value.spec for value in values)


@_control("fori_loop", leading=2, loops=True)
def fori_loop_p(lower: Any, upper: Any, *inputs: Any, body: Executable) -> Sequence[Any]:
    """The body's inputs are the index, the state, and what it captured."""
    (state, captured), before_trip = _parted(inputs, body), current().before_trip
    indices = range(operator.index(scalar_in(lower)), operator.index(scalar_in(upper)))
    while indices:
        before_trip()
        trips = indices[: _UNROLLED if body.graph.unrolled else 1]
        state, indices = (
            body.unrolled(len(trips))([*trips, *state, *captured]),
            indices[len(trips) :],
        )
    return state


@_control("while_loop", leading=0, loops=True)
def while_loop_p(*inputs: Any, test: Executable, body: Executable) -> Sequence[Any]:
    (state, captured), before_trip = _parted(inputs, body), current().before_trip
    while scalar_in(*test([*state, *captured])):
        before_trip()
        state = body([*state, *captured])
    return state


@_control("cond", leading=1, loops=False)
def cond_p(flag: Any, *captured: Any, body: Executable, otherwise: Executable) -> Sequence[Any]:
    return (body if scalar_in(flag) else otherwise)(captured)


def _parted(inputs: Sequence[Any], body: Executable) -> tuple[Sequence[Any], Sequence[Any]]:
    count = len(body.graph.outputs)
    return inputs[:count], inputs[count:]
