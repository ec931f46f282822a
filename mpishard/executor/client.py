"""What the lower floors know of a process that drives resident ranks, and has no blocks itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from mpishard.errors import ShardingError
from mpishard.executor.absent import Absent
from mpishard.executor.context import current
from mpishard.executor.events import Event


class Client(Absent, ABC):
    @abstractmethod
    def recording(self, events: list[Event]) -> AbstractContextManager[Callable[[str], None]]:
        """Adds rank 0's steps to `events`, and gives a function that saves all ranks' as a trace."""


def client() -> Client | None:
    """The latest connection that is still open; but none within `simulate`."""
    return context if isinstance(context := current(), Client) else None


def needs_a_rank(what: str) -> ShardingError:
    return ShardingError(
        f"{what} needs to be on a rank, and this process is a client of ms.connect.\nUse NumPy's "
        "functions on the whole array, or gather() and ms.shard; or run it with `mpishard run`."
    )
