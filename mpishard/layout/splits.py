"""Takes a sharding apart by dimension, and puts one together from such parts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mpishard.errors import ShardingError
from mpishard.layout.box import Shape, longest
from mpishard.layout.cuts import Rule, checked_rule, offsets_by
from mpishard.layout.mesh import Mesh, bare, line
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec


class Split(NamedTuple):
    """How one dimension is split."""

    axes: tuple[str, ...]
    offsets: tuple[int, ...]
    rule: Rule = "balanced"
    """How the user spelled the offsets, kept so that a result's sharding equals its operand's."""

    @property
    def length(self) -> int:
        return self.offsets[-1]

    @property
    def blocks(self) -> int:
        return len(self.offsets) - 1

    @property
    def longest(self) -> int:
        return longest(self.offsets)

    def share(self, mesh: Mesh, rank: int) -> range:
        """A rank's elements."""
        block = _blocks(mesh._key, self.axes).get(rank)
        return range(0) if block is None else range(*self.offsets[block[0] : block[0] + 2])

    @staticmethod
    @lru_cache(maxsize=256, typed=True)
    def whole(length: int) -> "Split":
        return Split((), (0, length))

    @classmethod
    def balanced(cls, mesh: Mesh, axes: tuple[str, ...], length: int) -> "Split":
        return cls(axes, offsets_by("balanced", length, axis_sizes(mesh, axes), 0))


def axis_sizes(mesh: Mesh, axes: Sequence[str]) -> list[int]:
    return [mesh.shape[mesh.names.index(name)] for name in axes]


def splits_of(spec: ArraySpec) -> list[Split]:
    return list(_splits(spec.sharding._key, spec.layout.offsets))


def assembled(
    mesh: Mesh,
    splits: Sequence[Split],
    dtype: np.dtype[Any],
    partial: Sequence[str] = (),
    reduction: str = "sum",
) -> ArraySpec:
    """The array with these dimensions."""
    shape, sharding = _assembled(mesh._key, tuple(splits), tuple(partial), reduction)
    return ArraySpec(shape, dtype, sharding._on(mesh))


def is_replicated(spec: ArraySpec) -> bool:
    """Whether every rank has all of it, and would on any number of ranks."""
    sharding, mesh = spec.sharding, spec.sharding.mesh
    return not (any(sharding.axes) or sharding.partial or mesh.size < rank_count(mesh))


def rank_count(mesh: Mesh) -> int:
    """The ranks that the mesh runs among."""
    return mesh._place.size if mesh._place else max(mesh.ranks) + 1


def everybody(mesh: Mesh) -> Mesh:
    """The mesh if it has all ranks; else all of them in a line."""
    count = rank_count(mesh)
    return mesh if mesh.size == count else line(count)._at(mesh._place)


@lru_cache(maxsize=256)
def _splits(key: tuple[Any, ...], offsets: tuple[tuple[int, ...], ...]) -> list[Split]:
    axes, cuts = key[1] + ((),) * len(offsets), dict(key[3])
    return [Split(axes[dim], each, cuts.get(dim, "balanced")) for dim, each in enumerate(offsets)]


@lru_cache(maxsize=256)
def _assembled(
    mesh_key: Any, splits: tuple[Split, ...], partial: tuple[str, ...], reduction: str
) -> tuple[Shape, Sharding]:
    sharding, sizes = _balanced(mesh_key, tuple([s.axes for s in splits]), partial, reduction)
    cuts = {
        dim: rule
        for dim, split in enumerate(splits)
        if split.axes and (rule := _spelling(split, sizes[dim])) != "balanced"
    }
    shape = tuple([int(split.offsets[-1]) for split in splits])
    return shape, sharding._recut(cuts) if cuts else sharding


@lru_cache(maxsize=256)
def _balanced(
    mesh_key: Any, axes: tuple[tuple[str, ...], ...], partial: tuple[str, ...], reduction: str
) -> tuple[Sharding, list[tuple[int, ...]]]:
    """Checked once for all shapes. With it come the sizes of each dimension's axes."""
    sharding = Sharding(mesh := bare(mesh_key), *axes, partial=partial, reduction=reduction)
    return sharding, [tuple(axis_sizes(mesh, entry)) for entry in axes]


@lru_cache(maxsize=256)
def _blocks(mesh_key: Any, axes: tuple[str, ...]) -> dict[int, tuple[int, ...]]:
    return Sharding(bare(mesh_key), axes)._layout((0,)).blocks


@lru_cache(maxsize=256)
def _spelling(split: Split, sizes: tuple[int, ...]) -> Rule:
    named = split.rule != "balanced" and (
        type(split.rule) is not tuple or split.rule == split.offsets
    )
    for rule in (split.rule, "balanced") if named else ("balanced",):
        try:
            if offsets_by(rule, split.offsets[-1], sizes, 0) == split.offsets:
                return checked_rule(rule)
        except ShardingError:
            continue
    return checked_rule(split.offsets)
