"""Meshes and shardings from and to MLIR's text. Grid axis `i` is the mesh's `i`-th axis."""

from itertools import pairwise
from typing import Any, Protocol

from mpishard.errors import ShardingError, listing
from mpishard.layout.blocks import Layout
from mpishard.layout.cuts import offsets_by
from mpishard.layout.mesh import Mesh, checked_mesh, describe
from mpishard.layout.parsers.mlir import ShardingText


class _Sharding(Protocol):
    """What the text says of a `Sharding` beyond its layout, which drops mesh axes of size 1."""

    _mesh: Mesh
    _axes: tuple[tuple[str, ...], ...]
    _partial: tuple[str, ...]
    _reduction: str


def read_mlir(text: str, mesh: Mesh) -> tuple[list[list[str]], dict[str, Any]]:
    """The axes that split each dimension, and the keywords of a `Sharding`."""
    parsed = ShardingText(text, checked_mesh(mesh).shape)
    block_counts = {
        dim: mesh._size_along(axes) for dim, axes in enumerate(parsed.split_axes) if axes
    }
    ndim = max(block_counts, default=-1) + 1  # [[]] is replicated, for a 0-d array too.
    halo = _halo(parsed, list(block_counts))
    return [[mesh.names[axis] for axis in axes] for axes in parsed.split_axes[:ndim]], {
        "halo": [halo.get(dim, 0) for dim in range(ndim)] if halo else 0,
        "cuts": _offsets(parsed, block_counts) or "trailing",
        "partial": [mesh.names[axis] for axis in parsed.partial],
        "reduction": parsed.reduction,
    }


def _halo(parsed: ShardingText, split_dims: list[int]) -> dict[int, tuple[int, int]]:
    if "halo_sizes" not in parsed.clauses:
        return {}
    start, sizes = parsed.clauses["halo_sizes"]
    if len(sizes) != 2 * len(split_dims):
        raise parsed.scanner.error(
            f"halo_sizes needs {2 * len(split_dims)} entries, but has {len(sizes)}",
            "Give a low and a high size for each split dimension, and none for the others.",
            start,
        )
    return dict(zip(split_dims, zip(sizes[::2], sizes[1::2])))


def _offsets(parsed: ShardingText, block_counts: dict[int, int]) -> dict[int, list[int]]:
    if "sharded_dims_offsets" not in parsed.clauses:
        return {}
    start, rest = parsed.clauses["sharded_dims_offsets"]
    advice = "For each split dimension, give where each block starts and then where the last ends."
    if len(rest) != (needed := sum(count + 1 for count in block_counts.values())):
        cause = f"sharded_dims_offsets needs {needed} entries on this mesh, but has {len(rest)}"
        raise parsed.scanner.error(cause, advice, start)
    cuts = {}
    for dim, count in block_counts.items():
        cuts[dim], rest = rest[: count + 1], rest[count + 1 :]
        if cuts[dim][0] or any(a > b for a, b in pairwise(cuts[dim])):
            cause = (
                f"the offsets of dimension {dim} must start at 0 and never decrease, "
                f"but are [{listing(cuts[dim])}]"
            )
            raise parsed.scanner.error(cause, advice, start)
    return cuts


def write_mlir(sharding: _Sharding, layout: Layout, spelling: str | None, mesh: Mesh | None) -> str:
    spelling = _checked_spelling(spelling, sharding)
    split_axes = _split_axes(sharding, layout, mesh)
    while split_axes and not split_axes[-1]:
        split_axes.pop()
    grid = "@grid" if spelling == "shard" else "@mesh"
    words = [f"{spelling}.sharding {grid} split_axes = {split_axes or [[]]}"]
    if sharding._partial:
        axes = [sharding._mesh.names.index(name) for name in sharding._partial]
        words.append(f"partial = {sharding._reduction}{axes}")
    words += _size_clauses(layout, [dim for dim, axes in enumerate(split_axes) if axes])
    return f"{' '.join(words)} : !{spelling}.sharding"


def _checked_spelling(spelling: str | None, sharding: _Sharding) -> str:
    if spelling not in (None, "shard", "mesh"):
        raise ShardingError(f"unknown spelling {spelling!r}.\nUse 'shard' or 'mesh'.")
    if spelling == "shard" and sharding._partial:
        raise ShardingError(
            f"MLIR's Shard spelling cannot say partial={sharding._partial}.\nUse spelling='mesh'."
        )
    return spelling or ("mesh" if sharding._partial else "shard")


def _split_axes(sharding: _Sharding, layout: Layout, mesh: Mesh | None) -> list[list[int]]:
    own = sharding._mesh
    if mesh is not None and checked_mesh(mesh) != own:
        moved = layout.on(mesh)
        if moved is None:
            raise ShardingError(
                f"MLIR's text cannot say {sharding!r} by the axes of a grid with "
                f"{describe(mesh, ', ')}.\nPass the sharding's own mesh, or use to_hlo."
            )
        return [list(axes) for axes in moved.axes]
    if not own.shape:
        raise ShardingError(
            f"MLIR's text cannot say that rank {own.ranks[0]} alone has the array: a grid needs an "
            "axis.\nUse to_hlo, which has the maximal form."
        )
    if mesh is None and own._order and list(own._order) != sorted(own._order):
        raise ShardingError(
            f"MLIR's text cannot say the order of ranks {listing(own.ranks)}: its grids are "
            "row-major.\nUse to_hlo, or pass mesh=sharding.mesh and read the text with that mesh."
        )
    # Axes of size 1 stay, unlike in the layout: a halo can be said only where there is an axis.
    return [[own.names.index(name) for name in entry] for entry in sharding._axes]


def _size_clauses(layout: Layout, split_dims: list[int]) -> list[str]:
    """halo_sizes or sharded_dims_offsets, unless they would only state the default."""
    for dim, widths in enumerate(layout.halo):
        if any(widths) and dim not in split_dims:
            raise ShardingError(
                f"MLIR's text cannot say the halo {widths} of dimension {dim}, which is not split.\n"
                "Give halo= an entry for each dimension, with 0 for those that are not split."
            )
    has_own_cuts = any(
        offsets != offsets_by("trailing", offsets[-1], [len(offsets) - 1], dim)
        for dim, offsets in enumerate(layout.offsets)
    )
    if has_own_cuts and layout.has_halo:
        raise ShardingError(
            f"MLIR's text cannot say both a halo and offsets, and the blocks of shape {layout.shape} "
            "need offsets.\nUse cuts='trailing', which needs none, or drop the halo."
        )
    if has_own_cuts:
        return [f"sharded_dims_offsets = {[n for dim in split_dims for n in layout.offsets[dim]]}"]
    if layout.has_halo:
        return [f"halo_sizes = {[width for dim in split_dims for width in layout.halo[dim]]}"]
    return []
