"""Local primitives for a transform along an axis that stays split."""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.ops.fourier.roots import CHIRP_ELEMENTS, chirp
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Derived, Rule


def _fold_rule(x: ArraySpec, *, axis: int, columns: int) -> Rule:
    dims = range(len(x.shape))
    rows = Derived(axis, lambda offsets: tuple(at // columns for at in offsets))
    folded = [*dims[:axis], rows, "column", *dims[axis + 1 :]]
    return Rule([dims], [folded], [x.dtype], sizes={"column": columns})


@blockwise("fft_fold", _fold_rule, writes=(), aliases=(0,), view=True)
def fold_p(context: KernelContext, x: Array, *, axis: int, columns: int) -> Array:
    """Makes rows of a dimension that is cut at multiples of `columns`."""
    return x.reshape(context.results[0].shape)


def _unfold_rule(x: ArraySpec, *, axis: int) -> Rule:
    dims = range(len(x.shape))
    line = Derived(axis, lambda offsets: tuple(at * x.shape[axis + 1] for at in offsets))
    return Rule([dims], [[*dims[:axis], line, *dims[axis + 2 :]]], [x.dtype])


@blockwise("fft_unfold", _unfold_rule, writes=(), aliases=(0,), view=True)
def unfold_p(context: KernelContext, x: Array, *, axis: int) -> Array:
    """Lays whole rows end to end."""
    return x.reshape(context.results[0].shape)


def _chirp_rule(x: ArraySpec, *, dtype: np.dtype[Any], **_: int) -> Rule:
    return Rule([range(len(x.shape))], [range(len(x.shape))], [dtype])


@blockwise("fft_chirp", _chirp_rule, writes=(), aliases=())
def chirp_p(
    context: KernelContext,
    x: Array,
    *,
    axis: int,
    n: int,
    sign: int,
    origin: int,
    dtype: np.dtype[Any],
) -> Array:
    """Multiplies element j along the axis by exp(sign pi i (j - origin)^2 / n)."""
    out, elements = context.empty(), context.elements[axis]
    for start in range(0, len(elements), CHIRP_ELEMENTS):
        run = slice(start, start + CHIRP_ELEMENTS)
        from_origin = range(elements[run].start - origin, elements[run].stop - origin)
        factors = chirp(context.xp, from_origin, n, sign, dtype)
        index = (*[slice(None)] * axis, run)
        out[index] = x[index] * factors[(..., *[None] * (x.ndim - axis - 1))]
    return out
