"""What the executor needs of a way to move bytes between ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from mpishard.executor.transport.watchdog import WaitLog

Bytes: TypeAlias = NDArray[np.uint8]
"""Contiguous host memory. Data of every dtype and byte order travels as this."""

Request: TypeAlias = Any

LARGEST_MESSAGE = 1 << 30
"""In bytes. Some MPIs take no count of 2^31 or more."""


class Transport(Protocol):
    """A group of ranks. The methods mean what MPI's do; parts of a buffer lie end to end."""

    rank: int
    size: int
    nobody: int
    """The peer for the half of a `sendrecv` that is not wanted."""
    wait_log: WaitLog
    """This rank's, for all of its groups."""

    def isend(self, data: Bytes, peer: int, tag: int) -> Request: ...
    def irecv(self, into: Bytes, peer: int, tag: int) -> Request: ...
    def wait(self, requests: list[Request]) -> None: ...

    def sendrecv(
        self, data: Bytes, receiver: int, tag: int, into: Bytes, sender: int, its_tag: int, /
    ) -> None: ...

    def allgather(self, data: Bytes, into: Bytes, counts: Sequence[int] | None) -> None:
        """`counts` is None where all parts are equal."""

    def alltoall(
        self, data: Bytes, into: Bytes, counts: tuple[Sequence[int], Sequence[int]] | None
    ) -> None:
        """`counts`, sent and received, is None where all parts are equal."""

    def bcast(self, data: Bytes, root: int) -> None: ...

    def reduce(
        self, data: NDArray[Any], into: NDArray[Any], ufunc: str, counts: Sequence[int] | None
    ) -> None:
        """Allreduce; or, given the elements for each rank, Reduce_scatter. `ufunc` is NumPy's name."""

    def send_and_forget(self, data: Bytes, peer: int, tag: int) -> None:
        """Returns at once, and keeps `data` until it has been delivered."""

    def share(self, note: bytes) -> list[bytes]:
        """Every rank's note, on every rank: the one call by which sizes and errors are agreed."""

    def meet(self, note: bytes) -> list[bytes]:
        """As `share`, but a rank whose program has ended can attend too."""

    def receive_unless_alarmed(self, into: Bytes, peer: int, tag: int) -> bool:
        """False if, before the message comes, any rank has sounded the alarm."""

    def sound_alarm(self) -> None: ...

    def clear_alarms(self) -> None:
        """Called by all ranks, after each has sounded the alarm once."""

    def split(self, members: Sequence[int] | None) -> Transport | None:
        """This rank's subgroup, in the order given. Called by all ranks, with None for no group."""

    def neighbours(self) -> Mapping[int, int]:
        """The process id of each other rank whose memory this one can read. Called by all ranks."""

    def nodes(self) -> Sequence[int]:
        """For each rank, a number that it shares with the others of its node. Called by all ranks."""

    def takes_gpu_memory(self, asked: bool | None) -> bool:
        """Whether `Bytes` may be on a GPU. `asked` is what the user has said, if anything."""

    def free(self) -> None: ...
