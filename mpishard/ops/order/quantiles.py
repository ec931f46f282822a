"""Quantiles. Of a split lane, only the few values that decide them leave their ranks."""

from __future__ import annotations

import warnings
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers, to_host
from mpishard.layout.box import Shape
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.comm.movement import moves
from mpishard.ops.comm.team import Team
from mpishard.ops.core import Block, Frame, Spec, guarded, primitive
from mpishard.ops.order.lanes import arranged, laid_out, lane_steps, team_of
from mpishard.ops.order.methods import Neighbours, neighbours
from mpishard.ops.order.sorting import copied
from mpishard.ops.order.splitters import divide

LEVELS_OUT_OF_RANGE = "quantiles must lie between 0 and 1, and percentiles between 0 and 100."


def _reduced(x: ArraySpec, q: Shape, axes: tuple[int, ...], dtype: np.dtype[Any]) -> ArraySpec:
    kept = (split for dim, split in enumerate(splits_of(x)) if dim not in axes)
    return assembled(x.sharding.mesh, [*map(Split.whole, q), *kept], dtype)


def _rule(x: ArraySpec, q: Spec, *, axes: tuple[int, ...], dtype: Any, **_: Any) -> ArraySpec:
    return _reduced(x, q.shape, axes, dtype)


def _steps(x: ArraySpec, q: Spec, *, axes: tuple[int, ...], dtype: Any, **_: Any) -> Any:
    found, result = (_reduced(each, q.shape, axes, dtype) for each in (arranged(x, axes), x))
    return [*lane_steps(x, axes, exchanges=False), *moves(found, result)]


@primitive("quantile", _rule, _steps, may_raise=True, writes=(), aliases=())
def quantile_p(
    result: ArraySpec,
    x: Block,
    q: Block,
    *,
    axes: tuple[int, ...],
    method: str,
    skip_nan: bool,
    dtype: np.dtype[Any],
) -> Block:
    """`x` is not empty, and `q` is replicated. `method` is one of NumPy's, or "median"."""
    levels, place = to_host(q.local).reshape(-1, 1), x.place
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(LEVELS_OUT_OF_RANGE)
    x = laid_out(x, arranged(x.spec, axes))
    frame, team = Frame.of(_reduced(x.spec, q.spec.shape, axes, dtype)), team_of(x, axes)
    picks = None
    if prod(frame.shape):
        length = prod(x.spec.shape[axis] for axis in axes)
        picks = _pick(team, place.buffers, _lanes(x, axes), length, levels, method, skip_nan)

    def finish() -> Array:
        if picks is None:
            return place.buffers.empty(frame.shape, dtype)
        if skip_nan and picks.spoiled.any():
            warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=1)
        return frame.own(_combined(place.buffers, picks, method, dtype), ())

    return laid_out(frame.wrap(guarded(place, skip_nan, finish)), result)


class _Picks(NamedTuple):
    """With a row for each quantile, and a column for each lane."""

    at: Neighbours
    low: Array
    high: Array
    spoiled: Array
    """The lanes whose quantiles are NaN. Their `low` and `high` are."""


def _lanes(x: Block, axes: tuple[int, ...]) -> Array:
    """A copy of the block with a row for each lane."""
    kept = [dim for dim in range(x.local.ndim) if dim not in axes]
    elements = copied(x.place.buffers, x.local.transpose(*kept, *axes))
    return elements.reshape(prod(elements.shape[: len(kept)]), prod(elements.shape[len(kept) :]))


def _pick(
    team: Team | None,
    buffers: Buffers,
    lanes: Array,
    length: int,
    levels: Array,
    method: str,
    skip_nan: bool,
) -> _Picks:
    xp, missing = buffers.xp, np.zeros(len(lanes), np.intp)
    if lanes.dtype.kind in "fcmM":
        missing = to_host(xp.count_nonzero(xp.isnan(lanes), axis=1))
        missing = team.total(missing) if team else missing
    spoiled = missing == length if skip_nan else missing > 0
    at = neighbours(method, levels, (length - missing if skip_nan else np.array([length]))[None])
    # NaN is sorted last, so that is where a spoiled lane finds its answer.
    positions = np.where(spoiled, length - 1, np.concatenate([at.low, at.high]))
    if team is None:
        lanes.sort()
        values = xp.take_along_axis(lanes.T, buffers.adopt(positions), 0)
    else:
        found = np.empty(positions.shape, lanes.dtype)
        for lane, wanted, into in zip(lanes, positions.T, found.T):  # Few, or they would be whole.
            targets, repeats = np.unique(wanted, return_inverse=True)
            into[...] = divide(team, lane, targets, length).keys[repeats]
        values = buffers.adopt(found)
    return _Picks(at, values[: len(levels)], values[len(levels) :], spoiled)


def _combined(buffers: Buffers, picks: _Picks, method: str, dtype: np.dtype[Any]) -> Any:
    xp, (at, low, high, spoiled) = buffers.xp, picks
    if method == "median":
        # The mean of an odd lane's middle with itself might overflow.
        pairs = buffers.adopt(((at.low != at.high) & ~spoiled)[0])
        medians = low[0].astype(dtype)
        medians[pairs] = xp.concatenate([low, high])[:, pairs].mean(axis=0)
        return medians
    if at.weight is None:
        return low
    precision = dtype if dtype.kind == "f" else at.weight.dtype
    ahead, behind = (buffers.adopt(each.astype(precision)) for each in (at.weight, 1 - at.weight))
    gap = high - low
    # From the nearer value, so that each is met exactly.
    return xp.where(buffers.adopt(at.weight < 0.5), low + gap * ahead, high - gap * behind)
