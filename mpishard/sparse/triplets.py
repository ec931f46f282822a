"""Entries as rows, columns and values, in any order and on any rank. Every matrix is made of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply
from mpishard.arrays.core.creation import shard
from mpishard.errors import ShardingError, whole_number
from mpishard.executor.context import current, placed_sharding
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.sparse.assembly import assemble_p
from mpishard.ops.sparse.pattern import Pattern


class Triplets(NamedTuple):
    """Sharded or plain arrays of one shape."""

    rows: Any
    columns: Any
    values: Any


class Cuts(NamedTuple):
    """How a matrix's rows are split, and over the same axes the vectors that it multiplies."""

    mesh: Mesh
    rows: Split
    columns: Split

    @classmethod
    def of(cls, shape: Any, sharding: Sharding | None, near: Sequence[Any] = ()) -> "Cuts":
        (height, width), sharding = checked_shape(shape), row_sharding(sharding, near)
        rows = splits_of(ArraySpec((height, width), np.dtype(bool), sharding))[0]
        mesh = sharding.mesh
        return cls(mesh, rows, rows if height == width else Split.balanced(mesh, rows.axes, width))

    @property
    def T(self) -> "Cuts":
        return Cuts(self.mesh, self.columns, self.rows)

    @property
    def sharding(self) -> Sharding:
        return assembled(self.mesh, [self.rows], np.dtype(bool)).sharding


def row_sharding(given: Sharding | None, near: Sequence[Any]) -> Sharding:
    """By default it goes over the mesh of the first of these arrays and matrices that has one."""
    if given is None:
        meshes = (each.mesh for each in near if hasattr(each, "mesh"))
        mesh = next(meshes, None) or current().default_mesh
        return Sharding(mesh, mesh.names)
    sharding = placed_sharding(given)
    if any(sharding.axes[1:]) or sharding.partial:
        raise ShardingError(
            f"a sparse matrix is split by rows alone, but {sharding!r} was asked for.\n"
            "Put all axes on the first dimension, as in Sharding(mesh, mesh.names)."
        )
    return sharding


def evenly(rows: Sharding, dim: int = 0) -> Sharding:
    """Over the same axes, for this dimension of an array of any shape."""
    return Sharding(rows.mesh, *[None] * dim, *rows.axes[:1])


def compressed(
    cuts: Cuts, parts: Sequence[Triplets], dtype: DTypeLike, keep_zeros: bool
) -> tuple[ShardedArray, Pattern[ShardedArray]]:
    """The values and the pattern of the sum of all these entries."""
    data, *pattern = apply(
        assemble_p,
        *(x for each in parts for x in _dealt(each, cuts)),
        rows=cuts.rows,
        columns=cuts.columns,
        dtype=checked_dtype(dtype),
        keep_zeros=keep_zeros,
    )
    return data, Pattern(*pattern)


def _dealt(triplets: Triplets, cuts: Cuts) -> list[ShardedArray]:
    """So that each entry is in one block. If one array lies so already, the others follow it."""

    def fits(x: Any) -> bool:
        if not (isinstance(x, ShardedArray) and x.mesh == cuts.mesh):
            return False
        axes = tuple(name for names in x.sharding.axes for name in names)
        return axes == cuts.rows.axes and x.mesh.device == cuts.mesh.device

    leader = next(filter(fits, triplets), None)
    longest = int(np.argmax(triplets.values.shape))
    sharding = evenly(cuts.sharding, longest) if leader is None else leader.sharding
    return [x if fits(x) and x.sharding == sharding else shard(x, sharding) for x in triplets]


def checked_shape(shape: Any) -> tuple[int, int]:
    if np.shape(shape) != (2,):
        raise ValueError(
            f"a sparse matrix has two dimensions, but the shape {shape!r} was asked for.\n"
            "Give the numbers of rows and of columns."
        )
    return whole_number(shape[0], "the rows"), whole_number(shape[1], "the columns")


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    found = np.dtype(dtype)
    if found.kind not in "biufc" or found.char == "e":
        raise TypeError(
            f"a sparse matrix cannot hold {found}, since SciPy's cannot.\n"
            "Use booleans, integers, or floats of 32 bits or more."
        )
    return np.dtype(found.char)
