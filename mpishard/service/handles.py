"""The client's names for what the ranks hold. Dropping a name lets go of the thing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpishard.errors import ServiceError, ShardingError
from mpishard.executor.client import needs_a_rank
from mpishard.executor.context import placed
from mpishard.layout.box import Box
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import gather_p
from mpishard.ops.core import ArrayValue, bind
from mpishard.ops.core.primitive import exact
from mpishard.service.link import Link


class Held:
    def __init__(self, link: Link, name: str) -> None:
        self.link, self.name = link, name
        link.drop_with(self, name)


class Root(ArrayValue):
    """Shared by the handles of an array and of its views, so that jit can tell which overlap."""

    def __init__(self, borrowed: Any) -> None:
        self.borrowed = borrowed


class _NoIndex(ShardingError, AttributeError):
    """Matplotlib and others ask for `.index`, to tell a pandas series."""


class Handle(ArrayValue):
    """What a `ShardedArray` holds in a client: the name of the ranks' blocks."""

    contents = ("held",)

    def __init__(self, held: Any, spec: ArraySpec, root: ArrayValue | None) -> None:
        self.held: Held = held
        self.spec, self.owner, self.frame = spec, root, exact(spec)

    @classmethod
    def unfilled(cls, spec: ArraySpec) -> Callable[[Any], Any]:
        return lambda viewed: Handle(None, spec, viewed and (viewed.owner or viewed))

    def take_over(self, other: Handle) -> None:
        self.held, self.owner = other.held, other.owner

    @property
    def box(self) -> Box:
        raise _NoIndex(*needs_a_rank(".index").args)

    def replica(self) -> Any:
        return bind(gather_p, self, root=None)

    def refusal(self, what: str) -> Exception:
        self.check_current()
        return needs_a_rank(what)

    def check_current(self) -> None:
        if self.held.link.ended:
            raise ServiceError(self.held.link.ended)
        placed(self.spec.sharding.mesh)  # Raises if another connection has taken over.

    def __repr__(self) -> str:
        return "gone with its service" if self.held.link.ended else "held by the service"
