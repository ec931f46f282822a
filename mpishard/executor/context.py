"""All that one rank keeps: its communicators, default mesh and observers."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from mpishard.errors import ShardingError
from mpishard.executor.communicator import Communicator
from mpishard.executor.events import Observer
from mpishard.executor.memory.buffers import Buffers
from mpishard.executor.memory.cuda import CudaBuffers, StagedCudaBuffers
from mpishard.executor.memory.gpus import use_own_gpu
from mpishard.executor.transport.interface import Transport
from mpishard.launch.settings import Settings
from mpishard.layout.mesh import Mesh, line
from mpishard.layout.sharding import Sharding, checked_sharding


@dataclass(frozen=True, eq=False)
class Place:
    """Where a mesh runs. There is one for each communicator and device."""

    context: Context
    communicator: Communicator
    buffers: Buffers

    def on(self, device: str) -> Place:
        return self.context.place_on(self.communicator, device)

    @property
    def rank(self) -> int:
        return self.communicator.rank

    @property
    def size(self) -> int:
        return self.communicator.size

    @property
    def comm(self) -> Any:
        return self.communicator.comm

    @property
    def device(self) -> str:
        return self.buffers.device


class Context:
    """A rank of an MPI job; or, given a transport, a rank of `simulate`. Starts MPI on first need."""

    def __init__(self, transport: Transport | None = None) -> None:
        self._simulated = transport
        self._world: Communicator | None = None
        self.chosen_mesh: Mesh | None = None
        self.observers: list[Observer] = []
        self.interpreter: Any = None
        """The one that its calls of primitives go to, unless another has been pushed on top."""
        self.before_trip: Callable[[], None] = lambda: None
        """Called by all ranks in each trip of a compiled loop, which a service can thus end."""
        self.programs: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        """What each function under `jit` has compiled on this rank, if it is a simulated one."""
        self.wrappers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        """The first block that `from_local` made of a plain array, by that array's `id`."""

    @property
    def rank_and_count(self) -> tuple[int, int]:
        """Needs no other rank, unlike `world`."""
        if self._simulated is not None:
            return self._simulated.rank, self._simulated.size
        from mpishard.executor.transport.mpi import WORLD

        return WORLD.rank, WORLD.size

    @property
    def has_started(self) -> bool:
        return self._world is not None

    # Not cached_property: Python 3.11 would hold one lock for all simulated ranks as they agree.
    @property
    def world(self) -> Communicator:
        if self._world is None:
            self._world = self._make_world()
        return self._world

    @property
    def default_mesh(self) -> Mesh:
        return self.chosen_mesh or line(self.world.size)._at(self.place())

    def place(self, comm: Any = None, device: str = "cpu") -> Place:
        if device not in ("cpu", "cuda"):
            raise ShardingError(f"unknown device {device!r}.\nUse device='cpu' or device='cuda'.")
        return self.place_on(self.world if comm is None else self._attached(comm), device)

    def place_on(self, communicator: Communicator, device: str) -> Place:
        """The first call for "cuda" is made by all of the communicator's ranks."""
        if device not in communicator.places:
            buffers = Buffers() if device == "cpu" else _cuda_buffers(communicator)
            communicator.places[device] = Place(self, communicator, buffers)
        place: Place = communicator.places[device]
        return place

    def _make_world(self) -> Communicator:
        if self._simulated is not None:
            return Communicator.opened(self._simulated, None, self.observers)
        from mpishard.executor.transport.mpi import WORLD

        return self._attached(WORLD)

    def _attached(self, comm: Any) -> Communicator:
        if self._simulated is not None:
            raise ShardingError(
                "comm= was given inside simulate, where there is no MPI.\n"
                "Leave it out; to use only some of the ranks, pass ranks=."
            )
        from mpishard.executor.transport.mpi import attached

        opened = partial(Communicator.opened, comm=comm, observers=self.observers)
        return attached(comm, opened, Communicator.close)


def _cuda_buffers(communicator: Communicator) -> Buffers:
    transport = communicator.transport
    nodes = communicator.nodes
    rank_in_node = nodes[: communicator.rank].count(nodes[communicator.rank])

    def start() -> bool:
        use_own_gpu(rank_in_node, whole_job=communicator.size == current().rank_and_count[1])
        return transport.takes_gpu_memory(Settings.from_environment().cuda_aware)

    # One node may lack its GPU, and one rank that is unsure of its MPI makes all stage.
    return CudaBuffers() if all(communicator.agree(start)) else StagedCudaBuffers()


simulated: ContextVar[Context] = ContextVar("mpishard.simulated")
contexts = [Context()]
"""The process's own, and then those of `connect`, which hold for a notebook's every cell."""


def current() -> Context:
    return simulated.get(None) or contexts[-1]


def place_of(mesh: Mesh) -> Place:
    place = mesh._place
    assert isinstance(place, Place)
    return place


def placed(mesh: Mesh, beside: Place | None = None) -> Mesh:
    """The mesh on running ranks. A bare description goes `beside` an array, or on the whole job."""
    if mesh._place is None:
        return mesh._at(beside or current().place())
    place = place_of(mesh)
    if place.context is not (beside.context if beside else current()):
        raise ShardingError(
            f"{mesh!r} was made for other ranks: under another simulate or connect, or none.\n"
            "Make the mesh and its arrays where they are used."
        )
    if beside and place.communicator is not beside.communicator:
        raise ShardingError(
            f"{mesh!r} was made on another communicator than the array's mesh.\n"
            "Make both meshes on one communicator, and pick their ranks with ranks=."
        )
    return mesh


def placed_sharding(sharding: Any, beside: Place | None = None) -> Sharding:
    checked = checked_sharding(sharding)
    if beside is not None and checked._mesh._place is beside:
        return checked
    mesh = placed(checked.mesh, beside)
    return checked if mesh is checked.mesh else checked._at(mesh._place)
