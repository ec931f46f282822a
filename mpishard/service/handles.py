"""The client's names for what the ranks hold. Dropping a name lets go of the thing."""

from __future__ import annotations

from typing import Any, NoReturn

from mpishard.errors import ServiceError
from mpishard.executor.client import needs_a_rank
from mpishard.executor.context import place_of, placed
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.block import Block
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


class Handle(Block):
    """What a `ShardedArray` holds in a client: a block's description, without the elements."""

    __slots__ = ("held",)

    def __init__(self, held: Held, spec: ArraySpec, root: Any) -> None:
        self.held, self.spec, self.owner = held, spec, root
        self.layout, self.place = spec.layout, place_of(spec.sharding.mesh)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__") or name in ("memory", "borrowed", "is_plain", "is_scalar"):
            raise AttributeError(name)
        self.check_current()
        raise needs_a_rank(f".{name}")

    def check_current(self) -> None:
        if self.held.link.ended:
            raise ServiceError(self.held.link.ended)
        placed(self.spec.sharding.mesh)  # Raises if another connection has taken over.

    def __repr__(self) -> str:
        return "gone with its service" if self.held.link.ended else "held by the service"
