"""Primitives whose elements follow from their indices, so that each rank computes only its block."""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import overlap, shifted
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, primitive
from mpishard.ops.creation.basic import given, zeros_p
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule

STRIP_ELEMENTS = {"cpu": 1 << 14, "cuda": 1 << 22}
"""Computed at a time: few enough to stay in the host's cache, or enough to keep a GPU busy."""


@primitive("ramp", given, writes=(), aliases=())
def ramp_p(result: ArraySpec, head: Array, *, spec: ArraySpec, axis: int) -> Block:
    """Continues the two values in `head` along an axis, rounding as `numpy.arange` does."""
    block = Block(result)
    xp, own = block.place.buffers.xp, block.frame.box[axis]
    strip = STRIP_ELEMENTS[block.place.device]
    for start in range(0, len(own) if block.local.size else 0, strip):
        elements = own[start : start + strip]
        target = xp.moveaxis(block.local, axis, -1)[..., start : start + strip]
        if head.dtype.kind == "c":
            target.real[...] = _continued(xp, head.real, elements)
            target.imag[...] = _continued(xp, head.imag, elements)
        else:
            target[...] = _continued(xp, head, elements)
    block.fill_identity(block.layout.partial)
    return block


def _continued(xp: Any, head: Array, elements: range) -> Array:
    head = head.astype({"e": "f", "?": "b"}.get(head.dtype.char, head.dtype.char))
    line: Array = xp.arange(elements.start, elements.stop).astype(head.dtype, copy=False)
    with np.errstate(all="ignore"):
        line *= head[1] - head[0]
        line += head[0]
    for index in overlap(elements, range(2)):
        line[index - elements.start] = head[index]
    return line


@primitive("eye", given, writes=(), aliases=())
def eye_p(result: ArraySpec, *, spec: ArraySpec, k: int) -> Block:
    block: Block = zeros_p.run((), {"spec": spec})
    buffers, (rows, columns) = block.place.buffers, block.frame.box
    if crossed := overlap(rows, shifted(columns, -k)):
        steps = buffers.xp.arange(len(crossed))
        diagonal = steps + (crossed.start - rows.start), steps + (crossed.start + k - columns.start)
        block.local[diagonal] = buffers.adopt(np.ones((), result.dtype))
    block.fill_identity(block.layout.partial)
    return block


def _vander_rule(x: ArraySpec, *, columns: int, increasing: bool) -> Rule:
    dtype = np.vander(np.empty(0, x.dtype), columns).dtype
    return Rule(["i"], ["ij"], [dtype], whole="j", sizes={"j": columns})


@blockwise("vander", _vander_rule, writes=(), aliases=())
def vander_p(context: KernelContext, x: Array, *, columns: int, increasing: bool) -> Any:
    return context.xp.vander(x, columns, increasing)
