"""Fits an instruction to operands and results whose shardings have changed, and prices that."""

from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from mpishard.graph.ir.graph import Instruction, Value
from mpishard.graph.passes.rewriting import is_bare, same_spec
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core.primitive import applied
from mpishard.ops.loops.elementwise import elementwise_p
from mpishard.ops.sharding.partition import SECONDS_PER_BYTE
from mpishard.planner.cost import Network, cost_of, seconds_of


class Price(NamedTuple):
    seconds: float
    travelling: float
    """The part of them that messages take."""


def is_maker(instruction: Instruction) -> bool:
    """Whether it makes whatever array `spec=` describes."""
    return "spec" in instruction.parameters and not instruction.has_effects


def takes_any_layout(instruction: Instruction) -> bool:
    if instruction.primitive is reshard_p:
        return len(instruction.operands) == 1 and is_bare(instruction.results[0].spec)
    flexible = applied(instruction.primitive.any_layout, instruction.parameters)
    return flexible and len(instruction.results) < 2


class Adapter:
    """Reads the specs that values have at the moment. It remembers prices for one pass."""

    def __init__(self) -> None:
        self._prices: dict[Any, Price] = {}

    def adapted(self, instruction: Instruction) -> list[Instruction] | None:
        """The cheapest instructions that give its result the spec that it has, if any do."""
        if is_maker(instruction):
            parameters = instruction.parameters | {"spec": instruction.results[0].spec}
            return [replace(instruction, parameters=parameters)]
        if not instruction.results or instruction.primitive is reshard_p or self._fits(instruction):
            return [instruction]
        ways = filter(None, (self._moving_result(instruction), self._moving_lead(instruction)))
        return min(ways, key=lambda way: self.price(way).seconds, default=None)

    def price(self, instructions: list[Instruction] | None) -> Price:
        if instructions is None:
            return Price(inf, inf)
        prices = []
        for each in instructions:
            specs = (value.spec for value in (*each.operands, *each.results))
            key = each.primitive, *each.parameters.items(), *specs
            if key not in self._prices:
                self._prices[key] = self._price(each)
            prices.append(self._prices[key])
        return Price(sum(each.seconds for each in prices), sum(each.travelling for each in prices))

    def wanted(self, instruction: Instruction, number: int) -> Any:
        """The spec in which it could use that operand without moving it."""
        if instruction.primitive is reshard_p:
            return instruction.results[0].spec
        divided = instruction.plan.partition
        unlisted = len(instruction.operands) - len(divided.operands)  # The keys of a draw.
        return divided.wanted(max(number - unlisted, 0))

    def _fits(self, instruction: Instruction) -> bool:
        return same_spec(instruction.plan.result, instruction.results[0].spec)

    def _price(self, instruction: Instruction) -> Price:
        if divided := instruction.plan.partition:
            return Price(divided.seconds, seconds_of(divided.steps, Network()))
        made = instruction.results[0].spec
        assert isinstance(made, ArraySpec)
        cost = cost_of(instruction.plan.find_steps(), Network())  # type: ignore[arg-type]
        return Price(made._block_bytes * SECONDS_PER_BYTE + cost.seconds, cost.seconds)

    def _moving_result(self, instruction: Instruction) -> list[Instruction] | None:
        (result,), found = instruction.results, Value(instruction.plan.result)
        move = _move(found, result.spec, instruction.site)
        if move is None:
            return None
        return [replace(instruction, results=(found,)), replace(move, results=(result,))]

    def _moving_lead(self, instruction: Instruction) -> list[Instruction] | None:
        """An elementwise result lies as one of its operands does."""
        if instruction.primitive is not elementwise_p:
            return None
        natural, wanted = instruction.plan.result, instruction.results[0].spec
        for lead in instruction.operands:
            if same_spec(lead.spec, natural._replace(dtype=lead.spec.dtype)):
                if (move := _move(lead, wanted, instruction.site)) is None:
                    return None
                operands = (move.results[0] if x is lead else x for x in instruction.operands)
                led = replace(instruction, operands=tuple(operands))
                return [move, led] if self._fits(led) else None
        return None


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
