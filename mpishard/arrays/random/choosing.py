"""The methods of a generator that pick and reorder."""

import operator
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, lifted, python_scalar, scalar_if_0d
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.creation.converting import asarray
from mpishard.arrays.random.stream import Stream
from mpishard.layout.sharding import Sharding, checked_shape, default_sharding

_LOTS = 2.0**60


class Choosing(Stream):
    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        sharding: Sharding | None = None,
    ) -> Any:
        """Integers from `low` up to `high`, which is included with `endpoint`. There is no bias."""
        kind: np.dtype[Any] = np.dtype(dtype)
        if kind.kind not in "biu":
            raise TypeError(f"integers cannot be drawn with dtype {kind}.")
        low, high = map(_whole, (0, low) if high is None else (low, high))
        if isinstance(high, int) and not endpoint:  # The bound itself may fit no dtype.
            high, endpoint = high - 1, True
        if any(isinstance(end, int) and not -(2**63) <= end < 2**64 for end in (low, high)):
            raise ValueError(f"the integers from {low} to {high} are out of bounds for {kind}.")
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
        bounds = low, high, bool(endpoint), least, most
        shape = np.broadcast_shapes(np.shape(low), np.shape(high)) if size is None else size
        found = self._draw("integers", bounds, shape, sharding, kind)
        if size is not None or found.ndim:
            return found
        return python_scalar(found) if dtype is int or dtype is bool else scalar_if_0d(found)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
        *,
        sharding: Sharding | None = None,
    ) -> Any:
        """A sample of `a`, or of `arange(a)`. It is in random order, whatever `shuffle` says.

        Without replacement, this sorts one random key for each member of the population.
        """
        a, shape = arraylike(a), () if size is None else checked_shape(size)
        if not a.ndim and a.dtype.kind not in "iu":
            raise ValueError(f"a must be an array or an integer, but is a number of {a.dtype}.")
        count = a.shape[normalize_axis_index(axis, a.ndim)] if a.ndim else operator.index(a)
        if prod(shape) > max(count, 0) and (count <= 0 or not replace):
            raise ValueError(f"cannot choose {prod(shape)} from a population of {count}.")
        if p is not None and (p := arraylike(p)).shape != (count,):
            raise ValueError(f"p must have shape ({count},), but has shape {p.shape}.")
        like = next((each for each in (a, p) if isinstance(each, ShardedArray)), None)
        if not prod(shape) or (replace and p is None):
            picks = self.integers(max(count, 1), size=shape, sharding=near(shape, sharding, like))
        elif replace:
            picks = self._weighted(p, shape, near(shape, sharding, like))
        else:
            order = self._order(count, p, prod(shape), near((count,), sharding, like))
            picks = order[: prod(shape)].reshape(shape)
        if size is None:
            picks = scalar_if_0d(picks)
            if not a.ndim:
                return python_scalar(picks)
            return a[(*[slice(None)] * (axis % a.ndim), picks)]
        return asarray(_taken(a, picks, axis) if a.ndim else picks, sharding=sharding)

    def permutation(self, x: Any, axis: int = 0, *, sharding: Sharding | None = None) -> Any:
        """A copy of `x` in random order along an axis; for an integer, of `arange(x)`."""
        if isinstance(x, int | np.integer):
            count = max(int(x), 0)
            order = self._order(count, None, count, near((count,), sharding, None))
            return asarray(order, sharding=sharding)
        x = arraylike(x)
        count = x.shape[normalize_axis_index(axis, x.ndim)]
        order = self._order(count, None, count, near((count,), sharding, x))
        if sharding is None and isinstance(x, ShardedArray) and not x.sharding.partial:
            sharding = x.sharding
        return asarray(_taken(x, order, axis), sharding=sharding)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Reorders `x` along an axis, in place. A plain one is shuffled alike on all ranks."""
        if isinstance(x, list):
            if axis:
                raise NotImplementedError("a list can be shuffled only along axis 0.")
            order = np.arange(len(x))
            self.shuffle(order)
            x[:] = [x[index] for index in order]
        else:
            assign(x, self.permutation(x, axis))

    def _weighted(self, p: Any, shape: tuple[int, ...], sharding: Sharding | None) -> Any:
        # Sums of integers are exact, so the bounds do not depend on how p is split.
        with np.errstate(all="ignore"):
            bounds = np.cumsum((p.astype(np.float64) * _LOTS).astype(np.int64))
        lots = self._draw("lot", (bounds[-1], *_summary(p)), shape, sharding, np.int64)
        return asarray(np.searchsorted(bounds, lots, side="right"), like=lots)

    def _order(self, count: int, p: Any, needed: int, sharding: Sharding | None) -> Any:
        if p is None:
            keys = self._draw("words", (), count, sharding, np.uint64)
        else:
            spare = np.sum(p > 0) - needed
            keys = self._draw("arrival", (p, *_summary(p), spare), count, sharding)
        return np.argsort(keys, kind="stable")


def _whole(bound: Any) -> Any:
    if np.isscalar(bound):
        return int(bound)  # type: ignore[arg-type]
    bound = arraylike(bound)
    return bound if bound.dtype.kind in "iu" else bound.astype(np.int64)


def _summary(p: Any) -> tuple[Any, Any]:
    """The least weight, and by how much their sum misses 1 beyond what rounding explains."""
    slack = np.sqrt(max(np.finfo(p.dtype if p.dtype.kind == "f" else float).eps, 2.0**-52))
    return np.min(p), abs(np.sum(p, dtype=np.float64) - 1) - slack


def near(shape: tuple[int, ...], sharding: Sharding | None, like: Any) -> Sharding | None:
    """For an intermediate array: on the mesh of the result, else on that of the population."""
    mesh = sharding.mesh if sharding else like.mesh if isinstance(like, ShardedArray) else None
    return None if mesh is None else default_sharding(mesh, shape)


def _taken(a: Any, picks: ShardedArray, axis: int) -> Any:
    return np.take(lifted(a, picks)[0], picks, axis=axis)
