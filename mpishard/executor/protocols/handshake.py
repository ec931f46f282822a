"""Opens each collective on blocks, so that members who disagree get an error instead of a hang.

Every member hands in a ticket of fixed size, stamped with a digest of its call. Equal stamps settle
the matter in one small message. A ticket has room to spare, and a tiny all-reduce rides in it.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from hashlib import blake2b
from threading import get_ident
from typing import Any, TypeAlias

import numpy as np

from mpishard.executor.algorithms.all_terms import folding
from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.memory.buffers import Array
from mpishard.executor.transport.interface import Bytes, tag_for
from mpishard.layout.box import Shape

Call: TypeAlias = tuple[Hashable, ...]
"""A collective's name and arguments."""
Found: TypeAlias = tuple[Shape, np.dtype[Any]] | None

_TAG = tag_for("handshake")
_STAMP, _TICKET = 16, 144
_FAILED = bytes(_STAMP)
RIDER_BYTES = _TICKET - _STAMP


class Tickets:
    """One member's ticket, and room for everybody's."""

    def __init__(self, group: Communicator) -> None:
        self.communicator = group
        self.all: Bytes = np.zeros((group.size, _TICKET), np.uint8)
        self.mine = self.all[group.rank]
        self._stamps = self.all[:, :_STAMP]
        self._ticket = self.mine.data
        self._theirs = self.all[1 - group.rank].data if group.size == 2 else None
        self._my_stamp = self.mine[:_STAMP].data

    def unanimous(self, stamp: bytes) -> bool:
        group = self.communicator
        self._my_stamp[:] = stamp
        if self._theirs is None:
            group.transport.allgather(self.mine.copy(), self.all.reshape(-1), None)
        else:  # Half the time of MPI's collective.
            peer = 1 - group.rank
            group.transport.sendrecv(self._ticket, peer, self._theirs, peer, _TAG)
        return self._stamps.tobytes() == stamp * group.size


def handshake(group: Communicator, call: Call, describe: Callable[[], Found]) -> list[Found]:
    """What `describe` finds on each member. Raises on all if it does on one, or if calls differ."""
    try:
        stamp = _stamp(call, found := describe())
    except Exception:
        stamp = _FAILED
    waits = group.wait_log.open
    waits.append((str(call[0]), 0, get_ident()))  # `waiting`, only faster.
    try:
        unanimous = group.routine(Tickets, Tickets, group).unanimous(stamp)
    finally:
        waits.pop()
    if unanimous and stamp is not _FAILED:
        return [found] * group.size
    return _hearing(group, call, describe)


class Rider:
    """An all-reduce of a few numbers, carried by the tickets."""

    op = "all_reduce"

    def __init__(self, group: Communicator, call: Call, reduction: str, sample: Array) -> None:
        self.communicator, self._call, self._found = group, call, (sample.shape, sample.dtype)
        self.bytes_received = (group.size - 1) * sample.nbytes
        self._tickets = group.routine(Tickets, Tickets, group)
        self._stamp = _stamp(call, self._found)
        rows = self._tickets.all[:, _STAMP : _STAMP + sample.nbytes].view(sample.dtype)
        rows = rows.reshape(group.size, *sample.shape)
        self._row, self._fold = rows[group.rank, ...], folding(reduction, rows)

    def run(self, block: Array) -> Array | None:
        """The result; or None if the members' calls differ, and `findings` has to say how."""
        self._row[...] = block
        if self._tickets.unanimous(self._stamp):
            return np.asarray(self._fold(), self._found[1])
        return None

    def findings(self) -> list[Found]:
        return _hearing(self.communicator, self._call, lambda: self._found)


@lru_cache(maxsize=256)
def _stamp(call: Call, found: Found) -> bytes:
    return blake2b(repr((call, found)).encode(), digest_size=_STAMP).digest()


def _hearing(group: Communicator, call: Call, describe: Callable[[], Found]) -> list[Found]:
    calls, findings = zip(*group.agree(lambda: (call, describe())))
    check_equal(calls, "the collective and its arguments", noun="member")
    return list(findings)
