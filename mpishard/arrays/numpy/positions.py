"""Functions that compute indices."""

from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import integer_tuple
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, scalar_if_0d
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.indexing.flat import integers, unravelled
from mpishard.ops.indexing.positions import ravel_p


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    step = _step(order)
    found = unravelled(integers(indices), integer_tuple(shape)[::step], as_index=False)
    return tuple(map(scalar_if_0d, found[::step]))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    shape, step = integer_tuple(dims), _step(order)
    modes = (mode,) * len(shape) if isinstance(mode, str) else tuple(mode)
    if isinstance(multi_index, ShardedArray):
        multi_index = [multi_index[row, ...] for row in range(len(multi_index))]
    coordinates = [integers(arraylike(each)) for each in multi_index]
    # NumPy checks the other arguments, on every rank.
    np.ravel_multi_index(tuple(np.empty((len(coordinates), 0), np.intp)), shape, modes)  # type: ignore[arg-type]
    found = apply(ravel_p, *coordinates[::step], shape=shape[::step], modes=modes[::step])
    return scalar_if_0d(found)


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    found = []
    for dim, each in enumerate(args):
        if not isinstance(each, ShardedArray):
            line: Any = np.ix_(each)[0]
        elif each.ndim == 1:
            line = each.nonzero()[0] if each.dtype == bool else each
        else:
            raise ValueError(f"ix_ takes 1-d arrays, but one has shape {each.shape}")
        found.append(line[(*[None] * dim, slice(None), *[None] * (len(args) - dim - 1))])
    return tuple(found)


def _step(order: str) -> int:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', but is {order!r}")
    return 1 if order == "C" else -1
