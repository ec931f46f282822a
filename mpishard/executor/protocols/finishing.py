"""MPISHARD_CHECK=1: a rank whose program has ended tells that to any rank that waits for it."""

from collections.abc import Sequence

from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.checking import FINISHED
from mpishard.executor.protocols.mail import discard_letters, stop_sending

unfinished: list[Communicator] = []
"""The MPI communicators on which calls are checked, and more may come."""


def finish(communicators: Sequence[Communicator]) -> None:
    """Returns when their other ranks have finished too. The watchdog ignores this wait."""
    from mpishard.executor.transport.mpi import attend_until_unanimous

    for each in communicators:
        unfinished.remove(each)
        stop_sending(each)
    attend_until_unanimous([each.transport for each in communicators], FINISHED)
    for each in communicators:
        discard_letters(each)


def finish_all() -> None:
    finish(unfinished[:])
