"""Makes an error that depends on the data appear on every rank."""

from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from mpishard.executor.context import Place

T = TypeVar("T")


def _errstate_variable() -> ContextVar[Any]:
    np.seterr(all="ignore")
    (variable,) = copy_context()
    return variable


ERRSTATE = Context().run(_errstate_variable)
"""Where NumPy keeps `errstate`. To see that it is unset is 30 times faster than `numpy.geterr`."""


def guarded(place: Place, may_raise: bool, work: Callable[[], T]) -> T:
    """`work()`, which must not communicate. If it may fail on one rank, it fails on all."""
    if not (may_raise or (ERRSTATE.get(None) is not None and "raise" in np.geterr().values())):
        return work()
    return place.communicator.on_every_rank(work)
