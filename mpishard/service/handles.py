"""The client's names for what the ranks hold. Dropping a name lets go of the thing."""

from typing import Any

from mpishard.errors import ServiceError
from mpishard.executor.client import needs_a_rank
from mpishard.executor.context import placed
from mpishard.layout.box import Box
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import gather_p
from mpishard.ops.core import ArrayValue, bind
from mpishard.service.link import Link


class Held:
    def __init__(self, link: Link, name: str) -> None:
        self.link, self.name = link, name

    def __del__(self) -> None:
        self.link.dropped.append(self.name)


class Root:
    """Shared by the handles of an array and of its views, so that jit can tell which overlap."""

    def __init__(self, borrowed: str | None) -> None:
        self.borrowed = borrowed


class Handle(ArrayValue):
    """What a `ShardedArray` holds in a client: the name of the ranks' blocks."""

    def __init__(self, held: Held, spec: ArraySpec, root: Root) -> None:
        self.held, self.spec, self.owner = held, spec, root

    @property
    def box(self) -> Box:
        raise needs_a_rank(".index")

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
