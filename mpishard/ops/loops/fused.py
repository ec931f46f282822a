"""The primitive that runs a loop which the compiler has put together."""

from typing import Any

from mpishard.executor.context import Place
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Plan, Primitive, Routine, Spec
from mpishard.ops.core.operands import sharded_among
from mpishard.ops.loops.choice import until_it_pays
from mpishard.ops.loops.engine import LoopRoutine
from mpishard.ops.loops.plan import PlacedLoop
from mpishard.ops.sharding.fetch import Fetch


def _plan(*specs: Spec, space: ArraySpec, results: tuple[ArraySpec, ...], **fields: Any) -> Plan:
    home = sharded_among(specs)[0].sharding.mesh._place
    space, *made = (spec._replace(sharding=spec.sharding._at(home)) for spec in (space, *results))
    placed = PlacedLoop(specs, space=space, results=tuple(made), **fields)

    def prepare(place: Place) -> Routine:

        fetches = {n: Fetch(divided, 0, place) for n, divided in placed.broadcast.items()}
        return until_it_pays(
            placed.loop,
            place.buffers,
            space.layout.largest_block,
            lambda kernel: LoopRoutine(placed, place, kernel, fetches).run,
        )

    return Plan(made[0] if len(made) == 1 else tuple(made) or None, prepare, placed.steps)


fused_p = Primitive("fused", _plan, writes=lambda given: given["writes"], aliases=(), scope="rank")
"""Its parameters are the fields of `PlacedLoop`."""
