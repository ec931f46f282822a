"""`r_`, `c_` and `vectorize`. NumPy's own convert their arguments, so they cannot dispatch."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, holds_sharded, is_split, lifted
from mpishard.arrays.core.dispatch import unsupported
from mpishard.arrays.shard_map.wrapper import shard_map
from mpishard.executor.memory.buffers import to_host
from mpishard.layout.sharding import default_sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import everybody


class _Joiner:
    """As NumPy's `r_` and `c_`. The result is sharded if one of the pieces is."""

    def __init__(self, plain: Any) -> None:
        self._plain = plain

    def __getitem__(self, key: Any) -> Any:
        if not holds_sharded(key):
            return self._plain[key]
        pieces = list(key) if isinstance(key, tuple) else [key]
        settings = [self._plain.axis, self._plain.ndmin, self._plain.trans1d]
        if isinstance(pieces[0], str):
            if pieces[0] in ("r", "c"):
                raise unsupported("numpy.matrix")
            given = [int(number) for number in pieces.pop(0).split(",")]
            settings[: len(given)] = given
        axis, ndim, place = settings
        pieces = [np.r_[each] if isinstance(each, slice) else each for each in pieces]
        pieces = [each if np.isscalar(each) else arraylike(each) for each in pieces]
        dtype = np.result_type(*pieces)  # Python's numbers adapt to the arrays.
        arrays = [np.array(each, dtype) if np.isscalar(each) else each for each in pieces]
        return np.concatenate([_raised(each, ndim, place) for each in arrays], axis, dtype=dtype)


r_ = _Joiner(np.r_)
"""As `numpy.r_`: `r_[a, b]` joins along the first axis. It is sharded if a piece is."""
c_ = _Joiner(np.c_)
"""As `numpy.c_`: `c_[a, b]` joins columns. It is sharded if a piece is."""


def _raised(a: Any, ndim: int, place: int) -> Any:
    """With at least `ndim` dimensions, of which its own start at `place`."""
    missing = max(ndim - a.ndim, 0)
    before = place % (missing + 1)
    return a[(None,) * before + (...,) + (None,) * (missing - before)]


class vectorize(np.vectorize):
    """As `numpy.vectorize`. Each rank calls the function on its own elements of sharded arguments.

    Without `otypes`, all ranks also try it on the first element, which sets the dtype.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        names = [name for name in given if name not in self.excluded]
        if not holds_sharded([given[name] for name in names]):
            return super().__call__(*args, **kwargs)
        if self.signature is not None:
            raise unsupported("vectorize with signature=")

        def on_elements(*elements: Any) -> Any:
            values = given | dict(zip(names, elements))
            return self.pyfunc(*map(values.get, range(len(args))), **{k: values[k] for k in kwargs})

        arrays: Any = np.broadcast_arrays(*lifted(*(given[name] for name in names)))
        otypes = self.otypes or _first_types(on_elements, arrays)
        if any(np.dtype(each).kind in "OSU" for each in otypes):
            raise unsupported("vectorize of a function that gives text or objects")
        sharding = default_sharding(everybody(arrays[0].mesh), arrays[0].shape)
        for each in reversed(arrays):
            sharding = each.sharding if is_split(each) else sharding
        specs = [ArraySpec(arrays[0].shape, np.dtype(each), sharding) for each in otypes]
        to, shapes = (sharding, specs[0]) if len(specs) == 1 else ([sharding] * len(specs), specs)

        def on_blocks(*blocks: Any) -> Any:
            return np.vectorize(on_elements, otypes)(*map(to_host, blocks))

        return shard_map(on_blocks, sharding, to, out_shapes=shapes)(*arrays)


def _first_types(function: Any, arrays: tuple[ShardedArray, ...]) -> list[np.dtype[Any]]:
    if not arrays[0].size:
        raise ValueError("vectorize has no element to learn the dtype from.\nPass otypes=.")
    found = function(*(each[(0,) * each.ndim] for each in arrays))
    return [np.asarray(each).dtype for each in (found if isinstance(found, tuple) else [found])]
