"""The distributions that a draw can name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mpishard.executor.memory.buffers import Array

F = TypeVar("F", bound=Callable[..., Any])


class Distribution(NamedTuple):
    sample: Callable[..., Array]
    """Takes `Elements`, and parameters that have no dimensions or one value for each element."""
    faults: Mapping[str, Callable[..., Any]]
    """What may be wrong with the parameters. Each test names those that it needs."""
    exact: bool
    """Whether the parameters keep their dtypes, and are not converted to float64."""

    def check(self, *values: Array) -> None:
        given = dict(zip(_names(self.sample)[1:], values, strict=True))
        for fault, test in self.faults.items():
            with np.errstate(all="ignore"):
                if test(*map(given.get, _names(test))).any():
                    kind = OverflowError if fault == UNBOUNDED else ValueError
                    raise kind(f"cannot draw from {self.sample.__name__}: {fault}.")


DISTRIBUTIONS: dict[str, Distribution] = {}
UNBOUNDED = "high - low is not finite"


def distribution(
    faults: Mapping[str, Callable[..., Any]] | None = None, exact: bool = False
) -> Callable[[F], F]:
    def register(sample: F) -> F:
        DISTRIBUTIONS[sample.__name__] = Distribution(sample, faults or {}, exact)
        return sample

    return register


def _names(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]
