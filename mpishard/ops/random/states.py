"""The states of NumPy's generators: how they travel, and how they jump ahead.

Distances are in halves, which are 32 bits of the stream, whatever the size of a generator's words.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, Generator, Philox, RandomState
from numpy.typing import NDArray

from mpishard.ops.random.twister import skip_twister

Source: TypeAlias = Generator | RandomState
Packed: TypeAlias = NDArray[np.uint64]

BIT_GENERATORS: dict[str, Any] = {
    kind.__name__: kind for kind in (MT19937, PCG64, PCG64DXSM, Philox, SFC64)
}
JUMPING = frozenset(BIT_GENERATORS) - {"SFC64"}

_PHILOX_WORDS = 4


def new_source(bits: str, legacy: bool) -> Source:
    return (RandomState if legacy else Generator)(BIT_GENERATORS[bits](0))


def bits_of(source: Source) -> Any:
    return source.bit_generator if isinstance(source, Generator) else source._bit_generator


def state_of(source: Source) -> Any:
    """With the gaussian that a `RandomState` may have in store."""
    if isinstance(source, Generator):
        return source.bit_generator.state
    return source.get_state(legacy=False)


def set_state(source: Source, state: Any) -> None:
    if isinstance(source, Generator):
        source.bit_generator.state = state
    else:
        source.set_state(state)


def packed(source: Source) -> Packed:
    """The state as an operand, whose shape depends only on the kind of generator."""
    parts = []
    for fields, name in _leaves(state_of(source)):
        value = fields[name]
        if isinstance(value, int):
            value = divmod(value, 1 << 64)
        elif isinstance(value, float):
            value = np.array([value]).view(np.uint64)
        parts.append(np.asarray(value, np.uint64))
    return np.concatenate(parts)


def unpack(source: Source, words: Packed) -> None:
    state = state_of(source)
    for fields, name in _leaves(state):
        old = fields[name]
        if isinstance(old, int):
            fields[name], words = int(words[0]) << 64 | int(words[1]), words[2:]
        elif isinstance(old, float):
            fields[name], words = float(words[:1].view(np.float64)[0]), words[1:]
        else:
            fields[name], words = words[: len(old)].astype(old.dtype), words[len(old) :]
    set_state(source, state)


def _leaves(state: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for name, value in state.items():
        if isinstance(value, dict):
            yield from _leaves(value)
        elif not isinstance(value, str):
            yield state, name


def halves_in_word(bits: Any) -> int:
    return 1 if isinstance(bits, MT19937) else 2


def skip(bits: Any, halves: int) -> None:
    """Passes an even number of halves. One that is in store stays there, as when doubles are drawn."""
    if isinstance(bits, MT19937):
        return skip_twister(bits, halves)
    before, words = bits.state, halves // 2
    if isinstance(bits, Philox):  # It counts groups of words, and forgets the group at hand.
        beyond = words - (_PHILOX_WORDS - before["buffer_pos"])
        if beyond > 0:
            bits.advance((beyond - 1) // _PHILOX_WORDS)
            words = (beyond - 1) % _PHILOX_WORDS + 1
        bits.random_raw(words, output=False)
    else:
        bits.advance(words)
    bits.state = bits.state | {name: before[name] for name in ("has_uint32", "uinteger")}
    return None


def skip_uniforms(bits: Any, count: int, dtype: np.dtype[Any]) -> None:
    """Leaves the state as `count` uniform values would."""
    jumped = max(count - 2, 0) // 2 * 2  # Drawing the last few puts the right half in store.
    if jumped:
        skip(bits, jumped * dtype.itemsize // 4)
    Generator(bits).random(count - jumped, dtype)
