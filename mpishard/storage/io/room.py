"""Refuses what a header claims if memory cannot hold it, before the system ends the job for that."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path

from mpishard.executor.context import place_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block
from mpishard.planner.printing import array_text
from mpishard.planner.units import size_text
from mpishard.storage.formats.interface import Entry, reported


def block_for(spec: ArraySpec, path: str, entries: Iterable[Entry]) -> Block:
    """A new block, or a MemoryError on all ranks."""
    place = place_of(spec.sharding.mesh)
    communicator, nodes = place.communicator, place.communicator.nodes
    chunk = max(entry.chunk_bytes for entry in entries)

    def allocate() -> Block:
        near = (rank for rank, node in enumerate(nodes) if node == nodes[place.rank])
        elements = sum(prod(spec.layout.padded_shape(rank)) for rank in near)
        needed = max(chunk, elements * spec.dtype.itemsize if place.device == "cpu" else 0)
        if needed > memory_limit():
            raise MemoryError(
                f"cannot load {path!r}: {array_text(spec.shape, spec.dtype)} needs "
                f"{size_text(needed)} {'for one chunk' if needed == chunk else 'on one node'}, but "
                f"the memory holds {size_text(memory_limit())}.\nUse more nodes, or load a part "
                "with index=. If the array should be smaller, the file's header is damaged."
            )
        with reported("load", path):
            return Block(spec)

    return communicator.on_every_rank(allocate)


@cache
def memory_limit() -> int:
    """The node's memory, or less if that is all that a container has."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
