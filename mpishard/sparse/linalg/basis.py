"""An orthonormal basis of a Krylov space, for the methods of Arnoldi and Lanczos."""

from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard.arrays.core.creation import zeros
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.sparse.linalg.operators import LinearOperator

_MOST_PASSES = 3


class Basis:
    """Its vectors are the rows of one array. Lengths and angles are by the `metric`, if there is one."""

    def __init__(
        self,
        count: int,
        size: int,
        dtype: np.dtype[Any],
        sharding: Sharding,
        metric: LinearOperator | None = None,
    ) -> None:
        splits = [Split.whole(count), *splits_of(ArraySpec((size,), dtype, sharding))]
        rows = assembled(sharding.mesh, splits, dtype).sharding
        self.vectors, self._metric = zeros((count, size), dtype, sharding=rows), metric

    def put(self, number: int, w: Any) -> tuple[NDArray[Any], float]:
        """Makes the part of `w` that the vectors before this one lack into this one.

        Gives the coordinates of `w` along those, and along the new one. The last is 0 if nothing but
        rounding was left, and then the vector is not set.

        Classical Gram-Schmidt takes all products in one message. It is repeated where most of `w`
        cancels, which makes it as accurate as the modified method.
        """
        earlier, coordinates = self.vectors[:number], np.zeros(number, self.vectors.dtype)
        weighted, length = self._measured(w)
        noise = length * np.finfo(self.vectors.dtype).eps
        for _ in range(_MOST_PASSES if number else 0):
            along = _conjugate(earlier @ _conjugate(weighted))
            w, before = w - along @ earlier, length
            coordinates += along.gather()
            weighted, length = self._measured(w)
            if not noise < length < before / sqrt(2):
                break
        if length <= noise < np.inf:
            return coordinates, 0.0
        self.vectors[number] = w / length
        return coordinates, length

    def combined(self, weights: NDArray[Any]) -> Any:
        """A combination of the first vectors, or one for each row of the weights."""
        return weights.astype(self.vectors.dtype) @ self.vectors[: weights.shape[-1]]

    def _measured(self, w: Any) -> tuple[Any, float]:
        weighted = w if self._metric is None else self._metric.matvec(w)
        with np.errstate(all="ignore"):
            square, limits = abs(np.vdot(w, weighted)), np.finfo(self.vectors.dtype)
        if limits.tiny / limits.eps < square < np.inf:
            return weighted, sqrt(square)
        # The squares have left the type's range, as they do for a matrix in units such as joules.
        left, right = (float(abs(x).max()) for x in (w, weighted))
        if not (limits.tiny <= left < np.inf and limits.tiny <= right < np.inf):
            return weighted, sqrt(square)
        return weighted, sqrt(abs(np.vdot(w / left, weighted / right))) * sqrt(left) * sqrt(right)


def _conjugate(x: Any) -> Any:
    return x.conj() if x.dtype.kind == "c" else x
