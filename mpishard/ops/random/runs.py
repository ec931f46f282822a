"""Cuts an array into runs: stretches of C order, each of which lies on one rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import ShardingError
from mpishard.layout.box import shape_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block


class Run(NamedTuple):
    start: int
    size: int
    rank: int
    leading: tuple[int, ...]
    """Its index in the dimensions before the one that is split."""

    def of(self, block: NDArray[Any]) -> NDArray[Any]:
        found: NDArray[Any] = block[self.leading]
        return found

    def parameters(self, values: Sequence[Any], block: NDArray[Any]) -> list[Any]:
        """Its share of values that broadcast to the block."""
        return [self.of(np.broadcast_to(x, block.shape)) if np.ndim(x) else x for x in values]


def runs_of(spec: ArraySpec) -> list[Run]:
    """Those that are not empty, in their order."""
    layout = spec.layout
    split = [dim for dim, axes in enumerate(layout.axes) if axes] or [0]
    if len(split) > 1 or layout.spare_axes or layout.has_halo or not spec.shape:
        raise ShardingError(
            f"NumPy's stream cannot be drawn into {spec.sharding!r}.\n"
            "Split one dimension over all of the mesh, and reshard afterwards."
        )
    dim, runs = split[0], []
    length, width = spec.shape[dim], prod(spec.shape[dim + 1 :])
    for rank in layout.blocks:
        box = layout.box(rank)
        for number, leading in enumerate(np.ndindex(spec.shape[:dim])):
            start = (number * length + box[dim].start) * width
            runs.append(Run(start, prod(shape_of(box[dim:])), rank, leading))
    return sorted(run for run in runs if run.size)


@contextmanager
def on_host(block: Block) -> Iterator[NDArray[Any]]:
    """Contiguous memory in which to draw the block. NumPy's generators cannot write to a GPU."""
    local = block.local
    if isinstance(local, np.ndarray) and local.flags.c_contiguous:
        yield local
    else:
        yield (host := np.empty(local.shape, local.dtype))
        local[...] = block.place.buffers.adopt(host)
