"""A generator's place in its sequence. It changes by primitives, so a program replays that."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpishard.executor.context import current, place_of
from mpishard.ops.core import Plain, primitive
from mpishard.ops.core.primitive import no_result

_KEY, _CALL = Plain((2,), np.dtype(np.uint64)), Plain((), np.dtype(np.uint64))


_TRAITS: dict[str, Any] = {"effects": True, "scope": "client", "what": "a random generator"}


@dataclass(eq=False)
class Counter:
    key: Any = field(default=None, repr=False)
    calls: int = field(default=0, repr=False)

    def tell(self) -> tuple[Any, np.uint64]:
        """The key, and the number of the next draw."""
        return self.key, np.uint64(self.calls)

    def seek(self, key: Any, calls: int) -> None:
        self.key, self.calls = key, calls


@primitive("tell_generator", lambda counter: (_KEY, _CALL), writes=(), aliases=(), **_TRAITS)
def tell_p(result: Any, *, counter: Counter) -> tuple[Any, np.uint64]:
    return counter.tell()


@primitive("seek_generator", no_result, writes=(), aliases=(), **_TRAITS)
def seek_p(result: None, key: Any, call: np.uint64, *, counter: Counter, skip: int) -> None:
    counter.seek(key, int(call) + skip)


@primitive("entropy", lambda: _KEY, writes=(), aliases=(), **_TRAITS)
def entropy_p(result: Plain) -> Any:
    """An unpredictable key, the same on all ranks of the default mesh's communicator."""
    ranks = place_of(current().default_mesh).communicator
    return np.frombuffer(ranks.on_first_rank(lambda: secrets.token_bytes(16)), np.uint64)
