"""Reductions by a ufunc, and the positions of extremes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Spec
from mpishard.ops.loops.folding import fold, fold_on_device
from mpishard.ops.loops.scalar import KINDS
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Derived, Dims, Offsets, Rule, broadcast_dims

Axes = tuple[int, ...]

ASSOCIATIVE = frozenset({*KINDS, np.fmax, np.fmin, np.hypot, np.gcd, np.logaddexp, np.logaddexp2})


def one_per_block(ndim: int, axes: Axes) -> Dims:
    """Dimensions that have, along `axes`, one element for each block that is not empty."""
    return [Derived(dim, _occupied) if dim in axes else dim for dim in range(ndim)]


def surviving(ndim: int, axes: Axes, keepdims: bool) -> Dims:
    return [None if dim in axes else dim for dim in range(ndim) if keepdims or dim not in axes]


def rounds_product(ufunc: np.ufunc | None, dtype: np.dtype[Any]) -> bool:
    """Then one order may overflow and meet 0, where another gives 0."""
    return ufunc is np.multiply and dtype.kind in "fc"


def check_on_device(x: ArraySpec, ufunc: np.ufunc, method: str) -> None:
    if x.sharding.mesh.device != "cpu" and ufunc not in ASSOCIATIVE:
        raise TypeError(
            f"{ufunc.__name__}.{method} is not supported on a GPU, since CuPy lacks it.\n"
            'Reshard the array to a mesh with device="cpu" first.'
        )


def _occupied(offsets: Offsets) -> Offsets:
    return (0, *accumulate(int(start < stop) for start, stop in pairwise(offsets)))


def _reduce_rule(
    x: ArraySpec,
    *extras: Spec,
    ufunc: np.ufunc,
    axes: Axes,
    dtype: np.dtype[Any] | None,
    keepdims: bool,
    seeded: bool = False,
    by_block: bool = False,
) -> Rule:
    check_on_device(x, ufunc, "reduce")
    ndim = len(x.shape)
    operands = [broadcast_dims(len(spec.shape), ndim) for spec in (x, *extras)]
    dtypes = [ufunc.reduce(np.ones((1, 1), x.dtype), 0, dtype).dtype]
    if by_block:
        return Rule(operands, [one_per_block(ndim, axes)], dtypes)
    # Where there are no elements, no rank is the first, so all of them must work alone.
    kind = KINDS.get(ufunc) if all(x.shape[axis] for axis in axes) else None
    result = surviving(ndim, axes, keepdims)
    return Rule(operands, [result], dtypes, reduction=kind, may_raise=ufunc is np.power)


@blockwise(
    "reduce",
    _reduce_rule,
    writes=(),
    aliases=(),
    any_layout=lambda given: given["ufunc"] in KINDS and not given.get("by_block"),
)
def reduce_p(
    context: KernelContext,
    x: Array,
    *extras: Any,
    ufunc: np.ufunc,
    axes: Axes,
    dtype: np.dtype[Any] | None,
    keepdims: bool,
    seeded: bool = False,
    by_block: bool = False,
) -> Any:
    """`extras` are the initial value if `seeded`, and then the mask if there is one.

    `by_block` leaves the blocks' results side by side, for a second reduction.
    """
    options = dict(zip(("initial", "where")[not seeded :], extras))
    # The initial value enters once; but extremes have no identity, and may take it in every block.
    if seeded and ufunc.identity is not None and any(context.elements[axis].start for axis in axes):
        del options["initial"]
    if context.xp is not np:
        return _reduce_on_device(context, ufunc, x, axes, **options)
    in_order = ufunc not in ASSOCIATIVE or rounds_product(ufunc, context.results[0].spec.dtype)
    if "where" in options or in_order or not x.size:
        return ufunc.reduce(x, axes, dtype, **options)
    found = fold(ufunc, x, axes, dtype)
    return ufunc(options["initial"], found) if options else found


def _reduce_on_device(
    context: KernelContext,
    ufunc: np.ufunc,
    x: Array,
    axes: Axes,
    initial: Any = None,
    where: Any = None,
) -> Any:
    xp, dtype = context.xp, context.results[0].spec.dtype
    neutral = initial
    if ufunc.identity is not None:
        neutral = np.array(ufunc.identity).astype(dtype)[()]
    if where is not None:
        x = xp.where(where, x.astype(dtype, copy=False), neutral)
    if x.size:
        found = fold_on_device(xp, ufunc, x, axes, dtype)
    else:
        found = context.empty()
        found[...] = neutral
    return found if initial is None else getattr(xp, ufunc.__name__)(initial, found)


def _candidates_rule(x: ArraySpec, *, axes: Axes, largest: bool) -> Rule:
    dims = one_per_block(len(x.shape), axes)
    return Rule([range(len(x.shape))], [dims, dims], [x.dtype, np.dtype(np.intp)])


@blockwise("extreme_candidates", _candidates_rule, writes=(), aliases=())
def candidates_p(context: KernelContext, x: Array, *, axes: Axes, largest: bool) -> tuple[Any, Any]:
    """Each block's first extreme along one axis or all, and its position in the whole array."""
    xp, find = context.xp, x.argmax if largest else x.argmin
    if len(axes) == 1:
        at = find(axis=axes[0], keepdims=True)
        return xp.take_along_axis(x, at, axes[0]), at + context.elements[axes[0]].start
    element = np.unravel_index(int(find()), x.shape)
    in_whole = [elements.start + at for elements, at in zip(context.boxes[0], element)]
    return x[element], np.ravel_multi_index(in_whole, [context.sizes[axis] for axis in axes])


def _winner_rule(values: Spec, at: Spec, *, axes: Axes, largest: bool, keepdims: bool) -> Rule:
    ndim = len(values.shape)
    return Rule([range(ndim)] * 2, [surviving(ndim, axes, keepdims)], [at.dtype])


@blockwise("extreme_position", _winner_rule, writes=(), aliases=())
def winner_p(
    context: KernelContext,
    values: Array,
    at: Array,
    *,
    axes: Sequence[int],
    largest: bool,
    keepdims: bool,
) -> Any:
    """The position of the first extreme among the candidates."""
    if len(axes) > 1:  # The order of tiles is not the order of their elements.
        order = at.ravel().argsort()
        values, at = values.ravel()[order], at.ravel()[order]
    best = (values.argmax if largest else values.argmin)(axis=axes[0], keepdims=True)
    return context.xp.take_along_axis(at, best, axes[0])
