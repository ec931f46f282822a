"""Shardings: which mesh axes split which dimensions of an array."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpishard.errors import ShardingError, whole_number, whole_numbers
from mpishard.layout.arguments import (
    Halo,
    as_call,
    checked_axes,
    checked_cuts,
    checked_halo,
    checked_indices,
    checked_partial,
)
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape, longest, slices_of
from mpishard.layout.cuts import Rule, offsets_by
from mpishard.layout.grid import grid_of
from mpishard.layout.lazy import lazy
from mpishard.layout.mesh import Mesh, Place, bare, checked_rank
from mpishard.layout.reductions import checked_reduction

ShapeLike: TypeAlias = int | Sequence[int]
RuleLike: TypeAlias = str | int | Sequence[int]
T = TypeVar("T")


class Sharding:
    """How an array is split over a mesh. An immutable, hashable value.

    There is one entry for each dimension of the array: None (not split), a mesh axis, or a tuple
    of axes, major first. Missing entries are None, and unused axes replicate.

    `halo` is the width of the ghost cells around each block: one number for every dimension, or
    an entry for each, `n` or `(low, high)`.

    `cuts` says where blocks end: one rule, or `{dimension: rule}`. For 10 elements over 4 ranks,
    "balanced" gives 3,3,2,2, "ceil" 3,3,3,1, "trailing" 2,2,3,3, the tile size 4 gives 4,4,2,0,
    and the offsets [0, 1, 1, 7, 10] give 1,0,6,3.

    `partial` names mesh axes over which the blocks are only terms, still to be combined by
    `reduction`: "sum", "product", "max", "min", "average", "bitwise_and", "bitwise_or" or
    "bitwise_xor".
    """

    def __init__(
        self,
        mesh: Mesh,
        *axes: str | Sequence[str] | None,
        halo: int | Sequence[int | Sequence[int]] = 0,
        cuts: RuleLike | Mapping[int, RuleLike] = "balanced",
        partial: str | Sequence[str] = (),
        reduction: str = "sum",
    ) -> None:
        if not isinstance(mesh, Mesh):
            raise ShardingError(
                f"a Sharding's first argument must be a mesh, not {mesh!r}.\n"
                "Write Sharding(make_mesh((-1,), ('x',)), 'x')."
            )
        self._mesh = mesh
        self._axes = checked_axes(mesh, axes)
        self._halo = checked_halo(halo)
        self._cuts = checked_cuts(cuts, self._axes)
        self._partial = checked_partial(mesh, partial, self._axes)
        self._reduction = reduction if checked_reduction(reduction) and self._partial else "sum"
        self._least_ndim = max(
            len(self._axes),
            0 if isinstance(self._halo, int) else len(self._halo),
            max(self._cuts, default=-1) + 1,
        )
        self._key = (
            mesh._key,
            _trimmed(self._axes, ()),
            self._halo if isinstance(self._halo, int) else _trimmed(self._halo, (0, 0)) or 0,
            tuple(self._cuts.items()),
            self._partial,
            self._reduction,
        )
        self._hash = hash(self._key)

    @property
    def mesh(self) -> Mesh:
        """The mesh that the array is split over."""
        return self._mesh

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        """For each dimension that was given, the mesh axes that split it, major first."""
        return self._axes

    @property
    def halo(self) -> Halo:
        """One width for every dimension, or a (low, high) pair for each."""
        return self._halo

    @property
    def cuts(self) -> dict[int, Rule]:
        """The rule of each dimension that is not cut by "balanced"."""
        return dict(self._cuts)

    @property
    def partial(self) -> tuple[str, ...]:
        """The mesh axes over which the blocks still have to be reduced, in the mesh's order."""
        return self._partial

    @property
    def reduction(self) -> str:
        """How the terms of a partial array combine."""
        return self._reduction

    def index(self, shape: ShapeLike, rank: int) -> tuple[slice, ...]:
        """The block that `rank` owns of an array of this shape."""
        if self._mesh._lists_ranks:
            rank = whole_number(rank, "rank")
        else:
            rank = checked_rank(rank, self._mesh.size, "rank")
        return slices_of(self._layout(checked_shape(shape)).box(rank))

    def owner(self, shape: ShapeLike, indices: Sequence[ArrayLike]) -> NDArray[np.intp]:
        """The lowest rank that owns each element. `indices` has an integer array per dimension."""
        layout = self._layout(checked_shape(shape))
        if len(indices) != len(layout.shape):
            raise ShardingError(
                f"an array of shape {layout.shape} needs {len(layout.shape)} arrays of indices, "
                f"but got {len(indices)}.\nPass one for each dimension, as in (rows, columns)."
            )
        blocks = tuple(
            np.searchsorted(offsets, checked_indices(elements, offsets[-1], dim), "right") - 1
            for dim, (offsets, elements) in enumerate(zip(layout.offsets, indices))
        )
        owners: NDArray[np.intp] = layout.holders.min(axis=-1)[blocks]
        return owners

    def tile_shape(self, shape: ShapeLike) -> Shape:
        """Per dimension, the tile size where one was given, and else the largest block's."""
        lengths = self._checked_ndim(checked_shape(shape))
        given = {dim: rule for dim, rule in self._cuts.items() if isinstance(rule, int)}
        # A given tile size is the answer even if the tiles do not cover the array.
        layout = self._layout(tuple(0 if dim in given else n for dim, n in enumerate(lengths)))
        return tuple(given.get(dim, longest(offsets)) for dim, offsets in enumerate(layout.offsets))

    def transform_tile_shape(
        self,
        shape: ShapeLike,
        new_shape: ShapeLike,
        transform: Callable[[int, int], int] | None = None,
    ) -> Sharding:
        """The same owners with tiles for an array of `new_shape`, as in XLA.

        A split dimension keeps the tile size that it has for `shape`, or gets
        `transform(dimension, tile size)`. Any other is whole.
        """
        shape, new_shape = checked_shape(shape), checked_shape(new_shape)
        tiles, sizes = self.tile_shape(shape), dict(zip(self._mesh.names, self._mesh.shape))
        cuts = {d: tiles[d] for d, axes in enumerate(self._axes) if any(sizes[a] > 1 for a in axes)}
        if not cuts and all(isinstance(rule, str) for rule in self._cuts.values()):
            return self  # Replicated or maximal, with no size that ties it to a shape.
        if len(new_shape) != len(shape):
            raise ShardingError(
                "a tiled sharding cannot change its number of dimensions, but the shapes are "
                f"{shape} and {new_shape}.\nGive a new shape of {len(shape)} dimensions."
            )
        if transform is not None:
            for dim, tile in cuts.items():
                what = f"the tile size from transform({dim}, {tile})"
                cuts[dim] = whole_number(transform(dim, tile), what)
        return self._replace(cuts=cuts)

    @staticmethod
    def from_hlo(text: str, mesh: Mesh) -> Sharding:
        """The sharding in XLA's text, such as `{devices=[2,2]<=[4]}`, cut by "ceil".

        Device `d` is `mesh.ranks[d]`. The result is on `mesh` if its axes can express the text,
        and else on a mesh of the same ranks with the text's shape and order.
        """
        from mpishard.layout.text.hlo import read_hlo

        mesh, axes = read_hlo(text, mesh)
        return Sharding(mesh, *axes, cuts="ceil")

    def to_hlo(self, shape: ShapeLike, *, mesh: Mesh | None = None) -> str:
        """XLA's text for an array of this shape. Raises if no text gives the same blocks.

        Devices are the sharding's ranks in rising order, or those of the `mesh` that
        `from_hlo` will be given.
        """
        from mpishard.layout.text.hlo import write_hlo

        return write_hlo(self._layout(checked_shape(shape)), self._mesh, mesh)

    @staticmethod
    def from_mlir(text: str, mesh: Mesh) -> Sharding:
        """The sharding in MLIR's `shard.sharding`, `mesh.sharding` or `#mesh.shard<...>`.

        Grid axes are the axes of `mesh` by position. Without offsets, cuts are "trailing".
        """
        from mpishard.layout.text.mlir import read_mlir

        axes, options = read_mlir(text, mesh)
        return Sharding(mesh, *axes, **options)

    def to_mlir(
        self,
        shape: ShapeLike,
        *,
        spelling: Literal["shard", "mesh"] | None = None,
        mesh: Mesh | None = None,
    ) -> str:
        """MLIR's text for an array of this shape. Raises if no text gives the same blocks.

        The spelling is "shard", or "mesh" for a partial sharding. The grid is the sharding's own
        mesh, or the `mesh` that `from_mlir` will be given.
        """
        from mpishard.layout.text.mlir import write_mlir

        return write_mlir(self, self._layout(checked_shape(shape)), spelling, mesh)

    @lazy
    def _spelling(self) -> str:
        """A key that is quick to hash, and tells apart equal shardings that fit other arrays."""
        return f"{self._text} {self._mesh._lists_ranks} {self._least_ndim}"

    @lazy
    def _text(self) -> str:
        """Equal for equal shardings, in every process."""
        return f"{_uncut_text(*self._key[:3], *self._key[4:])} {self._cuts}"

    def _layout(self, shape: Shape) -> Layout:
        if len(shape) < self._least_ndim:
            self._checked_ndim(shape)
        return _layout(self._key, shape)

    def _checked_ndim(self, shape: Shape) -> Shape:
        if len(shape) < self._least_ndim:
            raise ShardingError(
                f"{self!r} describes {self._least_ndim} dimensions, but the array has shape "
                f"{shape}.\nGive at most {len(shape)} entries, in halo= and cuts= too."
            )
        return shape

    def _at(self, place: Place | None) -> Sharding:
        return self._on(self._mesh._at(place))

    def _on(self, mesh: Mesh) -> Sharding:
        """For an equal mesh."""
        sharding = object.__new__(Sharding)
        sharding.__dict__.update(self.__dict__, _mesh=mesh)
        return sharding

    def _recut(self, cuts: dict[int, Rule]) -> Sharding:
        """Of a new sharding. `cuts` are as `checked_cuts` gives them, for split dimensions."""
        sharding, (mesh, axes, halo, _, partial, reduction) = self._on(self._mesh), self._key
        sharding._key = key = (mesh, axes, halo, tuple(cuts.items()), partial, reduction)
        sharding._cuts, sharding._hash = cuts, hash(key)
        return sharding

    def _replace(self, **changes: Any) -> Sharding:
        fields = {**self._options(), **changes}
        return Sharding(fields.pop("mesh", self._mesh), *fields.pop("axes", self._axes), **fields)

    def _options(self) -> dict[str, Any]:
        """The keyword arguments that differ from their defaults."""
        options: dict[str, Any] = {
            "halo": self._key[2],
            "cuts": self._cuts,
            "partial": self._partial,
            "reduction": self._reduction,
        }
        return {name: value for name, value in options.items() if value and value != "sum"}

    def _repr_html_(self, shape: Shape | None = None) -> str:
        """Without a shape, the picture shows an array that fits."""
        from mpishard.layout.pictures.html import html

        layout = self._layout(self._fitting_shape() if shape is None else shape)
        return html(layout, repr(self), is_example=shape is None)

    def _fitting_shape(self) -> Shape:
        counts = [self._mesh._size_along(map(self._mesh.names.index, axes)) for axes in self._axes]
        counts += [1] * (self._least_ndim - len(counts))
        shape = [count * max(1, max(counts) // count) * 2 for count in counts]
        for dim, rule in self._cuts.items():
            if not isinstance(rule, str):
                shape[dim] = rule * counts[dim] if isinstance(rule, int) else rule[-1]
        return tuple(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _hash=hash(state["_key"]))  # Strings hash anew in each process.

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self._options().items())
        return as_call(repr(self._mesh), self._axes, *options)


def checked_shape(shape: ShapeLike) -> Shape:
    return whole_numbers(shape, "an array's shape")


def checked_sharding(sharding: Any) -> Sharding:
    if not isinstance(sharding, Sharding):
        raise ShardingError(
            f"expected a Sharding, but got {sharding!r}.\n"
            "Say which mesh axis splits each dimension, as in Sharding(mesh, 'x', None)."
        )
    return sharding


def default_dim(mesh: Mesh, shape: Shape) -> int:
    """The first dimension that gives each rank an element, else the longest."""
    return next((d for d, n in enumerate(shape) if n >= mesh.size), shape.index(max(shape)))


def default_sharding(mesh: Mesh, shape: Shape) -> Sharding:
    """One dimension over all ranks."""
    return (
        Sharding(mesh, *[None] * default_dim(mesh, shape), mesh.names) if shape else Sharding(mesh)
    )


@lru_cache(maxsize=256)
def _layout(key: tuple[Any, ...], shape: Shape) -> Layout:
    mesh_key, names, halo, cuts, partial, reduction = key
    grid, sizes, halo, has_halo, pending = _numbered(mesh_key, names, halo, partial, len(shape))
    rules = dict(cuts)
    offsets = [
        offsets_by(rules.get(dim, "balanced"), length, sizes[dim], dim)
        for dim, length in enumerate(shape)
    ]
    layout = Layout(
        grid.mesh, grid.axes, tuple(offsets), halo, pending, reduction if pending else "sum"
    )
    layout.__dict__.update(grid=grid, has_halo=has_halo)  # Lazy, and known already.
    return layout


@lru_cache(maxsize=256)
def _numbered(mesh_key: Any, names: Any, halo: Any, partial: Any, ndim: int) -> tuple[Any, ...]:
    """The part of a layout that is the same for all shapes and cuts."""
    mesh = bare(mesh_key)

    def numbers(entry: Sequence[str]) -> tuple[int, ...]:
        return tuple(axis for axis in map(mesh.names.index, entry) if mesh.shape[axis] > 1)

    axes = tuple(map(numbers, names)) + ((),) * (ndim - len(names))
    if isinstance(halo, int):
        halo = ((halo, halo),) * ndim
    halo += ((0, 0),) * (ndim - len(halo))
    sizes = [[mesh.shape[axis] for axis in entry] for entry in axes]
    return grid_of(mesh_key, axes, ()), sizes, halo, any(map(any, halo)), numbers(partial)


@lru_cache(maxsize=256)
def _uncut_text(*key: Any) -> str:
    return ascii(key)


def _trimmed(entries: tuple[T, ...], default: T) -> tuple[T, ...]:
    while entries and entries[-1] == default:
        entries = entries[:-1]
    return entries
