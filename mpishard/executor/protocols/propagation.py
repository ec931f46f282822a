"""Runs a user's function on every rank, so that an error on one is raised on all."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from mpishard.errors import MismatchError, who_has_what
from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.agreement import agree
from mpishard.executor.protocols.mail import Interrupted, discard_letters, stop_sending
from mpishard.executor.transport.threads import Stranded

T = TypeVar("T")

_PATIENCE_SECONDS = 5.0
_IN_COLLECTIVE, _RETURNED = "in a collective", "returned"


def propagating_errors(
    communicator: Communicator, work: Callable[[], T], *, needed: bool
) -> list[T | None]:
    """What `work` returns on each rank. It may call collectives.

    The ranks meet before each collective and at the end, and one that has failed brings its error to
    the next meeting, to which an alarm calls those who wait in `recv`. The error of a rank which is
    not `needed` counts only if the others wait for it.
    """
    transport = communicator.transport
    settled: list[Exception] = []

    def meet(report: Callable[[], tuple[str, Any]], failed: bool = False) -> list[Any]:
        if settled:
            raise settled[0]
        if failed:
            transport.sound_alarm()
        try:
            states, values = zip(*agree(transport, report, "shard_map"))
            if len(set(states)) > 1:
                raise MismatchError(
                    "the function given to shard_map calls more collectives on some ranks than on "
                    f"others:\n{who_has_what(enumerate(states))}\n"
                    "Every rank must call each, also those with empty blocks or outside the mesh."
                )
        except Exception as error:
            settled.append(error)
            if not failed:
                transport.sound_alarm()
            # A later recv must meet neither the alarms nor the letters of this call.
            stop_sending(communicator)
            discard_letters(communicator)
            transport.clear_alarms()
            raise
        return list(values)

    outer = communicator.check_in
    communicator.check_in = lambda: meet(lambda: (_IN_COLLECTIVE, None))
    try:
        found = work()
    except Interrupted:
        return meet(lambda: (_RETURNED, None))  # Raises.
    except Exception as error:
        if settled:
            raise
        if needed:
            _announce(error, communicator.rank, meet)
        return meet(lambda: (_RETURNED, None))
    finally:
        communicator.check_in = outer
    return meet(lambda: (_RETURNED, found))


def _announce(error: Exception, rank: int, meet: Callable[..., Any]) -> None:
    """Raises. A rank in MPI calls of its own comes to no meeting, so a long wait is not kept quiet."""

    def fail() -> None:
        raise error

    text = "".join(traceback.format_exception(error))
    notice = f"[rank {rank}] failed in shard_map, and is waiting for the other ranks:\n{text}"
    alarm = threading.Timer(_PATIENCE_SECONDS, lambda: print(notice, file=sys.stderr, flush=True))
    alarm.daemon = True
    alarm.start()
    try:
        meet(fail, failed=True)
    except Stranded:
        raise error from None
    finally:
        alarm.cancel()
