"""What a graph sends between ranks, and what that costs. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from mpishard.graph.ir.graph import Graph, Instruction
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.primitive import Prepared
from mpishard.ops.indexing.lookup import owning_axes
from mpishard.ops.order.lanes import arranged
from mpishard.ops.reduce.scans import scan_steps
from mpishard.planner.boundary import modes_for
from mpishard.planner.cost import Cost, Network, cost_of
from mpishard.planner.planning import halo_step, plan
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move

_DECIDED_BY_DATA = {"dynamic_slice", "dynamic_update_slice", "shard_map"}
_DECIDED_BY_DATA |= {"routed_searchsorted", "routed_isin", "routed_interp"}


@dataclass(frozen=True, repr=False)
class RunTimeExchange:
    """Traffic that the data decides. It is costed as if each rank received one block of `like`."""

    like: ArraySpec
    op = "exchange"

    @property
    def block_bytes(self) -> int:
        return self.like._block_bytes

    def __repr__(self) -> str:
        return "<step exchange, sized at run time>"


Step: TypeAlias = Move | Reduce | RunTimeExchange


def subgraphs(instruction: Instruction) -> Iterator[tuple[str, Graph]]:
    for name, value in instruction.parameters.items():
        for each in value if type(value) in (tuple, list) else [value]:
            if isinstance(each, Graph):
                yield name, each


def all_instructions(graph: Graph) -> Iterator[Instruction]:
    """Those of subgraphs too, each once, however often it may run."""
    for each in graph.instructions:
        yield each
        for _, inner in subgraphs(each):
            yield from all_instructions(inner)


def steps_of(instruction: Instruction) -> list[Step]:
    """Its steps in which a rank receives something, without those of its subgraphs."""
    return [
        step
        for step in _steps(instruction)
        if isinstance(step, RunTimeExchange)
        or any(route.traffic.received.any() for route in step.routes)
    ]


def total_cost(steps: Sequence[Step], network: Network) -> Cost:
    cost = cost_of([each for each in steps if not isinstance(each, RunTimeExchange)], network)
    for each in steps:
        if isinstance(each, RunTimeExchange):
            size, ranks = each.block_bytes, each.like.sharding.mesh.size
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


def _steps(instruction: Instruction) -> Sequence[Step]:
    primitive, parameters = instruction.primitive, instruction.parameters
    specs: list[Any] = [value.spec for value in instruction.operands]
    if isinstance(primitive, Prepared):
        found: Any = primitive.plan(*specs, **parameters)
        steps: list[Step] = list(getattr(found, "steps", ()))
        if primitive.name in ("take", "scatter"):
            steps += _routed_points(found, writes=primitive.name == "scatter")
        return steps
    match primitive.name:
        case "reshard":
            shape, dtype, source = specs[0]
            target, limit = parameters["sharding"], parameters["max_scratch"]
            return plan(shape, dtype, source, target, max_scratch=limit).steps
        case "update_halo" | "start_halo" | "accumulate_halo" if specs[0].layout.has_halo:
            modes = modes_for(parameters["boundary"], specs[0].layout)
            return [halo_step(specs[0].layout, specs[0].dtype, modes)]
        case "scan":
            return scan_steps(specs[0], **parameters)
        case "sort" | "argsort":
            return _along_lanes(specs[0], (parameters["axis"],))
        case "quantile":
            return _along_lanes(specs[0], parameters["axes"])
        case name if name in _DECIDED_BY_DATA:
            sharded = (spec for spec in specs if isinstance(spec, ArraySpec))
            return [RunTimeExchange(spec) for spec in sharded if not is_replicated(spec)][:1]
    return ()


def _routed_points(found: Any, writes: bool) -> list[Step]:
    """Points whose rows lie on other ranks go there, as `Router` decides."""
    divided, lookup = found.partition, found.lookup
    dealt = not writes or any(divided.splits[dim].axes for dim in lookup.free)
    routed = dealt and owning_axes(lookup, divided.wanted(0))
    return [RunTimeExchange(divided.result(0))] if routed else []


def _along_lanes(x: ArraySpec, dims: tuple[int, ...]) -> list[Step]:
    wanted = arranged(x, dims)
    steps: list[Step] = list(plan(*x, wanted.sharding).steps)
    return steps + [RunTimeExchange(wanted)] * any(wanted.layout.axes[dim] for dim in dims)
