"""The eager interpreter's value: this rank's block of an array."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from weakref import ref

from mpishard.errors import ShardingError
from mpishard.executor.buffers import Array
from mpishard.executor.context import place_of
from mpishard.executor.runner import Exchange
from mpishard.layout.spec import ArraySpec

_MOST_REPEATS = 4


class Block:
    """The cells that a rank owns, stored with their ghost cells."""

    __slots__ = (
        "__weakref__",
        "exchange",
        "layout",
        "local",
        "padded",
        "place",
        "repeats",
        "spec",
        "writable",
    )

    def __init__(self, spec: ArraySpec, padded: Array | None = None, writable: bool = True) -> None:
        """Without `padded`, the owned cells are left unset and the ghost cells are zero."""
        self.spec, self.layout, self.place = spec, spec.layout, place_of(spec.sharding.mesh)
        (shape, interior), xp = self.layout.storage(self.place.rank), self.place.buffers.xp
        if padded is None:
            allocate = xp.zeros if self.layout.has_halo else xp.empty
            padded = allocate(shape, spec.dtype)
        self.padded: Array = padded
        self.local: Array = padded[interior]
        self.writable = writable
        """Whether every rank's block is, so that all ranks refuse a write alike."""
        self.exchange: Exchange | None = None
        self.repeats: dict[Hashable, tuple[object, Callable[[], None]]] = {}
        """Small steps that have written this block, ready to run again."""

    def remember(self, source: Block, how: Hashable, again: Callable[[], None] | None) -> None:
        """Keep `again` under `(id(source), how)` while both blocks live, keeping neither alive."""
        if again is not None and len(self.repeats) < _MOST_REPEATS:
            key, me = (id(source), how), ref(self)
            self.repeats[key] = ref(source, lambda _: _forget(me(), key)), again

    def before_write(self) -> None:
        if not self.writable:
            raise ShardingError(
                "this array was made by from_local from read-only blocks, so it cannot be written."
                "\nMake a writable copy with x.reshard(x.sharding)."
            )
        if self.exchange is not None:  # It must not land on top of what is written now.
            self.exchange.wait()
            self.exchange = None


def _forget(block: Block | None, key: Hashable) -> None:
    if block is not None:
        del block.repeats[key]
