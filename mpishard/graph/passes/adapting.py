"""Fits an instruction to operands and results whose shardings have changed, and prices that."""

from __future__ import annotations

from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from mpishard.graph.ir.graph import Instruction, Value
from mpishard.graph.passes.rewriting import is_bare, same_spec
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core.primitive import Prepared
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.ops.reduce.reductions import KINDS
from mpishard.ops.sharding.partition import SECONDS_PER_BYTE
from mpishard.planner.cost import Network, cost_of
from mpishard.planner.planning import plan

MAKERS = {"empty", "zeros", "full", "ramp", "eye"}


class Price(NamedTuple):
    seconds: float
    moves: bool
    """Whether anything is communicated."""


def takes_any_layout(instruction: Instruction) -> bool:
    """Whether no parameter of it, and no result's shape, depends on how its operands are cut."""
    name, parameters = instruction.primitive.name, instruction.parameters
    if name == "reduce":
        return parameters["ufunc"] in KINDS and not parameters.get("by_block")
    if name == "reshard":
        return len(instruction.operands) == 1 and is_bare(instruction.results[0].spec)
    return name in ("elementwise", "update", "draw", "contract") and len(instruction.results) < 2


class Adapter:
    """Reads the specs that values have at the moment. It remembers plans for one pass."""

    def __init__(self) -> None:
        self._plans: dict[Any, Any] = {}
        self._prices: dict[Any, Price] = {}

    def adapted(self, instruction: Instruction) -> list[Instruction] | None:
        """The cheapest instructions that give its result the spec that it has, if any do."""
        if instruction.primitive.name in MAKERS:
            parameters = instruction.parameters | {"spec": instruction.results[0].spec}
            return [replace(instruction, parameters=parameters)]
        if not instruction.results or instruction.primitive is reshard_p or self._fits(instruction):
            return [instruction]
        ways = filter(None, (self._moving_result(instruction), self._moving_lead(instruction)))
        return min(ways, key=lambda way: self.price(way).seconds, default=None)

    def price(self, instructions: list[Instruction] | None) -> Price:
        if instructions is None:
            return Price(inf, moves=True)
        prices = []
        for each in instructions:
            key = *_key(each), *(value.spec for value in each.results)
            if key not in self._prices:
                self._prices[key] = self._price(each)
            prices.append(self._prices[key])
        return Price(sum(each.seconds for each in prices), any(each.moves for each in prices))

    def wanted(self, instruction: Instruction, number: int) -> Any:
        """The spec in which it could use that operand without moving it."""
        if instruction.primitive is reshard_p:
            return instruction.results[0].spec
        divided = self._plan(instruction).partition
        unlisted = len(instruction.operands) - len(divided.operands)  # The keys of a draw.
        return divided.wanted(max(number - unlisted, 0))

    def _plan(self, instruction: Instruction) -> Any:
        assert isinstance(instruction.primitive, Prepared)
        if (key := _key(instruction)) not in self._plans:
            specs = (value.spec for value in instruction.operands)
            self._plans[key] = instruction.primitive.plan(*specs, **instruction.parameters)
        return self._plans[key]

    def _fits(self, instruction: Instruction) -> bool:
        return same_spec(self._plan(instruction).result, instruction.results[0].spec)

    def _price(self, instruction: Instruction) -> Price:
        if isinstance(instruction.primitive, Prepared):
            divided = self._plan(instruction).partition
            return Price(divided.seconds, bool(divided.steps))
        made = instruction.results[0].spec
        assert isinstance(made, ArraySpec)
        writing = made._block_bytes * SECONDS_PER_BYTE
        if instruction.primitive is not reshard_p:
            return Price(writing, moves=False)
        source = instruction.operands[0].spec
        assert isinstance(source, ArraySpec)
        cost = cost_of(plan(*source, made.sharding).steps, Network())
        return Price(writing + cost.seconds, cost.total_bytes > 0)

    def _moving_result(self, instruction: Instruction) -> list[Instruction] | None:
        (result,), found = instruction.results, Value(self._plan(instruction).result)
        move = _move(found, result.spec, instruction.site)
        if move is None:
            return None
        return [replace(instruction, results=(found,)), replace(move, results=(result,))]

    def _moving_lead(self, instruction: Instruction) -> list[Instruction] | None:
        """An elementwise result lies as one of its operands does."""
        if instruction.primitive is not elementwise_p:
            return None
        natural, wanted = self._plan(instruction).result, instruction.results[0].spec
        for lead in instruction.operands:
            if same_spec(lead.spec, natural._replace(dtype=lead.spec.dtype)):
                if (move := _move(lead, wanted, instruction.site)) is None:
                    return None
                operands = (move.results[0] if x is lead else x for x in instruction.operands)
                led = replace(instruction, operands=tuple(operands))
                return [move, led] if self._fits(led) else None
        return None


def _key(instruction: Instruction) -> tuple[Any, ...]:
    specs = (value.spec for value in instruction.operands)
    return instruction.primitive, *instruction.parameters.items(), *specs


def _move(value: Value, like: Any, site: str) -> Instruction | None:
    """None between shifted cuts: a stencil's elements are better fetched where they are read."""
    spec = value.spec
    if not (is_bare(spec) and is_bare(like)) or _split_dims(spec) == _split_dims(like):
        return None
    parameters = {"sharding": like.sharding, "max_scratch": None}
    moved = Value(spec._replace(sharding=like.sharding))
    return Instruction(reshard_p, (value,), parameters, (moved,), site)


def _split_dims(spec: ArraySpec) -> dict[int, tuple[str, ...]]:
    return {dim: names for dim, names in enumerate(spec.sharding.axes) if names}
