"""The steps of a schedule."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from mpishard.errors import ShardingError, whole_number
from mpishard.layout.box import longest
from mpishard.layout.lazy import lazy
from mpishard.layout.mesh import Mesh
from mpishard.layout.spec import ArraySpec
from mpishard.planner.parts import Part
from mpishard.planner.patterns import Pattern
from mpishard.planner.route import Route

DEFAULT_SCRATCH = 8 << 20
"""Enough for chunks that hide the cost of a message; more would only leave the cache."""

_FULL_SPEED_SCRATCH = 2 << 20

CHUNKS_IN_FLIGHT = 4
"""Two rounds are under way at a time, and each has a chunk going out and one coming in."""


class Collective(NamedTuple):
    """What MPI's own collective needs to know of a step. It is the same on all ranks."""

    name: str
    """allgather, alltoall, bcast, allreduce or reduce_scatter"""
    mesh: Mesh
    axes: tuple[int, ...]
    largest: int
    """The elements in the longest message of any group."""
    even: bool
    """Whether all messages are that long."""
    root: int = 0

    @property
    def group_size(self) -> int:
        return self.mesh._size_along(self.axes)


class Step(Protocol):
    """What the executor runs."""

    @property
    def op(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def scratch_bytes(self) -> int: ...
    @property
    def collective(self) -> Collective | None: ...
    @property
    def signature(self) -> str:
        """Text that is equal on ranks that run the same step."""

    def part(self, rank: int) -> Part: ...


@dataclass(frozen=True, repr=False)
class Move:
    """A step that copies elements from one layout to another, or into a layout's ghost cells."""

    pattern: Pattern
    route: Route
    dtype: np.dtype[Any]
    max_scratch: int | None

    @property
    def op(self) -> str:
        return self.pattern.op

    @property
    def signature(self) -> str:
        layouts = [
            (each.axes, each.offsets, each.halo) for each in (self.route.source, self.route.target)
        ]
        wanted = self.route.modes, self.route.windows
        return f"{self.op} {self.dtype.str} {layouts} {wanted} {self.scratch_bytes}"

    @property
    def routes(self) -> tuple[Route, ...]:
        return (self.route,)

    def part(self, rank: int) -> Part:
        return self.route.part(rank)

    @lazy
    def collective(self) -> Collective | None:
        source, target, largest = self.route.source, self.route.target, self.route.traffic.largest
        if self.op not in ("all_gather", "all_to_all", "exchange"):
            return None
        if not any(target.axes) and largest == prod(source.shape):  # One block has it all.
            block = tuple(offsets.count(0) - 1 for offsets in source.offsets)
            root, *replicas = source.holders[block].tolist()
            if not replicas and root in target.blocks and not target.vacant:
                axes = tuple(range(len(target.mesh.shape)))
                return Collective("bcast", target.mesh, axes, largest, True, root)
        if self.op == "exchange":
            return None
        even = all(
            longest(cuts) * (len(cuts) - 1) == cuts[-1] for cuts in source.offsets + target.offsets
        )
        return Collective(self.op.replace("_", ""), target.mesh, self.pattern.axes, largest, even)

    @lazy
    def least_scratch(self) -> int:
        """With less than this, a round could not carry one element in each of its chunks."""
        return self._chunks * self.dtype.itemsize if self.route.moves else 0

    @lazy
    def scratch_bytes(self) -> int:
        traffic = self.route.traffic
        received = max(traffic.received)
        message = traffic.largest if self.collective else min(traffic.largest, received)
        at_once = max(self._chunks * message, 2 * (traffic.sent + received)) * self.dtype.itemsize
        return bounded(at_once, self.least_scratch, self.max_scratch)

    def __repr__(self) -> str:
        return f"<step {self.op}>"

    @lazy
    def _chunks(self) -> int:
        return max(CHUNKS_IN_FLIGHT, 2 * self.collective.group_size if self.collective else 0)


def bounded(wanted: int, least: int, max_scratch: int | None) -> int:
    """The scratch that a step gets: what it wants, within the limits, and what it must have."""
    limit = DEFAULT_SCRATCH if max_scratch is None else min(max_scratch, DEFAULT_SCRATCH)
    return least and max(least, min(wanted, limit))


def scratch_beside(target: ArraySpec) -> int:
    """A bound for a move within an operation, which holds other blocks too: half a block."""
    size = target.dtype.itemsize
    least = CHUNKS_IN_FLIGHT * target.sharding.mesh.size * size
    return max(target.layout.largest_block * size // 2, _FULL_SPEED_SCRATCH, least)


def check_scratch(max_scratch: int | None, least: int) -> None:
    if max_scratch is not None and max_scratch < least:
        raise ShardingError(
            f"max_scratch={max_scratch} is too small: this schedule needs at least {least} bytes "
            f"per rank, for one element to and from each peer.\nPass max_scratch={least} or more; "
            "a few MiB run at full speed."
        )


def checked_scratch(max_scratch: Any) -> int | None:
    if max_scratch is None:
        return None
    if isinstance(max_scratch, float) and max_scratch.is_integer():
        max_scratch = int(max_scratch)  # People write 4e6.
    return whole_number(max_scratch, "max_scratch, in bytes,")
