"""Where to cut an array that is made from others, so that little moves and blocks stay even."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import default_dim
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, everybody, is_replicated, rank_count, splits_of

LARGE_RESULT = 1 << 20
"""From this many bytes, what grows out of a smaller array is shared evenly among all ranks."""
_MOST_GROWTH = 16
_SLACK = 1.25
"""How much longer than an even share a block may be, if that spares moving the others."""


def outgrows(shape: Shape, source: ArraySpec) -> bool:
    """Whether an array is so much larger than its source that it must be even, not lie alike."""
    size = prod(shape)
    return size * source.dtype.itemsize >= LARGE_RESULT and size > _MOST_GROWTH * prod(source.shape)


def leaves_idle(mesh: Mesh, splits: Sequence[Split]) -> bool:
    """Whether there are fewer blocks than ranks, so that some ranks hold a replica or nothing."""
    return prod(split.blocks for split in splits) < rank_count(mesh)


def spread(mesh: Mesh, shape: Shape) -> list[Split]:
    """The splits of the default sharding."""
    splits = list(map(Split.whole, shape))
    if shape:
        dim = default_dim(mesh, shape)
        splits[dim] = Split.balanced(mesh, mesh.names, shape[dim])
    return splits


def evened(mesh: Mesh, split: Split) -> Split:
    return split if _is_even(split) else Split.balanced(mesh, split.axes, split.length)


def stretched(mesh: Mesh, split: Split, before: int, after: int) -> Split:
    """A few more elements go to the blocks at the ends. With many, the dimension is cut anew."""
    length = before + split.length + after
    return _at_the_ends(split, before, after) or Split.balanced(mesh, split.axes, length)


def joined(
    pieces: Sequence[tuple[int, ArraySpec]], axis: int, shape: Shape
) -> tuple[Mesh, list[Split]]:
    """The layout of a concatenation, from its sharded pieces and where each starts along `axis`."""
    split = [(start, spec) for start, spec in pieces if not is_replicated(spec)]
    start, lead = max(split or pieces, key=lambda piece: _precedence(piece[1]))
    mesh, splits = lead.sharding.mesh, splits_of(lead)
    alike = all(_across(spec, axis) == _across(lead, axis) for _, spec in split)
    if outgrows(shape, lead) and leaves_idle(mesh, splits):
        return everybody(mesh), spread(everybody(mesh), shape)
    if outgrows(shape, lead) or (not alike and prod(shape) > _SLACK * prod(lead.shape)):
        if (everywhere := everybody(mesh)) is not mesh:
            return everywhere, spread(everywhere, shape)
        splits = [evened(mesh, each) for each in splits]
    after = shape[axis] - start - lead.shape[axis]
    splits[axis] = stretched(mesh, splits[axis], start, after)
    return mesh, splits


@lru_cache(maxsize=256)  # Takes no mesh, whose place the cache would keep alive.
def _at_the_ends(split: Split, before: int, after: int) -> Split | None:
    inner = (before + offset for offset in split.offsets[1:-1])
    longer = split._replace(offsets=(0, *inner, before + split.length + after))
    few = before + after <= (_SLACK - 1) * split.length / split.blocks
    return longer if _is_even(longer) or (few and not _is_even(split)) else None


def _is_even(split: Split) -> bool:
    return split.longest <= _SLACK * -(-split.length // split.blocks)


def _precedence(spec: ArraySpec) -> tuple[int, ...]:
    mesh = spec.sharding.mesh
    return prod(spec.shape), mesh.size, not mesh._order, -spec.layout.largest_block


def _across(spec: ArraySpec, axis: int) -> tuple[object, ...]:
    """How an array lies, apart from one dimension."""
    others = (split[:2] for dim, split in enumerate(splits_of(spec)) if dim != axis)
    return spec.sharding.mesh, *others
