"""The ranks of one communicator, and what each of them keeps for it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mpishard.errors import LaunchError
from mpishard.executor.agreement import agree, check_equal
from mpishard.executor.events import Observer
from mpishard.executor.settings import Settings
from mpishard.executor.transport import Transport
from mpishard.layout.mesh import Mesh

if TYPE_CHECKING:
    from mpishard.executor.context import Place

T = TypeVar("T")

_MOST_ROUTINES = 256
_MOST_SUBGROUPS = 32  # MPICH dies at about 2,000 live communicators.


class Communicator:
    """Made by all of its ranks together."""

    def __init__(self, transport: Transport, comm: Any, observers: list[Observer]) -> None:
        self._transport: Transport | None = transport
        self.rank, self.size = transport.rank, transport.size
        self.comm = comm
        """The user's mpi4py communicator, of which the transport has a duplicate."""
        self.observers = observers
        self.places: dict[str, Place] = {}
        self.in_flight: set[object] = set()
        self._routines: OrderedDict[Hashable, Any] = OrderedDict()
        self._subgroups: OrderedDict[Hashable, Transport | None] = OrderedDict()
        settings = check_equal(
            agree(transport, Settings.from_environment), "the MPISHARD_ environment variables"
        )
        self.algorithm = settings.algorithm
        self.neighbours: Mapping[int, int] = transport.neighbours() if settings.single_copy else {}

    @property
    def transport(self) -> Transport:
        if self._transport is None:
            raise LaunchError(
                "the communicator that this mesh was made on has been freed.\n"
                "Call comm.Free() only after the last use of its meshes and arrays."
            )
        return self._transport

    def agree(self, action: Callable[[], T]) -> list[T]:
        """What `action` returns on each rank. If it raises on any, it raises on all."""
        return agree(self.transport, action)

    def on_first_rank(self, action: Callable[[], T]) -> T:
        """What `action` returns or raises on rank 0, which alone calls it."""
        return cast(T, self.agree(lambda: None if self.rank else action())[0])

    def routine(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        """What `make(*arguments)` gave for this key before, unless that was long ago."""
        routines = self._routines
        routine: T | None = routines.get(key)
        if routine is None:
            routine = routines[key] = make(*arguments)
            if len(routines) > _MOST_ROUTINES:
                routines.popitem(last=False)
        routines.move_to_end(key)
        return routine

    def members(self, mesh: Mesh, axes: tuple[int, ...]) -> list[int] | None:
        """The ranks that differ from this one only along `axes`, in the order of those axes."""
        groups = mesh._grouped(axes).T
        mine: list[list[int]] = groups[(groups == self.rank).any(axis=1)].tolist()
        return mine[0] if mine else None

    def subgroup(self, mesh: Mesh, axes: tuple[int, ...]) -> Transport | None:
        """A transport among `members`. Called by all ranks, so all make and evict in step."""
        key, transport = (mesh, axes), self.transport
        if key not in self._subgroups:
            if len(self._subgroups) == _MOST_SUBGROUPS:
                _free(self._subgroups.popitem(last=False)[1])
            self._subgroups[key] = transport.split(self.members(mesh, axes))
        self._subgroups.move_to_end(key)
        return self._subgroups[key]

    def close(self) -> None:
        for transport in (*self._subgroups.values(), self._transport):
            _free(transport)
        self._subgroups.clear()
        self._routines.clear()
        self.places.clear()
        self._transport = None


def _free(transport: Transport | None) -> None:
    if transport is not None:
        transport.free()
