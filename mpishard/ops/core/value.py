"""What a `ShardedArray` holds. Each interpreter has its own kind."""

from typing import Any, Literal

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box
from mpishard.layout.spec import ArraySpec


class ArrayValue:
    __slots__ = ()
    spec: ArraySpec
    owner: Any = None
    """Stands for the memory that this value is a view of."""
    borrowed: Literal["first", "shared"] | None = None
    """Set by `from_local`: whether no other block had these elements before, or any may have."""
    memory: Any = None
    """The array's record of writes, for a program that has captured only its value."""
    is_plain = False
    """Whether no sharded array went into it, so that eagerly NumPy alone would make it."""
    is_scalar = False
    """Whether the eager call gives a NumPy scalar here, which `+=` does not change."""
    is_constant = False
    """Whether it is a program's own copy of a plain array, so that a write would be lost."""

    @property
    def layout(self) -> Layout:
        return self.spec.layout

    @property
    def place(self) -> Place:
        return place_of(self.spec.sharding.mesh)

    @property
    def box(self) -> Box:
        """Where this rank's block lies in the whole array."""
        return self.layout.box(self.place.rank)

    @property
    def local(self) -> Array:
        raise self.refusal(".local")

    @property
    def padded(self) -> Array:
        raise self.refusal(".padded")

    def replica(self) -> Array:
        """A replicated array's elements on the host. On a rank, that takes no message."""
        return to_host(self.local)

    def refusal(self, what: str) -> Exception:
        """Says why `what` finds no block here."""
        raise NotImplementedError
