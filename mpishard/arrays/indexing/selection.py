"""The elements of an array that arrays of integers select."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, operand, replicated
from mpishard.arrays.core.elementwise import assign, cast, converted, update
from mpishard.arrays.core.views import with_ndim
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding
from mpishard.layout.splits import everybody
from mpishard.ops.core import bind, spec_of
from mpishard.ops.indexing.deposit import deposit_p
from mpishard.ops.indexing.lookup import Along, Lookup, point_splits
from mpishard.ops.indexing.scatter import REDUCTIONS, scatter_p
from mpishard.ops.indexing.take import take_p

_MOST_PROBES = 1 << 14


@dataclass(frozen=True)
class Points:
    """`Lookup` explains the fields. `axes` are the user's numbers of the indexed dimensions."""

    table: ShardedArray
    indices: Sequence[Any]
    start: int
    along: Along
    axes: tuple[int, ...]

    @property
    def lookup(self) -> Lookup:
        shapes = tuple(index.shape for index in self.indices)
        return Lookup(self.table.shape, shapes, self.start, self.along)

    def read(self) -> ShardedArray:
        found: ShardedArray = apply(take_p, self.table, *self.indices, **self._parameters)
        return found

    def probe(self) -> ShardedArray:
        """A few elements at places that all ranks know are given to all, as a single one is."""
        found = self.read()
        if any(isinstance(index, ShardedArray) for index in self.indices):
            return found
        listed = found.size <= min(max(index.size for index in self.indices), _MOST_PROBES)
        return replicated(found) if listed and len(self.along) == len(self.indices) else found

    def write(self, value: Any) -> None:
        self._scatter(None, [fitted(stored(value, self.table.dtype), self.lookup.shape)])

    def combine(self, ufunc: np.ufunc, *values: Any) -> None:
        """`ufunc.at`."""
        table, shape = self.table, self.lookup.shape
        arrays = [fitted(each, shape, drops=False) for each in map(arraylike, values)]
        small = table.nbytes * everybody(table.mesh).size <= sum(self._split_bytes(arrays))
        if small and table.size and prod(shape) and self._reduces(ufunc, arrays):
            table._writable()
            given = {"shape": table.shape, "dtype": table.dtype, "start": self.start}
            sums = apply(deposit_p, *self.indices, *arrays, **given, axes=self.axes, ufunc=ufunc)
            update(table, ufunc, table, sums)
        else:
            self._scatter(ufunc, arrays)

    @property
    def _parameters(self) -> dict[str, Any]:
        return {"start": self.start, "along": self.along, "axes": self.axes}

    def _reduces(self, ufunc: np.ufunc, values: list[Any]) -> bool:
        """Whether the values may be combined with each other before they meet the table's."""
        if ufunc not in REDUCTIONS or len(self.along) > len(self.indices):
            return False
        dtype, given = self.table.dtype, values[0].dtype
        if dtype.kind in "fc":
            # Factors may overflow together, and then meet a 0 that would have come first.
            in_any_order = ufunc in (np.add, np.maximum, np.minimum)
            return in_any_order and np.can_cast(given, dtype, "same_kind")
        if dtype.kind not in "iu" or given.kind not in "biu":
            return False
        # Sums wrap around alike in any order, but a narrowing cast changes which value is larger.
        common = np.promote_types(given, dtype)
        return common.kind in "iu" and (ufunc is np.add or np.can_cast(common, dtype))

    def _split_bytes(self, values: list[Any]) -> list[int]:
        """For the indices and each of the values, its bytes if its points are split, else 0."""
        lookup = self.lookup
        return [
            each.nbytes
            if isinstance(each, ShardedArray) and point_splits(lookup, spec_of(each._base))
            else 0
            for each in (*self.indices, *values)
        ]

    def _scatter(self, ufunc: np.ufunc | None, values: list[Any]) -> None:
        table, others, sizes = self.table, [*self.indices, *values], self._split_bytes(values)
        target = table._writable()
        replicas, mesh = target.spec.layout.spare_axes, everybody(table.mesh)
        # Each replica would need all the points, and a GPU's atomic sums would differ between them.
        crowded = (replicas or mesh is not table.mesh) and sum(sizes) > table.nbytes
        if crowded or (replicas and ufunc and mesh.device != "cpu" and table.dtype.kind in "fc"):
            mesh = everybody(others[sizes.index(max(sizes))].mesh) if crowded else mesh
            dim = max(self.lookup.indexed, key=table.shape.__getitem__)
            spread = table.reshard(Sharding(mesh, *[None] * dim, mesh.names))
            replace(self, table=spread)._scatter(ufunc, values)
            assign(table, spread)
            return
        bind(scatter_p, target, *map(operand, others), **self._parameters, ufunc=ufunc)
        table._record_write()


def stored(value: Any, dtype: np.dtype[Any]) -> Any:
    """The value as an array of this dtype, cast as an assignment casts."""
    if isinstance(value, ShardedArray) or getattr(value, "ndim", 0) > 0:
        array = arraylike(value)
    else:
        array = converted(value, dtype)
    return (
        cast(array, dtype) if isinstance(array, ShardedArray) else array.astype(dtype, copy=False)
    )


def fitted(value: Any, shape: Shape, drops: bool = True) -> Any:
    """With as many dimensions as the selection. If it `drops`, surplus ones of length 1 may go."""
    extra = max(value.ndim - len(shape), 0) if drops else 0
    kept = value.shape[extra:]
    if (
        prod(value.shape[:extra]) != 1
        or len(kept) > len(shape)
        or any(n not in (1, wanted) for n, wanted in zip(kept[::-1], shape[::-1]))
    ):
        raise ValueError(
            f"values of shape {value.shape} do not broadcast to the selection's shape, {shape}"
        )
    return with_ndim(value[(*[0] * extra, ...)] if extra else value, len(shape))
