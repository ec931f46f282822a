"""Values that a recording has yet to compute or write. Each turns into a real one where it stands."""

from collections.abc import Callable
from functools import cache
from typing import Any

from mpishard.errors import ShardingError
from mpishard.executor.sites import user_site
from mpishard.ops.core import ArrayValue


class Pending(ArrayValue):
    __slots__ = ()
    origin: tuple[Any, int]
    """Its recording, and its slot there."""

    def compute(self) -> bool:
        if origin := self.origin:
            origin[0].flush()
        if isinstance(self, Pending):
            raise ShardingError(
                f"{user_site()}: this array was never computed, since an earlier call under jit "
                "failed or was interrupted.\nCompute it again, or restore it from a checkpoint."
            )
        return True


@cache
def pending_type(kind: type[ArrayValue]) -> type[Any]:
    """It has the layout of `kind`, so that a value can change from one to the other."""
    members = {name: property(_computed(name)) for name in kind.contents}
    return type(f"Pending{kind.__name__}", (kind, Pending), {"__slots__": (), **members})


def _computed(name: str) -> Callable[[Pending], Any]:
    return lambda value: value.compute() and getattr(value, name)
