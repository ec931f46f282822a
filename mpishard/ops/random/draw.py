"""The primitive that fills an array with random values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpishard.executor.context import Place, place_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.block import Block, check_complete
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.operands import Spec
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.creation.sequences import STRIP_ELEMENTS
from mpishard.ops.random import continuous, discrete  # noqa: F401  # They fill the table.
from mpishard.ops.random.bits import Elements, strips
from mpishard.ops.random.table import DISTRIBUTIONS, Distribution
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move


@dataclass(frozen=True)
class DrawPlan:
    partition: Partition
    distribution: Distribution
    result: ArraySpec

    @property
    def steps(self) -> list[Move | Reduce]:
        return self.partition.steps

    def routine(self, place: Place) -> Routine:
        specs, place = self.partition.operands, place_of(self.result.sharding.mesh)
        fetches = [Fetch(self.partition, n, place) for n in range(1, len(specs))]
        sharded = any(isinstance(spec, ArraySpec) for spec in specs[1:])

        def run(operands: tuple[Any, ...]) -> Block:
            out, key, call, *parameters = operands
            elements = [fetch(each) for fetch, each in zip(fetches, parameters)]
            # Plain parameters are checked whole, so the ranks need not ask each other.
            checked = parameters if not sharded else elements if out.local.size else None
            guarded(place, sharded, lambda: checked and self.distribution.check(*checked))
            out.before_write()
            if out.local.size:
                with np.errstate(all="ignore"):
                    self._fill(out, np.append(key, call).astype("<u8").tobytes(), elements)
            block: Block = out
            return block

        return run

    def _fill(self, out: Block, name: bytes, parameters: list[Any]) -> None:
        xp, (sample, _, exact) = out.place.buffers.xp, self.distribution
        local, box, shape = out.local[None], (range(1), *out.frame.box), (1, *out.spec.shape)
        spread = [
            xp.broadcast_to(each, local.shape) if each.ndim else each
            for each in map(xp.asarray, parameters)
        ]
        for index, counters in strips(xp, box, shape, STRIP_ELEMENTS[out.place.device]):
            values = [each[index].ravel() if each.ndim else each for each in spread]
            if not exact:
                values = [each.astype(np.float64, copy=False) for each in values]
            strip = local[index]
            strip[...] = sample(Elements(xp, counters, name), *values).reshape(strip.shape)


def _plan(out: ArraySpec, key: Spec, call: Spec, *parameters: Spec, distribution: str) -> DrawPlan:
    check_complete(out)
    shapes = [spec.shape for spec in parameters]
    if np.broadcast_shapes(out.shape, *shapes) != out.shape:
        raise ValueError(f"parameters of shapes {shapes} do not broadcast to size={out.shape}.")
    if any(spec.dtype.kind not in "biuf" for spec in parameters):
        dtypes = ", ".join(str(spec.dtype) for spec in parameters)
        raise TypeError(f"{distribution} needs real parameters, but got {dtypes}.")
    operands, ndim = (out, *parameters), len(out.shape)
    dims = [broadcast_dims(len(spec.shape), ndim) for spec in operands]
    divided = partition(distribution, Rule(dims, [range(ndim)], [out.dtype]), operands, lead=0)
    return DrawPlan(divided, DISTRIBUTIONS[distribution], out)


draw_p = Prepared("draw", _plan)
"""Fills its first operand. The others are the key, the call's number, and the parameters."""
