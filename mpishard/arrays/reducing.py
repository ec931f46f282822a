"""What all reductions share: NumPy's checks, and the choice between one stage and two."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard.arrays.core.arguments import NOT_GIVEN, axes_of, integer, integer_tuple
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, is_split, operand, sharded
from mpishard.arrays.core.elementwise import cast, converted, elementwise
from mpishard.arrays.core.views import sliced, transposed
from mpishard.layout.box import Shape
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.core import bind
from mpishard.ops.core.complaints import complain_now, complain_p
from mpishard.ops.indexing.products import product_p
from mpishard.ops.loops.scalar import KINDS, composite
from mpishard.ops.reduce.reductions import ASSOCIATIVE, Axes, reduce_p, rounds_product, surviving


def reduced(
    ufunc: np.ufunc,
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: Any = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> ShardedArray:
    """`ufunc.reduce`, whose result stays a sharded array even without dimensions."""
    x = sharded(x, where)
    masks = [] if where is True or where is NOT_GIVEN else [_mask(where, x.shape)]
    dtype = None if dtype is None else np.dtype(dtype)
    keepdims = keepdims is not NOT_GIVEN and bool(keepdims)
    seeded = initial is not NOT_GIVEN and initial is not None
    start = seeded or initial
    if axis is not None and type(axis) is not int:  # An array may stand for it, but has no hash.
        axis = integer_tuple(axis) if isinstance(axis, tuple) else integer(axis)
    axes, result = _checked(ufunc, x.shape, x.dtype, axis, dtype, start, bool(masks))
    widened = result.char == "e" and ufunc in (np.add, np.multiply)
    if widened:  # As in NumPy, only the total is rounded to float16.
        dtype = np.dtype(np.float32)
    extras = [_initial(initial, result), *masks] if seeded else masks
    how = {"ufunc": ufunc, "axes": axes, "dtype": dtype, "keepdims": keepdims}
    found: ShardedArray
    if rounds_product(ufunc, result) and x.size:
        factors = elementwise(np.where, *masks, x, np.ones((), x.dtype)) if masks else x
        found = apply(
            product_p, factors, *extras[:seeded], axes=axes, dtype=dtype, keepdims=keepdims
        )
    elif ufunc in KINDS or ufunc not in ASSOCIATIVE or not (x.size and is_split(x, axes)):
        found = apply(reduce_p, x, *extras, **how, seeded=seeded)
    else:
        partials = apply(reduce_p, x, *extras, **how, seeded=seeded, by_block=True)
        found = settled(apply(reduce_p, partials, **how), x, axes, keepdims)
    return cast(found, result) if widened else found


def settled(found: ShardedArray, x: ShardedArray, axes: Axes, keepdims: bool) -> ShardedArray:
    """A second stage may share its work among more ranks. This restores the splits of `x`."""
    if not found.shape:
        return found
    splits = dict(enumerate(splits_of(ArraySpec(x.shape, x.dtype, x.sharding))))
    kept = [
        splits[d] if isinstance(d, int) else Split.whole(1)
        for d in surviving(x.ndim, axes, keepdims)
    ]
    sharding = assembled(x.mesh, kept, found.dtype).sharding
    return found if found.sharding == sharding else found.reshard(sharding)


def counted(x: ShardedArray, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many elements enter each result: one number, unless there is a mask."""
    axes = axes_of(x, axis)
    if where is True or where is NOT_GIVEN:
        return np.intp(prod(x.shape[each] for each in axes))
    mask = _mask(where, x.shape)
    whole = isinstance(mask, ShardedArray) and (mask.shape, mask.sharding) == (x.shape, x.sharding)
    return reduced(
        np.add, mask if whole else elementwise(_spread, mask, x), axis, np.intp, keepdims
    )


def aligned_weights(w: ShardedArray, x: ShardedArray, axis: Any) -> ShardedArray:
    """Weights for all elements of `x`, or for only those along `axis`, ready to be broadcast."""
    if w.shape == x.shape:
        return w
    misfit = f"weights has shape {w.shape}, but the array has {x.shape} and axis={axis}."
    if axis is None:
        raise TypeError(f"{misfit}\nSay which axes they are for.")
    axes = axes_of(x, axis)
    if w.shape != tuple(x.shape[dim] for dim in axes):
        raise ValueError(f"{misfit}\nGive the shape of the array, or of those axes.")
    w = transposed(w, sorted(range(w.ndim), key=axes.__getitem__))
    return sliced(w, tuple(range(n) if dim in axes else None for dim, n in enumerate(x.shape)))


def complain(flags: Any, message: str, error: type[Exception] | None = None) -> None:
    """If any flag is set, every rank raises the built-in `error`; or without one, warns."""
    name = None if error is None else error.__name__
    if isinstance(flags, ShardedArray):
        bind(complain_p, operand(flags), message=message, error=name)
    elif flags:
        complain_now(message, name)


@lru_cache(maxsize=256, typed=True)
def _checked(
    ufunc: np.ufunc, shape: Shape, given: Any, axis: Any, dtype: Any, start: Any, masked: bool
) -> tuple[Axes, np.dtype[Any]]:
    """The axes and the result's dtype. NumPy raises for a stand-in what it would for the array."""
    options: dict[str, Any] = {"where": np.ones((), bool)} if masked else {}
    if start is True:
        start = ufunc.reduce(np.ones(1, given), 0, dtype)
    if start is not NOT_GIVEN:
        options["initial"] = start
    stand_in = np.ones([min(length, 1) for length in shape], given)
    with np.errstate(all="ignore"):
        result = ufunc.reduce(stand_in, axis, dtype, keepdims=True, **options).dtype
    axes = (
        range(len(shape)) if axis is None or not shape else normalize_axis_tuple(axis, len(shape))
    )
    return tuple(sorted(axes)), result


def _mask(where: Any, shape: Shape) -> Any:
    mask = arraylike(where)
    if not hasattr(where, "ndim") and not isinstance(mask, ShardedArray):
        mask = mask.astype(bool)
    if mask.dtype != bool:
        raise TypeError(f"where= must be an array of booleans, but has dtype {mask.dtype}.")
    if np.broadcast_shapes(mask.shape, shape) != shape:
        raise ValueError(f"where= has shape {mask.shape}, which does not broadcast to {shape}.")
    return mask


def _initial(value: Any, dtype: np.dtype[Any]) -> Any:
    element = converted(value, dtype)
    if element.shape:
        raise ValueError(f"initial= must be a scalar, but has shape {element.shape}.")
    return cast(element, dtype) if isinstance(element, ShardedArray) else element


@composite("count.spread")
def _spread(mask: Any, x: Any) -> Any:
    return np.ones_like(x, dtype=bool) & mask
