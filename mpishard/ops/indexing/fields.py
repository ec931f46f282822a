"""Fields of records, as views."""

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Label, Rule


def fields_of(x: Array, names: str | tuple[str, ...]) -> Array:
    return x[names if isinstance(names, str) else list(names)]


def _rule(x: ArraySpec, *, names: str | tuple[str, ...]) -> Rule:
    field = fields_of(np.empty((), x.dtype), names)
    inner: dict[Label, int] = dict(enumerate(field.shape, len(x.shape)))
    outer = range(len(x.shape))
    return Rule([outer], [[*outer, *inner]], [field.dtype], whole=inner, sizes=inner)


@blockwise("field", _rule, writes=(), aliases=(0,), view=True)
def field_p(context: KernelContext, x: Array, *, names: str | tuple[str, ...]) -> Array:
    return fields_of(x, names)
