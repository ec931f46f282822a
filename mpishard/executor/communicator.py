"""The ranks of one communicator, and what each of them keeps for it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakSet

from mpishard.errors import LaunchError
from mpishard.executor.consensus.agreement import agree, check_equal
from mpishard.executor.consensus.checking import Replica, compare
from mpishard.executor.deferral import run_deferred
from mpishard.executor.events import Observer
from mpishard.executor.in_flight import InFlight
from mpishard.executor.sites import called_function
from mpishard.executor.transport.interface import Transport, tag_for
from mpishard.launch.settings import Settings
from mpishard.layout.mesh import Mesh

T = TypeVar("T")

_MOST_ROUTINES = 256
_MOST_PREPARED = 8192  # Two for an operation, of which a multigrid step has a few thousand.
_MOST_MESSAGES = 100_000  # Each takes about 2 KB, and one step may have thousands.
_MOST_SUBGROUPS = 32  # MPICH dies at about 2,000 live communicators.


class RoutineKeeper(Protocol):
    def forget_routines(self) -> None: ...


class Communicator:
    def __init__(
        self,
        transport: Transport,
        comm: Any,
        observers: list[Observer],
        algorithm: str | None,
        neighbours: Mapping[int, int],
        nodes: Sequence[int],
    ) -> None:
        self._transport: Transport | None = transport
        self.rank, self.size, self.wait_log = transport.rank, transport.size, transport.wait_log
        self.comm = comm
        """The user's mpi4py communicator, of which the transport has a duplicate."""
        self.observers, self.algorithm, self.neighbours = observers, algorithm, neighbours
        self.nodes = nodes
        self.places: dict[str, Any] = {}
        """The `Place` of each device."""
        self.in_flight = InFlight()
        self.checks = False
        """Whether its ranks compare their calls. A subgroup's have done so before they get to it."""
        self.compares = False
        """Whether the messages of a call carry its fingerprint."""
        self.made = [0] * 1024
        """How many arrays have been made from nothing, by a hash of how."""
        self.silent_ranks: set[int] = set()
        """Those who have said that they will send no more letters."""
        self.check_in: Callable[[], object] | None = None
        """Within `shard_map`, opens each collective, so that all learn of a rank that has failed."""
        self.prepared: dict[Hashable, Any] = {}
        """Plans and routines, for calls so short that keeping them in order of use would show."""
        self.routine_keepers: WeakSet[RoutineKeeper] = WeakSet()
        """Those who hold prepared routines of their own, and must let go when a subgroup goes."""
        self._routines: OrderedDict[Hashable, Any] = OrderedDict()
        self._messages = 0
        self._subgroups: dict[Hashable, Communicator | None] = {}

    @classmethod
    def opened(cls, transport: Transport, comm: Any, observers: list[Observer]) -> Communicator:
        """Called by all of the transport's ranks together."""
        found = agree(transport, Settings.from_environment, "opening a communicator")
        settings = check_equal(found, "the MPISHARD_ environment variables")
        neighbours = transport.neighbours() if settings.single_copy else {}
        opened = cls(transport, comm, observers, settings.algorithm, neighbours, transport.nodes())
        opened.checks = settings.check == "1" and transport.size > 1
        opened.compares = settings.check != "0" and transport.size > 1
        return opened

    @property
    def transport(self) -> Transport:
        if self._transport is None:
            raise LaunchError(
                "the communicator that this mesh was made on has been freed.\n"
                "Call comm.Free() only after the last use of its meshes and arrays."
            )
        return self._transport

    def agree(self, action: Callable[[], T], name: str = "") -> list[T]:
        """What `action` returns on each rank. If it raises on any, it raises on all."""
        name = name or called_function()
        self.announce(name)
        return agree(self.transport, action, name, tag_for(getattr(action, "__qualname__", "")))

    def announce(self, call: str, replicas: Sequence[Replica] = ()) -> None:
        """Opens a call that all ranks make. Outside `shard_map` and the checking mode it is free."""
        run_deferred()
        if self.check_in:
            self.check_in()
        if self.checks:
            with self.wait_log.waiting(call.partition("(")[0], remembered=False):
                compare(self.transport, call, replicas)

    def on_first_rank(self, action: Callable[[], T]) -> T:
        """What `action` returns or raises on rank 0, which alone calls it."""
        return cast(T, self.agree(lambda: None if self.rank else action())[0])

    def on_every_rank(self, action: Callable[[], T]) -> T:
        """This rank's own result, which never travels. If any rank raises, all do."""
        results: list[T] = []
        self.agree(lambda: results.append(action()))
        return results[0]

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

    def prepare(self, key: Hashable, routine: Any) -> None:
        if len(self.prepared) == _MOST_PREPARED:
            self.prepared.clear()
        self.prepared[key] = routine

    def make_room_for(self, messages: int) -> None:
        """Called for each new step, so that the caches are bounded in size and not only in length."""
        self._messages += messages
        if self._messages > _MOST_MESSAGES:
            self._messages = messages
            self._routines.clear()
            self.prepared.clear()

    def members(self, mesh: Mesh, axes: tuple[int, ...]) -> list[int] | None:
        """The ranks that differ from this one only along `axes`, in the order of those axes."""
        groups = mesh._grouped(axes).T
        mine: list[list[int]] = groups[(groups == self.rank).any(axis=1)].tolist()
        return mine[0] if mine else None

    def subgroup(self, mesh: Mesh, axes: tuple[int, ...]) -> Communicator | None:
        """The communicator of `members`. Called by all ranks, so all make and evict them in step."""
        key = mesh, axes
        if key not in self._subgroups:
            members = self.members(mesh, axes)
            group = self if members == list(range(self.size)) else self._split(members)
            if len(self._subgroups) == _MOST_SUBGROUPS:
                self._evict(next(iter(self._subgroups)))
            self._subgroups[key] = group
        return self._subgroups[key]

    def close(self) -> None:
        self.in_flight.finish()
        for key in list(self._subgroups):
            self._evict(key)
        self.transport.free()
        for place in self.places.values():
            place.buffers.drop_scratch()
            place.buffers.pool.close()
        self._routines.clear()
        self._forget_prepared()
        self.places.clear()
        self._transport = None

    def _split(self, members: list[int] | None) -> Communicator | None:
        with self.wait_log.waiting("making a subgroup"):
            transport = self.transport.split(members)
        if transport is None or members is None:
            return None
        near = {
            i: self.neighbours[rank] for i, rank in enumerate(members) if rank in self.neighbours
        }
        nodes = [self.nodes[rank] for rank in members]
        return Communicator(transport, None, self.observers, self.algorithm, near, nodes)

    def _evict(self, key: Hashable) -> None:
        group = self._subgroups.pop(key)
        # On every rank, member or not: a prepared call does not ask for its subgroup again.
        self._forget_prepared()
        if group is not None and group is not self:
            group.close()

    def _forget_prepared(self) -> None:
        self.prepared.clear()
        for keeper in list(self.routine_keepers):
            keeper.forget_routines()
