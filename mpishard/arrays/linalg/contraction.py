"""Sums of products of any number of arrays, taken two at a time."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply
from mpishard.ops.linalg.contraction import Labels, contract_p


class Term(NamedTuple):
    """An array, with a label of its own for each dimension."""

    array: ShardedArray
    labels: Labels


def contract(terms: Sequence[Term], result: Iterable[int | str], dtype: np.dtype[Any]) -> Any:
    """Of two terms or more. The pair with the smallest product goes first."""
    left, result = list(terms), tuple(result)
    while len(left) > 2:
        pair = min(combinations(range(len(left)), 2), key=lambda two: _cost(left, two, result))
        labels = _surviving(left, pair, result)
        second, first = (left.pop(number) for number in reversed(pair))
        left.insert(pair[0], Term(contract([first, second], labels, dtype), labels))
    a, b = left
    return apply(contract_p, a.array, b.array, labels=(a.labels, b.labels, result), dtype=dtype)


def conjugated(x: Any) -> Any:
    """Without a copy of what is real."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def _surviving(terms: list[Term], pair: tuple[int, int], result: Labels) -> Labels:
    needed = set(result).union(*(term.labels for n, term in enumerate(terms) if n not in pair))
    labels = dict.fromkeys(label for number in pair for label in terms[number].labels)
    return tuple(label for label in labels if label in needed)


def _cost(terms: list[Term], pair: tuple[int, int], result: Labels) -> tuple[int, int]:
    """The elements of the pair's product, and the multiplications that it takes."""
    lengths: dict[int | str, int] = {}
    for array, labels in (terms[number] for number in pair):
        for label, length in zip(labels, array.shape):
            lengths[label] = max(length, lengths.get(label, 0))
    return prod(lengths[n] for n in _surviving(terms, pair, result)), prod(lengths.values())
