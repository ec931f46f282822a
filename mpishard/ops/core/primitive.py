"""Primitives that are planned once for each kind of operands, and then only run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from mpishard.executor.context import Place
from mpishard.ops.core.bind import Primitive
from mpishard.ops.core.block import Block
from mpishard.ops.core.operands import WEAK_TYPES, spec_of

Routine = Callable[[tuple[Any, ...]], Any]
"""Does a rank's share of the work on these operands."""


class Plan(Protocol):
    """All that follows from the operands' specs and the parameters. It is equal on all ranks."""

    @property
    def result(self) -> Any: ...
    def routine(self, place: Place) -> Routine: ...


class Prepared(Primitive):
    """`plan(*specs, **parameters)` gives a `Plan`. Parameters are hashable; an operand is a block."""

    def __init__(self, name: str, plan: Callable[..., Plan]) -> None:
        def rule(*operands: Any, **parameters: Any) -> Any:
            return plan(*map(spec_of, operands), **parameters).result

        super().__init__(name, rule, lambda _, *each, **given: self.run(each, given))
        self.plan = plan

    def run(self, operands: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        key: list[Any] = [self, *parameters.items()]
        for operand in operands:
            kind = type(operand)
            if kind is Block:
                frame = operand.frame
                key.append(frame)
            else:
                key.append(kind if kind in WEAK_TYPES else (operand.shape, operand.dtype))
        return (frame.prepared.get(tuple(key)) or self.routine(operands, parameters))(operands)

    def routine(self, operands: tuple[Any, ...], parameters: dict[str, Any]) -> Routine:
        """For all operands of these kinds. `run` spells out the same key, to save the calls."""
        key = (self, *parameters.items(), *map(_kind, operands))
        frame = [operand.frame for operand in operands if type(operand) is Block][-1]
        routine: Routine | None = frame.prepared.get(key)
        if routine is None:
            routine = self.plan(*map(spec_of, operands), **parameters).routine(frame.place)
            frame.place.communicator.prepare(key, routine)
        return routine


def _kind(operand: Any) -> Any:
    kind = type(operand)
    if kind is Block:
        return operand.frame
    return kind if kind in WEAK_TYPES else (operand.shape, operand.dtype)
