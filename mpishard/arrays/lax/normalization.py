"""Batch normalisation. Only the statistics move, one value for each feature."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import lifted
from mpishard.arrays.core.elementwise import elementwise
from mpishard.ops.loops.scalar import composite


def batch_norm_training(
    operand: Any, scale: Any, offset: Any, epsilon: float, feature_index: int
) -> tuple[ShardedArray, ShardedArray, ShardedArray]:
    """Normalise by each feature's own statistics. Gives the result, the means and the variances.

    The statistics are over all dimensions but `feature_index`. The variance is the biased one.
    """
    x = lifted(operand, scale, offset)[0]
    others = _other_axes(x, feature_index)
    wide = _accumulator(x)
    mean, variance = np.mean(x, others, wide), np.var(x, others, wide)
    y = batch_norm_inference(x, scale, offset, mean, variance, epsilon, feature_index)
    return y, _like(mean, x), _like(variance, x)


def batch_norm_inference(
    operand: Any,
    scale: Any,
    offset: Any,
    mean: Any,
    variance: Any,
    epsilon: float,
    feature_index: int,
) -> ShardedArray:
    """`(operand - mean) / sqrt(variance + epsilon) * scale + offset`, along `feature_index`.

    The result has the operand's sharding and, if that holds floats, its dtype.
    """
    x = lifted(operand, scale, offset, mean, variance)[0]
    scale, offset, mean, variance = _per_feature(
        x, feature_index, scale=scale, offset=offset, mean=mean, variance=variance
    )
    gain = scale / np.sqrt(variance + epsilon)
    return _like(elementwise(_normalized, x, mean, gain, offset), x)


def batch_norm_grad(
    operand: Any,
    scale: Any,
    mean: Any,
    variance: Any,
    grad_output: Any,
    epsilon: float,
    feature_index: int,
) -> tuple[ShardedArray, ShardedArray, ShardedArray]:
    """The gradients of `batch_norm_training` with respect to the operand, the scale and the offset.

    `mean` and `variance` are those that it gave, and `grad_output` is the gradient of its result.
    """
    x, grad, *_ = lifted(operand, grad_output, scale, mean, variance)
    if grad.shape != x.shape:
        raise ValueError(
            f"grad_output must have the operand's shape {x.shape}, but has {grad.shape}."
        )
    others = _other_axes(x, feature_index)
    scale, mean, variance = _per_feature(
        x, feature_index, scale=scale, mean=mean, variance=variance
    )
    count = max(prod(x.shape[axis] for axis in others), 1)
    deviation = np.sqrt(variance + epsilon)
    doffset = np.sum(grad, others, _accumulator(x), keepdims=True)
    dscale = np.sum(elementwise(_weighted, x, mean, grad), others, keepdims=True) / deviation
    slope, gain = dscale / (count * deviation), scale / deviation
    dx = elementwise(_operand_grad, x, grad, mean, doffset / count, slope, gain)
    features = tuple(0 if axis in others else slice(None) for axis in range(x.ndim))
    dscale, doffset = (_like(each[features], x) for each in (dscale, doffset))
    return _like(dx, x), dscale, doffset


def _other_axes(x: ShardedArray, feature_index: int) -> tuple[int, ...]:
    feature = normalize_axis_index(feature_index, x.ndim, "feature_index")
    return tuple(axis for axis in range(x.ndim) if axis != feature)


def _per_feature(x: ShardedArray, feature_index: int, **vectors: Any) -> list[Any]:
    """The vectors, ready to broadcast against `x`."""
    feature = normalize_axis_index(feature_index, x.ndim, "feature_index")
    index = (slice(None), *[None] * (x.ndim - 1 - feature))
    ready = []
    for name, vector in zip(vectors, lifted(x, *vectors.values())[1:]):
        if vector.shape != (x.shape[feature],):
            raise ValueError(
                f"{name} must have a value for each of the {x.shape[feature]} features, but has "
                f"shape {vector.shape}."
            )
        ready.append(vector.astype(_accumulator(x), copy=False)[index])
    return ready


def _accumulator(x: ShardedArray) -> np.dtype[Any]:
    """Half precision overflows in sums over a batch."""
    return np.promote_types(_floating(x), np.float32)


def _floating(x: ShardedArray) -> np.dtype[Any]:
    return np.result_type(x.dtype, 1.0)


def _like(result: Any, x: ShardedArray) -> ShardedArray:
    cast: ShardedArray = result.astype(_floating(x), copy=False)
    return cast


@composite("batch_norm.normalized")
def _normalized(x: Any, mean: Any, gain: Any, offset: Any) -> Any:
    y = x - mean
    y *= gain
    y += offset
    return y


@composite("batch_norm.weighted")
def _weighted(x: Any, mean: Any, grad: Any) -> Any:
    return (x - mean) * grad


@composite("batch_norm.operand_grad")
def _operand_grad(x: Any, grad: Any, mean: Any, mean_grad: Any, slope: Any, gain: Any) -> Any:
    dx = mean - x
    dx *= slope
    dx += grad
    dx -= mean_grad
    dx *= gain
    return dx
