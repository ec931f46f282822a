"""What a generator remembers, and how it makes a draw."""

from __future__ import annotations

import operator
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, is_split, operand, python_scalar
from mpishard.arrays.core.creation import empty
from mpishard.arrays.core.dispatch import unsupported
from mpishard.layout.sharding import Sharding, checked_shape
from mpishard.ops.core import bind
from mpishard.ops.core.stack import require_values
from mpishard.ops.random.counter import Counter, entropy_p, seek_p, tell_p
from mpishard.ops.random.draw import draw_p


class Stream:
    def __init__(self, seed: Any = None) -> None:
        self._counter = Counter()
        self._seed(seed)

    @property
    def state(self) -> dict[str, Any]:
        """All that later values depend on, as JSON. Set it to resume, on any number of ranks."""
        key, calls = self._key_bytes().hex(), self._counter.calls
        return {"key": key, "calls": calls, "children": self._children}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            key = np.frombuffer(bytes.fromhex(state["key"]), "<u8").reshape(2)
            calls, children = (int(np.uint64(state[name])) for name in ("calls", "children"))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(
                f"{state!r} is not the state of a generator.\nPass what rng.state gave."
            ) from None
        bind(seek_p, key.astype(np.uint64), np.uint64(calls), counter=self._counter, skip=0)
        self._children = children

    def spawn(self, n_children: int) -> list[Self]:
        """New generators, independent of this one, of each other, and of those spawned before."""
        children = []
        for number in range(self._children, self._children + n_children):
            key = blake2b(number.to_bytes(8, "little"), digest_size=16, key=self._key_bytes())
            children.append(type(self)(0))
            children[-1].state = {"key": key.hexdigest(), "calls": 0, "children": 0}
        self._children += len(children)
        return children

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not callable(getattr(np.random.Generator, name, None)):
            raise AttributeError(f"mpishard's Generator has no attribute {name!r}")
        return refusing(f"numpy.random.Generator.{name}")

    def __repr__(self) -> str:
        return f"<mpishard.random.Generator after {self._counter.calls} draws>"

    def _seed(self, seed: Any) -> None:
        key = bind(entropy_p) if seed is None else seed_sequence(seed).generate_state(2, np.uint64)
        bind(seek_p, key, np.uint64(0), counter=self._counter, skip=0)
        self._children = 0

    def _key_bytes(self) -> bytes:
        require_values(
            "a generator's state, which spawn reads too, is not known",
            "Read it, or spawn, outside the compiled function.",
        )
        return bytes(self._counter.key.astype("<u8"))

    def _draw(
        self,
        distribution: str,
        parameters: tuple[Any, ...],
        size: Any,
        sharding: Sharding | None,
        dtype: DTypeLike = float,
        out: Any = None,
    ) -> Any:
        """As NumPy's generator answers: a Python number if nothing asked for an array."""
        wants_array = size is not None or out is not None
        given = list(map(arraylike, parameters))
        if out is None:
            shape = np.broadcast_shapes(*(each.shape for each in given)) if size is None else size
            sharded = (
                each
                for each in given
                if isinstance(each, ShardedArray) and not each._value.is_plain
            )
            like = max(sharded, key=lambda x: (is_split(x), x.size), default=None)
            out = empty(shape, dtype, sharding=sharding, like=like)
        else:
            _check_out(out, size, np.dtype(dtype), sharding)
        key, call = bind(tell_p, counter=self._counter)
        bind(draw_p, out._writable(), key, call, *map(operand, given), distribution=distribution)
        out._record_write()
        bind(seek_p, key, call, counter=self._counter, skip=1)
        return out if wants_array or out.ndim else python_scalar(out)


def seed_sequence(seed: Any) -> np.random.SeedSequence:
    if hasattr(seed, "__index__") and not np.ndim(seed):
        seed = operator.index(seed)
    return seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)


def refusing(name: str) -> Callable[..., Any]:
    def refuse(*arguments: Any, **keywords: Any) -> Any:
        raise unsupported(name)

    return refuse


def _check_out(out: Any, size: Any, dtype: np.dtype[Any], sharding: Sharding | None) -> None:
    if not isinstance(out, ShardedArray) or out.dtype != dtype:
        raise TypeError(f"out= must be a sharded array of {dtype}, but is {out!r}.")
    if size is not None and checked_shape(size) != out.shape:
        raise ValueError(f"size={size} was asked for, but out= has shape {out.shape}.")
    if sharding not in (None, out.sharding):
        raise ValueError(f"{sharding!r} was asked for, but out= has {out.sharding!r}.")
