"""Where a sparse matrix has its entries, and which elements of a vector its blocks trade."""

from typing import Generic, NamedTuple, TypeVar

from mpishard.executor.communicator import Communicator
from mpishard.executor.context import place_of
from mpishard.layout.mesh import Mesh
from mpishard.layout.splits import Split
from mpishard.ops.core import RunTimeStep

T = TypeVar("T")


class Pattern(NamedTuple, Generic[T]):
    """Each is a sharded vector, with a block of its own length for each block of rows.

    A block numbers its columns in their order: the ghosts before its own, its own, the other ghosts.
    So a row is summed in the same order on any number of ranks.
    """

    indices: T
    """Each entry's column, by the block's numbers."""
    indptr: T
    """Where each row's entries start in the block, and where the last row's end."""
    ghosts: T
    """The other blocks' columns in which this one has entries, in order."""
    sends: T
    """The positions in the block's part of a vector that others need, in the order of those."""
    counts: T
    """How many elements go to each block, how many come from each, and the most for any pair."""


def axes_of(mesh: Mesh, rows: Split) -> tuple[int, ...]:
    return tuple(map(mesh.names.index, rows.axes))


def group_of(mesh: Mesh, rows: Split) -> Communicator | None:
    """This rank and those with the other blocks. All ranks ask; those outside the mesh get None."""
    return place_of(mesh).communicator.subgroup(mesh, axes_of(mesh, rows))


def exchange_steps(rows: Split, total_bytes: int) -> list[RunTimeStep]:
    travels = rows.blocks > 1 and total_bytes > 0
    return [RunTimeStep("exchange", rows.blocks, total_bytes // rows.blocks)] * travels
