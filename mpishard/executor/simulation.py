"""Runs a function as several ranks in one process."""

import threading
from collections.abc import Callable
from typing import TypeVar

from mpishard.errors import MismatchError, numbered, whole_number
from mpishard.executor.context import Context, simulated
from mpishard.executor.transport.threads import Stranded, Switchboard, ThreadTransport
from mpishard.launch.signals import listening

T = TypeVar("T")

_SIGNAL_SECONDS = 0.02  # Handlers run only once the main thread wakes.


def simulate(fn: Callable[[], T], ranks: int) -> list[T]:
    """Run `fn()` as `ranks` ranks, in threads and without MPI. Returns the results in rank order.

    A rank's exception is raised again here. If the ranks wait for each other for ever, that raises
    `MismatchError` with the line at which each was waiting; a rank that is only slow is waited for.
    """
    count = whole_number(ranks, "ranks", least=1)
    board = Switchboard(count)
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def run(rank: int) -> None:
        simulated.set(Context(ThreadTransport(board, range(count), rank)))
        try:
            results[rank] = fn()
        except Stranded:
            pass
        except BaseException as error:
            errors[rank], board.failed = error, True
        finally:
            board.leave(rank)

    threads = [
        threading.Thread(target=run, args=(rank,), name=f"rank {rank}", daemon=True)
        for rank in range(count)
    ]
    with listening():
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(_SIGNAL_SECONDS)

    if errors:
        first = min(errors)
        errors[first].add_note(f"Raised on rank {first} of {count} in simulate.")
        raise errors[first]
    if board.unanswered():
        raise MismatchError(
            f"{numbered('rank', board.unanswered())} began an exchange that the others never joined."
            "\nEvery rank must call start_halo, and every send needs its recv."
        )
    return [results[rank] for rank in range(count)]
