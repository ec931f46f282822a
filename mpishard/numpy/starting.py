"""Gives a process that nobody has made a controller, as under plain `python`, one rank of its own."""

import atexit
import os
from contextlib import ExitStack
from functools import cache
from math import inf

from mpishard.executor.context import contexts, current
from mpishard.numpy.sizes import limit
from mpishard.service.controller import controlling


def take_control() -> None:
    """On rank 0, until the process ends."""
    from mpishard.executor.transport.workers import Workers

    atexit.register((stack := ExitStack()).close)
    contexts.append(remote := stack.enter_context(controlling(Workers())))
    os.register_at_fork(after_in_child=remote.link.leave_to_parent)


def make_ready() -> None:
    """Before a large array is made. A program that uses its ranks as SPMD is left so."""
    if current() is contexts[0]:
        _start_alone()


@cache
def _start_alone() -> None:
    if not contexts[0].has_started and contexts[0].rank_and_count[1] == 1:
        take_control()


# A forked child has no ranks, so all of its own arrays are NumPy's.
os.register_at_fork(after_in_child=lambda: setattr(limit, "elements", inf))
