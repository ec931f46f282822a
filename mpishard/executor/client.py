"""What the lower floors know of a process that drives resident ranks, and has no blocks itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mpishard.errors import ShardingError
from mpishard.executor.absent import Absent
from mpishard.executor.context import current
from mpishard.executor.events import Event
from mpishard.executor.memory.buffers import Array
from mpishard.layout.slicing import BasicIndex


class Client(Absent, ABC):
    @abstractmethod
    def flush(self) -> None:
        """Runs the calls that have been put off, and waits for them."""

    @property
    @abstractmethod
    def is_recording(self) -> bool:
        """Whether any call has been put off."""

    @abstractmethod
    def read(self, value: Any, index: BasicIndex) -> Array:
        """A few elements of an array, by an index with an entry for each of its dimensions."""

    @abstractmethod
    def write(self, value: Any, index: BasicIndex, elements: Array) -> None:
        """`elements` has the array's dtype, and the selection's shape or none."""

    @abstractmethod
    def recording(self, events: list[Event]) -> AbstractContextManager[Callable[[str], None]]:
        """Adds rank 0's steps to `events`, and gives a function that saves all ranks' as a trace."""


def client() -> Client | None:
    """The latest connection that is still open; but none within `simulate`."""
    return context if isinstance(context := current(), Client) else None


def needs_a_rank(what: str) -> ShardingError:
    return ShardingError(
        f"{what} needs to be on a rank, and this process is a client of the ranks.\nUse NumPy's "
        "functions on the whole array, or gather() and ms.shard; or run it with `mpishard run`."
    )
