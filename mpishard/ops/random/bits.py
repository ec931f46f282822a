"""A counter-based source of random bits, and the ways in which samplers draw from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import product
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, Shape, shape_of

_WORD = 1 << 64
_GOLDEN = 0x9E3779B97F4A7C15
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = tuple(map(np.uint64, (30, 27, 31)))


class Elements:
    """Some elements of a draw, each with an endless supply of random words.

    The words are SplitMix64's (Steele, Lea and Flood, 2014), with the element's global index as the
    counter. Each request hashes its path of names into a fresh 128-bit key, half of which enters
    between the two rounds, so that no stream is a shifted copy of another. An element's words thus
    depend on the sequence of requests, and never on which other elements are present.
    """

    def __init__(self, xp: Any, counters: Array, name: bytes) -> None:
        self.xp, self._counters, self._name, self._requests = xp, counters, name, 0

    def fork(self, among: Array | None = None) -> Elements:
        """Counts as one request, however many are made of the result."""
        counters = self._counters if among is None else self._counters[among]
        return Elements(self.xp, counters, self._next_name())

    def words(self) -> Array:
        keys, shift = np.frombuffer(self._next_name(), "<u8"), self.xp.right_shift
        words: Array = self._counters + keys[0]
        spare = shift(words, _SHIFTS[0])
        words ^= spare
        words *= _MULTIPLIERS[0]
        words += keys[1]
        words ^= shift(words, _SHIFTS[1], out=spare)
        words *= _MULTIPLIERS[1]
        words ^= shift(words, _SHIFTS[2], out=spare)
        return words

    def uniform(self, bits: int = 53) -> Array:
        """In [0, 1)."""
        words = self.words()
        words >>= np.uint64(64 - bits)
        values = words.view(np.int64).astype(np.float64)
        values *= 2.0**-bits
        return values

    def inner(self) -> Array:
        """In (0, 1), and symmetric about 1/2."""
        values = self.uniform(52)
        values += 2.0**-53
        return values

    def until_accepted(self, attempt: Callable[..., tuple[Array, Array]], *given: Array) -> Array:
        """Rejection sampling. `attempt(elements, *given)` gives values, and which of them count."""
        rounds = self.fork()
        values, accepted = attempt(rounds.fork(), *given)
        left = self.xp.flatnonzero(~accepted)
        while left.size:
            values[left], accepted = attempt(rounds.fork(left), *_picked(given, left))
            left = left[~accepted]
        return values

    def either(
        self, test: Array, first: Callable[..., Array], second: Callable[..., Array], *given: Array
    ) -> Array:
        """`first(elements, *given)` where the test holds, and `second` elsewhere."""
        values: Array = self.xp.empty(self._counters.shape)
        for sampler, chosen in ((first, test), (second, ~test)):
            among = self.xp.flatnonzero(chosen)
            if among.size == chosen.size:
                values = sampler(self.fork(), *given)
                continue
            elements = self.fork(among)  # Also if there are none, to keep the count of requests.
            if among.size:
                values[among] = sampler(elements, *_picked(given, among))
        return values

    def _next_name(self) -> bytes:
        self._requests += 1
        return blake2b(self._name + self._requests.to_bytes(8, "little"), digest_size=16).digest()


def strips(xp: Any, box: Box, shape: Shape, most: int) -> Iterator[tuple[Any, Array]]:
    """Cuts a block into pieces of at most so many elements: the index of each, and its counters."""
    lengths = shape_of(box)
    steps = [prod(shape[dim + 1 :]) * _GOLDEN % _WORD for dim in range(len(shape))]
    cut = next(dim for dim in range(len(box)) if prod(lengths[dim + 1 :]) <= most)
    width = prod(lengths[cut + 1 :])
    rows = min(most // width, lengths[cut])
    pattern = xp.zeros(1, np.uint64)
    for length, step in zip((rows, *lengths[cut + 1 :]), steps[cut:]):
        pattern = (pattern[:, None] + xp.arange(length, dtype=np.uint64) * np.uint64(step)).ravel()
    corner = sum(elements.start * step for elements, step in zip(box, steps))
    for at in product(*map(range, lengths[:cut]), range(0, lengths[cut], rows)):
        count = min(rows, lengths[cut] - at[-1])
        start = (corner + sum(i * step for i, step in zip(at, steps))) % _WORD
        yield (*at[:-1], slice(at[-1], at[-1] + count)), pattern[: count * width] + np.uint64(start)


def _picked(given: tuple[Array, ...], among: Array) -> list[Array]:
    return [each[among] if each.ndim else each for each in given]
