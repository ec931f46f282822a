"""`ufunc.at` into a small table: one reduction of tables moves less than the points would."""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.layout.reductions import identity
from mpishard.ops.core import Spec
from mpishard.ops.indexing.lookup import Lookup
from mpishard.ops.indexing.scatter import REDUCTIONS, apply_at
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule


def _deposit_rule(
    *specs: Spec,
    shape: Shape,
    dtype: np.dtype[Any],
    start: int,
    axes: tuple[int, ...],
    ufunc: np.ufunc,
) -> Rule:
    lookup = Lookup(shape, tuple(spec.shape for spec in specs[:-1]), start, (None,) * len(axes))
    return Rule(
        lookup.rule(dtype, 1).operands[1:],
        [lookup.labels],
        [dtype],
        reduction=REDUCTIONS[ufunc],
        whole=lookup.labels,
        sizes=dict(zip(lookup.labels, shape)),
        may_raise=True,
    )


@blockwise("deposit", _deposit_rule, writes=(), aliases=())
def deposit_p(
    context: KernelContext,
    *blocks: Array,
    shape: Shape,
    dtype: np.dtype[Any],
    start: int,
    axes: tuple[int, ...],
    ufunc: np.ufunc,
) -> Array:
    """`ufunc.at` into a small table of identities: each rank fills its own, and those are reduced."""
    *indices, values = map(context.xp.asarray, blocks)
    lookup = Lookup(shape, tuple(each.shape for each in indices), start, (None,) * len(axes))
    lookup.check(indices, axes)
    table = context.empty()
    table[...] = context.buffers.adopt(identity(REDUCTIONS[ufunc], dtype))
    index = (*[slice(None)] * start, *indices)
    apply_at(context.xp, ufunc, table, index, values.astype(dtype, copy=False))
    return table
