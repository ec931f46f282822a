"""Registers `fused`. Its parameters are the fields of `LoopPlan`."""

from __future__ import annotations

from typing import Any

from mpishard.executor.context import Place
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.operands import Spec, sharded_among
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.loops.engine import LoopRoutine
from mpishard.ops.loops.plan import LoopPlan


class _Plan(LoopPlan):
    def routine(self, place: Place) -> Routine:
        return LoopRoutine(self, place).run


def _plan(
    *operands: Spec, space: ArraySpec, results: tuple[ArraySpec, ...], **parameters: Any
) -> _Plan:
    place = sharded_among(operands)[0].sharding.mesh._place
    space, *placed = (
        spec._replace(sharding=spec.sharding._at(place)) for spec in (space, *results)
    )
    return _Plan(operands, space=space, results=tuple(placed), **parameters)


fused_p = Prepared("fused", _plan)
