"""What the executor needs of a way to move bytes between ranks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from threading import RLock
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from mpishard.errors import MismatchError, who_has_what
from mpishard.planner.printing import array_text

if TYPE_CHECKING:
    from mpishard.executor.transport.watchdog import WaitLog

Bytes: TypeAlias = NDArray[np.uint8]
"""Contiguous host memory. Data of every dtype and byte order travels as this."""

Request: TypeAlias = Any

LARGEST_MESSAGE = 1 << 30
"""In bytes. Some MPIs take no count of 2^31 or more."""


STEP_TAGS = 32_000
"""The tags below this are those of steps. MPI promises tags up to 32,767."""


class Envelope:
    """What is mixed into the tag of each step on a communicator and its subgroups.

    A message so matches only the receive of a rank that makes the same call on the same arrays.
    """

    __slots__ = ("lock", "operands", "stamp")

    def __init__(self) -> None:
        self.stamp = 0
        """The fingerprint of the call that is running."""
        self.lock = RLock()
        """Held during that call, so that threads take turns."""
        self.operands: Sequence[Any] = ()

    def described(self, step: str) -> str:
        arrays = (each.spec for each in self.operands if hasattr(each, "spec"))
        texts = ", ".join(array_text(spec.shape, spec.dtype) for spec in arrays)
        return f"{step} on {texts}" if texts else step


@lru_cache(maxsize=1024)
def tag_for(text: str) -> int:
    return crc32(text.encode()) % STEP_TAGS


def parted_ways(waits: Iterable[tuple[int, str]]) -> MismatchError:
    return MismatchError(
        f"deadlock: the ranks have parted ways, and cannot go on.\n{who_has_what(waits)}\n"
        "Every rank must make the same calls, on the same arrays and with the same plain values, in "
        "the same order. The ranks may have differed before these lines. Likely causes are an "
        "unseeded generator, the clock, a set's order, threads, an interrupt, or a call under "
        "`if rank == 0`.\nMPISHARD_CHECK=1 finds the first call that differs."
    )


class Transport(Protocol):
    """A group of ranks. The methods mean what MPI's do; parts of a buffer lie end to end."""

    rank: int
    size: int
    nobody: int
    """The peer for the half of a `sendrecv` that is not wanted."""
    wait_log: WaitLog
    """This rank's, for all of its groups."""

    envelope: Envelope

    def isend(self, data: Bytes, peer: int, tag: int) -> Request: ...
    def irecv(self, into: Bytes, peer: int, tag: int) -> Request: ...
    def wait(self, requests: list[Request]) -> None:
        """Raises `MismatchError` if that would take for ever."""

    def sendrecv(self, data: Any, receiver: int, into: Any, sender: int, tag: int, /) -> None: ...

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

    def share(self, note: bytes, tag: int) -> list[bytes]:
        """Every rank's note, on every rank: the one call by which sizes and errors are agreed."""

    def detach(self, requests: list[Request]) -> None:
        """These stay under way while other steps run."""

    def abandon(self) -> None:
        """Takes back what an interrupted step has posted."""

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
