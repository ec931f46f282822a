"""The eager interpreter's value: this rank's block of an array."""

from __future__ import annotations

from mpishard.errors import ShardingError
from mpishard.executor.buffers import Array
from mpishard.executor.context import place_of
from mpishard.executor.runner import Exchange
from mpishard.layout.spec import ArraySpec


class Block:
    """The cells that a rank owns, stored with their ghost cells."""

    __slots__ = ("exchange", "layout", "local", "padded", "place", "spec", "writable")

    def __init__(self, spec: ArraySpec, padded: Array | None = None, writable: bool = True) -> None:
        """Without `padded`, the owned cells are left unset and the ghost cells are zero."""
        self.spec, self.layout, self.place = spec, spec.layout, place_of(spec.sharding.mesh)
        rank, xp = self.place.rank, self.place.buffers.xp
        if padded is None:
            allocate = xp.zeros if self.layout.has_halo else xp.empty
            padded = allocate(self.layout.padded_shape(rank), spec.dtype)
        self.padded: Array = padded
        self.local: Array = padded[self.layout.interior(rank)]
        self.writable = writable
        """Whether every rank's block is, so that all ranks refuse a write alike."""
        self.exchange: Exchange | None = None

    def before_write(self) -> None:
        if not self.writable:
            raise ShardingError(
                "this array was made by from_local from read-only blocks, so it cannot be written."
                "\nMake a writable copy with x.reshard(x.sharding)."
            )
        if self.exchange is not None:  # It must not land on top of what is written now.
            self.exchange.wait()
            self.exchange = None
