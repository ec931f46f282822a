"""Ranks that are only described. Rules may ask about them, but nothing runs there."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, cast

from mpishard.errors import ShardingError
from mpishard.executor.communicator import Communicator
from mpishard.executor.context import Context, Place, simulated
from mpishard.executor.memory.buffers import Buffers
from mpishard.executor.sites import user_site


class _Nobody:
    """Stands for a communicator, as its rank 0 would see it if all ranks were alike."""

    rank, comm, checks, compares = 0, None, False, False

    def __init__(self, size: int, refusal: Callable[[], Exception]) -> None:
        self.size, self._refusal = size, refusal
        self.places: dict[str, Place] = {}
        self.prepared: dict[Hashable, Any] = {}

    prepare = Communicator.prepare

    def agree(self, find: Callable[[], Any]) -> list[Any]:
        return [find()] * self.size

    def on_first_rank(self, find: Callable[[], Any]) -> Any:
        return find()

    def __getattr__(self, name: str) -> NoReturn:
        raise self._refusal()


class Absent(Context):
    def __init__(self, size: int) -> None:
        super().__init__()
        self._world = cast(Communicator, _Nobody(size, self.refusal))

    def refusal(self) -> Exception:
        return ShardingError(
            f"{user_site()}: this needs running ranks, but the function is being lowered for a "
            "mesh that is only described.\nPass its result in as an argument, or lower for a mesh "
            "from make_mesh."
        )

    @property
    def rank_and_count(self) -> tuple[int, int]:
        return 0, self.world.size

    def place_on(self, communicator: Communicator, device: str) -> Place:
        if device not in communicator.places:
            buffers = Buffers()
            buffers.device = device
            communicator.places[device] = Place(self, communicator, buffers)
        return super().place_on(communicator, device)

    def _attached(self, comm: Any) -> Communicator:
        return self.world


@contextmanager
def absent_ranks(count: int) -> Iterator[Place]:
    """Within this, the job has `count` ranks, and MPI is not started."""
    context = Absent(count)
    token = simulated.set(context)
    try:
        yield context.place()
    finally:
        simulated.reset(token)
