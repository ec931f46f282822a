"""The primitive that fills an array with random values."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.executor.context import place_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, Plan, Primitive, Routine, Spec, check_complete, guarded
from mpishard.ops.creation.sequences import STRIP_ELEMENTS
from mpishard.ops.random import continuous, discrete  # noqa: F401  # They fill the table.
from mpishard.ops.random.bits import Elements, strips
from mpishard.ops.random.table import DISTRIBUTIONS, Distribution
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims


def _routine(divided: Partition, distribution: Distribution) -> Routine:
    specs, place = divided.operands, place_of(divided.mesh)
    fetches = [Fetch(divided, n, place) for n in range(1, len(specs))]
    sharded = any(isinstance(spec, ArraySpec) for spec in specs[1:])

    def run(operands: tuple[Any, ...]) -> None:
        out, key, call, *parameters = operands
        blocks = [fetch(each) for fetch, each in zip(fetches, parameters)]
        # Plain parameters are checked whole, so the ranks need not ask each other.
        checked = parameters if not sharded else blocks if out.local.size else None
        guarded(place, sharded, lambda: checked and distribution.check(*checked))
        out.before_write()
        if out.local.size:
            with np.errstate(all="ignore"):
                _fill(distribution, out, np.append(key, call).astype("<u8").tobytes(), blocks)

    return run


def _fill(distribution: Distribution, out: Block, name: bytes, parameters: list[Any]) -> None:
    xp, (sample, _, exact) = out.place.buffers.xp, distribution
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


def _plan(out: ArraySpec, key: Spec, call: Spec, *parameters: Spec, distribution: str) -> Plan:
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
    known = DISTRIBUTIONS[distribution]
    return Plan(
        None, lambda _: _routine(divided, known), lambda: divided.steps, bool(parameters), divided
    )


draw_p = Primitive(
    "draw",
    _plan,
    writes=(0,),
    aliases=(),
    any_layout=True,
    scope="service",
    what="a random generator",
)
"""Fills its first operand. The others are the key, the call's number, and the parameters."""
