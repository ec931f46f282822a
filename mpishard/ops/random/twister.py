"""Jumps the Mersenne Twister ahead by any distance.

Its words obey a linear recurrence over GF(2). So the word n places on is the sum of those at the
exponents of t**n, modulo the characteristic polynomial. A polynomial is an integer's bits here.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_WORDS, _MIDDLE, _TWIST, _DEGREE = 624, 397, 0x9908B0DF, 19937
_WORTH_A_JUMP = 1 << 19
"""Fewer words are drawn in less time."""
_STRIDE = 64 * _WORDS
"""Jumps are multiples of this, so that similar distances share a polynomial."""
_DIGIT = 6
"""A polynomial's coefficients are taken so many at a time."""


def skip_twister(bits: Any, words: int) -> None:
    """Leaves an `MT19937` as it would be after so many words."""
    if words >= _WORTH_A_JUMP:
        state = bits.state
        jump = words // _STRIDE * _STRIDE
        bits.state = state | {"state": state["state"] | {"pos": _WORDS}}
        following = bits.random_raw(_DEGREE + _WORDS + _DIGIT).astype(np.uint32)  # A key later.
        state["state"]["key"] = _untempered(_summed(following, _places(jump - _WORDS)))
        bits.state = state
        words -= jump
    bits.random_raw(words, output=False)


def _summed(words: NDArray[np.uint32], places: list[NDArray[np.intp]]) -> NDArray[np.uint32]:
    """Windows under equal digits are summed first, so each digit's bits are gone through once."""
    windows = sliding_window_view(words, _WORDS + _DIGIT - 1)
    sums = np.array([np.bitwise_xor.reduce(windows[each]) for each in places])
    total = np.zeros(_WORDS, np.uint32)
    for bit in reversed(range(_DIGIT)):
        unset, is_set = sums[: 1 << bit], sums[1 << bit :]
        total ^= np.bitwise_xor.reduce(is_set)[bit : bit + _WORDS]
        sums = unset ^ is_set
    return total


def _untempered(words: Any) -> Any:
    """The key that gives these words. Tempering is linear too, so it commutes with the sum."""
    words ^= words >> 18
    words ^= (words << 15) & 0xEFC60000
    found = words
    for _ in range(4):
        found = words ^ ((found << 7) & 0x9D2C5680)
    return found ^ (found >> 11) ^ (found >> 22)


@lru_cache(64)
def _places(distance: int) -> list[NDArray[np.intp]]:
    """For each value of a digit, the exponents at which t**distance has it."""
    power = 1
    for digit in f"{distance:b}":
        square = int("0".join(f"{power:b}"), 2)  # Over GF(2), squaring spreads the bits out.
        power = _reduced(square << int(digit))
    digits = _coefficients(power, _DEGREE + -_DEGREE % _DIGIT).reshape(-1, _DIGIT)
    values = digits @ (1 << np.arange(_DIGIT))
    return [np.flatnonzero(values == value) * _DIGIT for value in range(1 << _DIGIT)]


def _reduced(polynomial: int) -> int:
    lower = _lower_terms()
    gap = (
        _DEGREE - lower[-1]
    )  # So many leading bits go at once, since none of them affects another.
    while (length := polynomial.bit_length()) > _DEGREE:
        at = max(length - gap, _DEGREE)
        head = polynomial >> at
        multiple = 0
        for term in lower:
            multiple ^= head << term
        polynomial ^= (head << at) ^ (multiple << (at - _DEGREE))
    return polynomial


@cache
def _lower_terms() -> list[int]:
    """Of the characteristic polynomial, which Horner's rule gives from the twist's 32 bits."""
    found = 1
    for bit in range(32):
        less = bit < 31
        found = (found << (_WORDS - less)) ^ (found << (_MIDDLE - less)) ^ (_TWIST >> bit & 1)
    return list(map(int, np.flatnonzero(_coefficients(found, _DEGREE))))


def _coefficients(polynomial: int, count: int) -> NDArray[np.uint8]:
    packed = np.frombuffer(polynomial.to_bytes(_DEGREE // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little")
