"""What a sweep computes: what its stages would, if each ran over all of its elements in turn.

Its axes are the dimensions along which the work is cut: those that are split among the ranks, and
one along which it goes in strips. A stage and a field each have a place along every axis.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, Shape, shifted
from mpishard.layout.mesh import Mesh
from mpishard.ops.loops.loop import Loop

Dims = tuple[int | None, ...]


class Field(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    role: Literal["operand", "result", "temporary", "constant"]
    source: Any
    """Its position among the operands or the results, or a constant's value."""
    dims: Dims
    """Its dimension along each axis. None where it is broadcast, or has been reduced."""
    origins: tuple[int, ...]
    """Where its first element lies along each axis."""
    layout: Layout | None = None
    """None if every rank has all of it."""

    def owned(self, axis: int, block: int) -> range:
        dim = self.dims[axis]
        assert dim is not None
        if self.layout and self.layout.axes[dim]:
            return range(*self.layout.offsets[dim][block : block + 2])
        return range(self.shape[dim])


class Access(NamedTuple):
    """A box of a field. One that is read may go on beyond an end, and then wraps around."""

    field: Any
    dims: Dims
    """For each of the field's dimensions, the loop's that runs along it."""
    first: tuple[int, ...]
    """The element that goes with the loop's first."""

    def box(self, shape: Shape) -> Box:
        """For a loop of this shape."""
        extents = (range(1 if dim is None else shape[dim]) for dim in self.dims)
        return tuple(map(shifted, extents, self.first))

    def footprint(self, shape: Shape, own: Shape) -> Box:
        """The box within a field of shape `own`. Where it wraps, that is all of the dimension."""
        return tuple(
            each if each.start >= 0 and each.stop <= length else range(length)
            for each, length in zip(self.box(shape), own)
        )

    def moved(self, corner: tuple[int, ...]) -> "Access":
        """For a loop that begins at this element of the old one."""
        first = (at if dim is None else at + corner[dim] for dim, at in zip(self.dims, self.first))
        return self._replace(first=tuple(first))


class Stage(NamedTuple):
    """All of its inputs are read before any output is written."""

    loop: Loop
    shape: Shape
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    dims: Dims
    """The loop's dimension along each axis. None where it is one element thick."""
    origins: tuple[int, ...]
    cuts: tuple[tuple[int, ...], ...] = ()
    """Along each axis, which elements each block counts in a reduction."""
    uncut: Shape = ()
    """The shape of the stage that this is a part of."""

    def length(self, axis: int) -> int:
        dim = self.dims[axis]
        return 1 if dim is None else self.shape[dim]


@dataclass(frozen=True, eq=False)
class Sweep:
    mesh: Mesh
    axes: tuple[tuple[int, ...], ...]
    """For each, the mesh's axes that split it."""
    has_strips: bool
    """If so, they follow each other along the first axis."""
    periods: tuple[int | None, ...]
    """The common length along an axis around which a stage reads what another has written."""
    fields: tuple[Field, ...]
    stages: tuple[Stage, ...]
    aliased: tuple[int, ...] = ()
    """The fields that may share elements with a written one. Only a lone stage has such."""

    def is_total(self, field: int) -> bool:
        """Whether a written field is reduced along an axis, so that no stage can read it."""
        return None in self.fields[field].dims
