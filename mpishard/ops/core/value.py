"""What a `ShardedArray` holds. Each interpreter has its own kind."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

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
    loans: list[Callable[[], Any]] | None = None
    """Each gives None once the user's program has let go of a plain view of this memory."""
    contents: ClassVar[tuple[str, ...]] = ()
    """The attributes that a recorder's value lacks until it has been computed."""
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

    def lent(self, view: Array) -> Array:
        """A view of its memory for the user's program."""
        return view.view()

    @classmethod
    def unfilled(cls, spec: ArraySpec) -> Callable[[Any], Any]:
        """Makes values without contents. Each is a view of the one that is given, if any."""
        raise NotImplementedError

    def take_over(self, other: Any) -> None:
        """Fills a value that `unfilled` has made."""
        raise NotImplementedError

    def compute(self) -> bool:
        """Runs the calls that it waits for. False if there were none."""
        return False

    def refusal(self, what: str) -> Exception:
        """Says why `what` finds no block here."""
        raise NotImplementedError
