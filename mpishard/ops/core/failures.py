"""Makes an error that depends on the data appear on every rank."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mpishard.executor.context import Place
from mpishard.ops.core.numpy_internals import ERRSTATE

T = TypeVar("T")


def guarded(place: Place, may_raise: bool, work: Callable[[], T]) -> T:
    """`work()`, which must not communicate. If it may fail on one rank, it fails on all."""
    if not (may_raise or (ERRSTATE.get(None) is not None and "raise" in np.geterr().values())):
        return work()
    return place.communicator.on_every_rank(work)
