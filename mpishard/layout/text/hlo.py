"""Shardings from and to XLA's text. Device `d` is the mesh's `d`-th lowest rank."""

from collections.abc import Iterable
from math import prod

import numpy as np

from mpishard.errors import ShardingError, listing
from mpishard.layout.blocks import Layout
from mpishard.layout.cuts import offsets_by
from mpishard.layout.mesh import Mesh, checked_mesh, describe, single
from mpishard.layout.parsers.hlo import parse_hlo


def read_hlo(text: str, mesh: Mesh) -> tuple[Mesh, list[list[str]]]:
    """The sharding's mesh, and the axes that split each dimension."""
    tiling = parse_hlo(text, checked_mesh(mesh).size)
    if tiling is None:
        return mesh, []
    counts, devices = tiling
    listed = sorted(mesh.ranks) if mesh._order else range(mesh.size)
    ranks = [listed[device] for device in devices]
    if len(ranks) < mesh.size:
        return single(ranks[0])._at(mesh._place), []
    tiled = _on_own_mesh(counts, ranks, mesh)
    layout = tiled.on(mesh) or tiled
    return layout.mesh, [[layout.mesh.names[axis] for axis in axes] for axes in layout.axes]


def _on_own_mesh(counts: list[int], ranks: list[int], given: Mesh) -> Layout:
    """The tiles on a mesh with an axis for each dimension, and one more for any copies."""
    sizes = {f"dim{dim}": count for dim, count in enumerate(counts)}
    if (copies := len(ranks) // prod(counts)) > 1:
        sizes["copies"] = copies
    lists_ranks = given._lists_ranks or ranks != sorted(ranks)
    mesh = Mesh(tuple(sizes.values()), tuple(sizes), ranks=ranks if lists_ranks else None)
    axes = tuple((dim,) * (count > 1) for dim, count in enumerate(counts))
    offsets = tuple(tuple(range(count + 1)) for count in counts)
    return Layout(mesh._at(given._place), axes, offsets, ((0, 0),) * len(counts))


def write_hlo(layout: Layout, own: Mesh, mesh: Mesh | None) -> str:
    _check_expressible(layout)
    if mesh is None and own.size == 1 and own._lists_ranks:
        return f"{{maximal device={own.ranks[0]}}}"
    numbered = sorted((own if mesh is None else checked_mesh(mesh)).ranks)
    device_of = {rank: device for device, rank in enumerate(numbered)}
    if own.size not in (1, len(numbered)) or not device_of.keys() >= set(own.ranks):
        raise ShardingError(
            "XLA's text puts an array on one device or on all, but this sharding is on ranks "
            f"{listing(own.ranks)}, and mesh= has {describe(mesh or own, ', ')}.\n"
            "Pass a mesh of the sharding's ranks."
        )
    if own.size < len(numbered):
        return f"{{maximal device={device_of[own.ranks[0]]}}}"
    *counts, copies = layout.holders.shape
    if copies == own.size:
        return "{replicated}"
    devices = [device_of[rank] for rank in layout.holders.ravel().tolist()]
    owners = _as_iota(devices) or _joined(devices)
    if copies > 1:
        return f"{{devices=[{_joined([*counts, copies])}]{owners} last_tile_dim_replicate}}"
    return f"{{devices=[{_joined(counts)}]{owners}}}"


def _check_expressible(layout: Layout) -> None:
    if layout.partial:
        raise ShardingError(
            f"XLA's text cannot say that a {layout.reduction} is pending (partial=).\n"
            "Use a sharding without partial=, or to_mlir."
        )
    if layout.has_halo:
        raise ShardingError(
            f"XLA's text cannot say a halo, and this sharding's is {layout.halo}.\n"
            "Use a sharding without halo=, or to_mlir."
        )
    for dim, offsets in enumerate(layout.offsets):
        by_ceil = offsets_by("ceil", offsets[-1], [len(offsets) - 1], dim)
        if offsets != by_ceil:
            raise ShardingError(
                f"XLA's text cannot say the cuts [{listing(offsets)}] of dimension {dim}: it always "
                f"means [{listing(by_ceil)}].\nUse cuts='ceil', or to_mlir."
            )


def _as_iota(devices: list[int]) -> str | None:
    """The shortest `<=[sizes]T(order)` that gives these devices, if any does."""
    runs: list[tuple[int, int]] = []  # The stride and length of each dimension, major first.
    starts = devices
    while len(starts) > 1:
        stride = starts[1]
        length = next((i for i, start in enumerate(starts) if start != i * stride), len(starts))
        if length < 2 or len(starts) % length:
            return None
        runs.insert(0, (stride, length))
        starts = starts[::length]
    untransposed = sorted(runs, reverse=True)
    sizes = [length for _, length in untransposed]
    order = [untransposed.index(run) for run in runs]
    if np.arange(len(devices)).reshape(sizes).transpose(order).ravel().tolist() != devices:
        return None
    return f"<=[{_joined(sizes)}]" + (f"T({_joined(order)})" if len(order) > 1 else "")


def _joined(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
