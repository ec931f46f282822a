"""Picks each element from one of several arrays: by an array of numbers, or by a side of a diagonal."""

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.core import Spec, sample
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Label, Rule, broadcast_dims


def _choose_rule(*specs: Spec) -> Rule:
    ndim = len(np.broadcast_shapes(*(spec.shape for spec in specs)))
    dtype = np.result_type(*map(sample, specs[1:]))
    dims = [broadcast_dims(len(spec.shape), ndim) for spec in specs]
    return Rule(dims, [range(ndim)], [dtype], may_raise=True)


@blockwise("choose", _choose_rule, writes=(), aliases=())
def choose_p(context: KernelContext, numbers: Array, *choices: Array) -> Array:
    numbers, found = context.xp.asarray(numbers), context.empty()
    for end in (int(numbers.min()), int(numbers.max())):
        if not 0 <= end < len(choices):
            raise ValueError(f"cannot take choice {end}: there are {len(choices)}")
    for number, choice in enumerate(choices):
        context.xp.copyto(found, choice, casting="unsafe", where=numbers == number)
    return found


def _triangle_rule(x: Spec, *, k: int, lower: bool) -> Rule:
    """A vector stands for each row of a square."""
    ndim = max(len(x.shape), 2)
    sizes: dict[Label, int] = {0: x.shape[0]} if len(x.shape) == 1 else {}
    dims = broadcast_dims(len(x.shape), ndim)
    return Rule([dims], [range(ndim)], [np.result_type(x.dtype)], sizes=sizes)


@blockwise("triangle", _triangle_rule, writes=(), aliases=())
def triangle_p(context: KernelContext, x: Array, *, k: int, lower: bool) -> Array:
    rows, columns = context.results[0].box[-2:]
    corner = k + rows.start - columns.start
    below = context.xp.tri(len(rows), len(columns), corner - (not lower), dtype=bool)
    zero = context.xp.zeros((), x.dtype)
    found: Array = context.xp.where(below, *((x, zero) if lower else (zero, x)))
    return found
