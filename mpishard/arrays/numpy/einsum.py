"""Einstein's summation."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import one_element, stretched_for, unless_none
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, in_memory_order
from mpishard.arrays.core.views import transposed
from mpishard.arrays.linalg.contraction import Term, contract
from mpishard.arrays.rearranging import as_sizes
from mpishard.ops.linalg.contraction import Labels


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
) -> Any:
    """Whatever `optimize` says, operands are taken in pairs and through BLAS, if it has the dtype."""
    operands, places = _read(operands)
    arrays = lifted(*(operands[at] for at in places), *unless_none(out))
    samples = _replaced(operands, places, [one_element(x) for x in arrays])
    if dtype is None and out is not None:
        dtype = np.result_type(*(x.dtype for x in arrays))
    dtype = np.einsum(*samples, dtype=dtype, casting=casting, optimize=optimize).dtype
    words, result_word = _words(operands)
    labels = [_expanded(word, x.ndim - len(word) + 1) for word, x in zip(words, arrays)]
    counts = Counter(label for each in labels for label in each)
    broadcast = sum(isinstance(label, int) and label < 0 for label in counts)
    if result_word is None:
        once = {label for word in words for label in word if counts[label] == 1}
        result_word = [..., *sorted(once)]
    result = _expanded(result_word, broadcast)
    terms = list(map(_without_repeats, arrays, labels))
    x, own = terms[0]
    if len(terms) == 1 and len(own) == len(result) and x.dtype == dtype:
        found = transposed(x, list(map(own.index, result)))
    else:
        ones = [Term(lifted(np.ones((), dtype), x)[0], ())] if len(terms) == 1 else []
        found = in_memory_order(contract(terms + ones, result, dtype), order)
    return delivered(
        stretched_for(out, found) if np.ndim(out) == len(result) else found, out, casting
    )


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    operands, places = _read(operands)
    hollow = [np.broadcast_to(0.0, arraylike(operands[at]).shape) for at in places]
    return np.einsum_path(*_replaced(operands, places, hollow), optimize=optimize)


def _read(operands: Sequence[Any]) -> tuple[tuple[Any, ...], range]:
    """With plain labels, and where the arrays are: after the subscripts, or each before its list."""
    spelled = isinstance(operands[0], str | bytes)
    places = range(1, len(operands)) if spelled else range(0, len(operands) - 1, 2)
    return tuple(x if at in places else as_sizes(x) for at, x in enumerate(operands)), places


def _replaced(operands: Sequence[Any], places: range, arrays: list[Any]) -> list[Any]:
    replacements = dict(zip(places, arrays))
    return [replacements.get(at, each) for at, each in enumerate(operands)]


def _words(operands: Sequence[Any]) -> tuple[list[list[Any]], list[Any] | None]:
    """The labels of each array, and of the result if they are given. NumPy has checked them."""

    def letters(word: str) -> list[Any]:
        return [... if letter == "." else letter for letter in word.replace("...", ".")]

    def numbers(word: Sequence[Any]) -> list[Any]:
        return [label if label is ... else operator.index(label) for label in word]

    if not isinstance(text := operands[0], str | bytes):
        result = numbers(operands[-1]) if len(operands) % 2 else None
        return list(map(numbers, operands[1::2])), result
    text = text.decode() if isinstance(text, bytes) else text
    given, arrow, wanted = text.replace(" ", "").partition("->")
    return list(map(letters, given.split(","))), letters(wanted) if arrow else None


def _expanded(word: list[Any], count: int) -> Labels:
    """With negative numbers for the dimensions that the ellipsis stands for."""
    return tuple(each for label in word for each in (range(-count, 0) if label is ... else [label]))


def _without_repeats(x: ShardedArray, labels: Labels) -> Term:
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            if x.shape[first] != x.shape[second]:
                raise ValueError(
                    f"einsum: the label {label!r} names dimensions of length {x.shape[first]} and "
                    f"{x.shape[second]} in one operand."
                )
            others = (each for at, each in enumerate(labels) if at not in (first, second))
            return _without_repeats(x.diagonal(0, first, second), (*others, label))
    return Term(x, labels)
