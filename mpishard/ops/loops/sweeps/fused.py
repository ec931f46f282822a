"""The primitive that runs a sweep which the compiler has put together."""

from mpishard.executor.context import Place, place_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Plan, Primitive, Routine, Spec
from mpishard.ops.core.operands import sharded_among
from mpishard.ops.core.plan import Step
from mpishard.ops.loops.choice import until_it_pays
from mpishard.ops.loops.sweeps.dependences import Dependences
from mpishard.ops.loops.sweeps.routine import SweepRoutine
from mpishard.ops.loops.sweeps.sweep import Sweep
from mpishard.planner.joint import Joint


def _plan(
    *specs: Spec,
    sweep: Sweep,
    space: ArraySpec,
    results: tuple[ArraySpec, ...],
    writes: tuple[int, ...],
) -> Plan:
    """`space` has the elements of its largest stage."""
    mesh = (*sharded_among(specs), space)[0].sharding.mesh
    made = [spec._replace(sharding=spec.sharding._at(mesh._place)) for spec in results]
    plan = Dependences(sweep)

    def steps() -> list[Step]:
        moves = tuple(plan.halos.values())
        return [Joint(moves)] if len(moves) > 1 else list(moves)

    def prepare(_: Place) -> Routine:
        place, stages = place_of(mesh), plan.sweep.stages
        # Replicas must round their totals alike, and ranks may differ in their threads.
        totals = any(map(plan.sweep.is_total, plan.written))
        return until_it_pays(
            [each.loop for each in stages],
            place,
            space.layout.largest_block,
            not (totals and plan.grid.holders.shape[-1] > 1),
            lambda kernels: SweepRoutine(plan, made, place, kernels).run,
        )

    return Plan(made[0] if len(made) == 1 else tuple(made) or None, prepare, steps)


fused_p = Primitive("fused", _plan, writes=lambda given: given["writes"], aliases=(), scope="rank")
