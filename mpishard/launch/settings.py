"""The environment variables that steer the executor."""

import os
from math import inf, nan
from typing import NamedTuple

from mpishard.errors import LaunchError, listing


class Settings(NamedTuple):
    algorithm: str | None
    """The algorithm that every step must take, if any."""
    single_copy: bool
    cuda_aware: bool | None
    """Whether MPI takes GPU memory, if the user has said."""
    check: str | None
    """With "0" the ranks compare nothing, and with "1" every call."""

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(
            algorithm=_choice("MPISHARD_ALGORITHM", "native", "pipelined"),
            single_copy=_choice("MPISHARD_SINGLE_COPY", "0", "1") != "0",
            cuda_aware={"0": False, "1": True, None: None}[
                _choice("MPISHARD_CUDA_AWARE", "0", "1")
            ],
            check=_choice("MPISHARD_CHECK", "0", "1"),
        )


class Patience(NamedTuple):
    """The seconds for which a rank waits in one step before it says so, and before it gives up."""

    warning: float
    timeout: float

    @classmethod
    def from_environment(cls) -> "Patience":
        return cls(_seconds("MPISHARD_WATCHDOG", 60), _seconds("MPISHARD_TIMEOUT", inf))


def checking() -> bool:
    return _choice("MPISHARD_CHECK", "0", "1") == "1"


def _seconds(name: str, default: float) -> float:
    try:
        seconds = float(os.environ.get(name, "").strip() or default)
    except ValueError:
        seconds = nan
    if not seconds >= 0:
        raise LaunchError(
            f"{name}={os.environ[name]!r} is not understood.\n"
            "Set it to a number of seconds, such as 600, or to 0 for never."
        )
    return seconds or inf


def _choice(name: str, *choices: str) -> str | None:
    value = os.environ.get(name, "").strip().lower()
    if value and value not in choices:
        raise LaunchError(
            f"{name}={os.environ[name]!r} is not understood.\n"
            f"Set it to one of {listing(choices)}, or leave it unset."
        )
    return value or None
