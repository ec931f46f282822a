"""Meshes: ranks arranged in a grid with named axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from math import isqrt, prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import ShardingError, listing, one_or_several, whole_number, whole_numbers


class Place(Protocol):
    """Where a mesh runs. The executor makes these; this floor only carries them."""

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def comm(self) -> Any: ...
    @property
    def device(self) -> str: ...


class Mesh:
    """A grid of ranks with named axes: a description, of any size, that needs no MPI.

    Ranks are numbered row by row, unless `ranks` lists them in mesh order. `make_mesh` gives a
    mesh on the running ranks, which also has `rank`, `coords`, `comm` and `device`. Meshes are
    equal when their shapes, names and ranks are, wherever they run.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        names: str | Sequence[str],
        *,
        ranks: Iterable[int] | None = None,
    ) -> None:
        self._shape = whole_numbers(shape, "a Mesh's shape (only make_mesh fills in -1)", least=1)
        self._names = _checked_names(names, self._shape)
        self._lists_ranks = ranks is not None
        self._order = None if ranks is None else _checked_order(ranks, self._shape)
        self._place: Place | None = None
        self._key = (self._shape, self._names, self._order)

    @staticmethod
    def from_mlir(text: str) -> Mesh:
        """The grid that `shard.grid` or `mesh.mesh` declares, with axes "axis0", "axis1", ..."""
        from mpishard.layout.parsers.mlir import parse_grid

        shape = parse_grid(text)
        return Mesh(shape, [f"axis{axis}" for axis in range(len(shape))])

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of ranks along each axis."""
        return self._shape

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return self._names

    @property
    def size(self) -> int:
        """The number of ranks in the mesh."""
        return prod(self._shape)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The mesh's ranks, row by row."""
        return self._order or tuple(range(self.size))

    @property
    def rank(self) -> int:
        """This process's rank in the communicator."""
        return self._running("rank").rank

    @property
    def coords(self) -> tuple[int, ...] | None:
        """This rank's coordinate along each axis, or None if it is outside the mesh."""
        position = self._positions.get(self._running("coords").rank)
        if position is None:
            return None
        return tuple(map(int, np.unravel_index(position, self._shape)))

    @property
    def comm(self) -> Any:
        """The mpi4py communicator that the mesh was made on; None in `simulate`."""
        return self._running("comm").comm

    @property
    def device(self) -> str:
        """Where blocks live: "cpu" or "cuda"."""
        return self._running("device").device

    def _running(self, wanted: str) -> Place:
        if self._place is None:
            raise AttributeError(
                f"{self!r} only describes a mesh, so it has no .{wanted}.\n"
                f"For one on the running ranks, call make_mesh({self._shape}, {self._names})."
            )
        return self._place

    def _at(self, place: Place | None) -> Mesh:
        """The same mesh on the ranks of `place`, or as a bare description."""
        if place is not None:
            self._check_fit(place.size)
        mesh = object.__new__(Mesh)
        mesh.__dict__.update(self.__dict__, _place=place)
        return mesh

    def _check_fit(self, rank_count: int) -> None:
        if not self._lists_ranks and self.size != rank_count:
            raise _misfit(self._shape, rank_count)
        if max(self.ranks) >= rank_count:
            raise ShardingError(
                f"the mesh lists rank {max(self.ranks)}, but there are only {rank_count} ranks.\n"
                f"List ranks from 0 to {rank_count - 1}, or start the job with more."
            )

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {rank: position for position, rank in enumerate(self.ranks)}

    def _size_along(self, axes: Iterable[int]) -> int:
        return prod(map(self._shape.__getitem__, axes))

    def _grouped(self, *groups: Sequence[int]) -> NDArray[np.intp]:
        """The ranks, with one dimension for each group of axes (major first) and one for the rest."""
        used = [axis for group in groups for axis in group]
        rest = [axis for axis in range(len(self._shape)) if axis not in used]
        grid = np.array(self.ranks, np.intp).reshape(self._shape).transpose(used + rest)
        return grid.reshape(*map(self._size_along, groups), -1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_place": None}
        state.pop("_positions", None)
        return state

    def __deepcopy__(self, memo: object) -> Mesh:
        return self

    def __repr__(self) -> str:
        ranks = f", ranks=[{listing(self.ranks, 32)}]" if self._lists_ranks else ""
        return f"Mesh({self._shape}, {self._names}{ranks})"


@lru_cache(maxsize=256)
def bare(key: tuple[Any, ...]) -> Mesh:
    """The mesh with this `_key`, without a place. Caches take keys, so that they keep none alive."""
    shape, names, ranks = key
    return Mesh(shape, names, ranks=ranks)


def describe(mesh: Mesh, separator: str = ",") -> str:
    """The mesh in short, as `x=2,y=4`."""
    axes = separator.join(f"{name}={size}" for name, size in zip(mesh.names, mesh.shape))
    ranks = f" (ranks {listing(mesh.ranks)})" if mesh._order else ""
    return (axes or "one rank") + ranks


def single(rank: int) -> Mesh:
    """The mesh of one rank alone."""
    return Mesh((), (), ranks=[rank])


@lru_cache(maxsize=16)
def line(rank_count: int) -> Mesh:
    """All ranks in a row."""
    return Mesh((rank_count,), ("x",))


def filled_in(shape: int | Sequence[int], rank_count: int) -> tuple[int, ...]:
    """The shape with each -1 chosen so that it holds `rank_count` ranks."""
    sizes = whole_numbers(shape, "a mesh's shape", least=-1)
    fixed = prod(size for size in sizes if size != -1)
    if -1 not in sizes:
        return sizes
    if fixed == 0 or rank_count % fixed or rank_count == 0:
        raise _misfit(sizes, rank_count)
    factors = iter(_evenest_factors(rank_count // fixed, sizes.count(-1)))
    return tuple(next(factors) if size == -1 else size for size in sizes)


def rank_list(ranks: Iterable[int]) -> tuple[int, ...]:
    return whole_numbers(ranks.ravel() if isinstance(ranks, np.ndarray) else ranks, "ranks=")


def checked_mesh(mesh: Any) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise ShardingError(
            f"expected a mesh, but got {mesh!r}.\nPass a result of make_mesh, or a Mesh."
        )
    return mesh


def checked_rank(rank: Any, rank_count: int, what: str) -> int:
    number = whole_number(rank, what)
    if number >= rank_count:
        raise ShardingError(
            f"{what} is {number}, but there are only {rank_count} ranks.\n"
            f"Give a rank from 0 to {rank_count - 1}."
        )
    return number


def _evenest_factors(number: int, count: int) -> list[int]:
    if count == 1 or number == 1:
        return [number] + [1] * (count - 1)
    smallest = (factor for factor in range(1, isqrt(number) + 1) if number % factor == 0)
    return min(
        sorted([factor, *_evenest_factors(number // factor, count - 1)], reverse=True)
        for factor in smallest
    )


def _misfit(shape: tuple[int, ...], rank_count: int) -> ShardingError:
    fixed = prod(size for size in shape if size != -1)
    needs = f"a multiple of {fixed}" if -1 in shape else fixed
    return ShardingError(
        f"a mesh of shape {shape} needs {needs} ranks, but there are {rank_count}.\n"
        f"Start the job with {needs} ranks (mpishard run -n {fixed} ...), let -1 fill in the "
        "sizes, or pick some of the ranks with ranks=."
    )


def _checked_names(names: str | Sequence[str], shape: tuple[int, ...]) -> tuple[str, ...]:
    given = one_or_several(names)
    if len(given) != len(shape) or not all(isinstance(name, str) and name for name in given):
        raise ShardingError(
            f"a mesh of shape {shape} needs {len(shape)} axis names, but got {names!r}.\n"
            "Give one non-empty string for each axis, as in Mesh((2, 4), ('x', 'y'))."
        )
    for name, count in Counter(given).items():
        if count > 1:
            raise ShardingError(
                f"mesh axis {name!r} is named more than once in {given}.\n"
                "Give each axis a name of its own."
            )
    return given


def _checked_order(ranks: Iterable[int], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The listed ranks, or None if they are in the usual order."""
    order = rank_list(ranks)
    if len(order) != prod(shape) or len(set(order)) != len(order):
        raise ShardingError(
            f"a mesh of shape {shape} needs {prod(shape)} different ranks, "
            f"but ranks= is [{listing(order)}].\nList each of its ranks once, row by row."
        )
    return None if order == tuple(range(len(order))) else order
