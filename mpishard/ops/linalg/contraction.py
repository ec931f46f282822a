"""The sum of products of two arrays, as einsum spells it. Every matrix product is one."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from itertools import takewhile
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Plan, Primitive
from mpishard.ops.linalg.panels import in_bounded_memory
from mpishard.ops.sharding.blockwise import KernelContext, blockwise_plan
from mpishard.ops.sharding.partition import partition
from mpishard.ops.sharding.rule import Rule

Labels: TypeAlias = tuple[int | str, ...]


def _plan(
    a: ArraySpec,
    b: ArraySpec,
    *,
    labels: tuple[Labels, ...],
    dtype: np.dtype[Any],
    pending: bool = False,
) -> Plan:
    rule = Rule(labels[:2], labels[2:], [dtype], reduction="sum")
    divided, kernel = partition("contract", rule, (a, b)), partial(_kernel, labels=labels)
    if pending:
        return blockwise_plan(replace(divided, pending=True), kernel)
    return in_bounded_memory(divided, kernel)


contract_p = Primitive("contract", _plan, writes=(), aliases=(), any_layout=True)
"""`labels` are those of both operands and of the result. None occurs twice in one array."""


class _Factor(NamedTuple):
    elements: Array
    labels: Labels

    def arranged(self, *groups: Labels) -> Array:
        """With one dimension for each group of labels. Those that it lacks have length 1."""
        axes = [[self.labels.index(n) for n in group if n in self.labels] for group in groups]
        shape = [prod(self.elements.shape[axis] for axis in group) for group in axes]
        return self.elements.transpose([axis for group in axes for axis in group]).reshape(shape)

    def without_broadcasts(self, other: _Factor) -> _Factor:
        lengths = dict(zip(other.labels, other.elements.shape))
        kept = {
            label: length
            for label, length in zip(self.labels, self.elements.shape)
            if length != 1 or lengths.get(label, 1) == 1
        }
        return _Factor(self.elements.reshape(tuple(kept.values())), tuple(kept))

    def summed(self, needed: Labels, dtype: np.dtype[Any]) -> _Factor:
        """Over all labels but the needed ones."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        if not axes:
            return _Factor(self.elements.astype(dtype, copy=False), self.labels)
        total = self.elements.sum(axes, dtype, keepdims=True).squeeze(axes)
        return _Factor(total, tuple(label for label in self.labels if label in needed))


def _kernel(
    context: KernelContext, first: Array, second: Array, *, labels: tuple[Labels, ...]
) -> Array:
    xp, out, result = context.xp, context.empty(), labels[2]
    if xp is np and first.dtype == second.dtype == out.dtype:
        if (form := _form(labels)) == "outer":
            np.multiply(first[:, None], second, out=out)
            return out
        if form == "matmul" and first.shape[-1] == second.shape[0] > 1:
            np.matmul(first, second, out=out)
            return out
    a, b = _Factor(first, labels[0]), _Factor(second, labels[1])
    a, b = a.without_broadcasts(b), b.without_broadcasts(a)
    a, b = a.summed(b.labels + result, out.dtype), b.summed(a.labels + result, out.dtype)
    if {*a.labels, *b.labels} == set(result):
        singly = [(label,) for label in result]
        xp.multiply(a.arranged(*singly), b.arranged(*singly), out=out)
    elif result and set(a.labels) == set(b.labels):  # Many dot products: BLAS has nothing to add.
        letter = dict(zip(a.labels, ascii_letters))
        words = ("".join(map(letter.__getitem__, each)) for each in (a.labels, b.labels, result))
        out[...] = xp.einsum("{},{}->{}".format(*words), a.elements, b.elements)
    elif not (_matmul(xp, a, b, _Factor(out, result)) or _matmul(xp, b, a, _Factor(out, result))):
        order = tuple(sorted(result, key=lambda n: (n not in a.labels, n not in b.labels)))
        shape = tuple(out.shape[result.index(label)] for label in order)
        product = _Factor(context.buffers.empty(shape, out.dtype), order)
        _matmul(xp, a, b, product)
        out[...] = product.arranged(*((label,) for label in result))
    return out


@lru_cache(maxsize=256)
def _form(labels: tuple[Labels, ...]) -> str | None:
    """The name of NumPy's function that takes vectors or matrices with these labels as they are."""
    a, b, result = labels
    if len(a) == len(b) == 1 and a + b == result:
        return "outer"
    plain = {len(a), len(b)} <= {1, 2} and a[-1] == b[0] and a[:-1] + b[1:] == result
    return "matmul" if plain else None


def _matmul(xp: Any, a: _Factor, b: _Factor, out: _Factor) -> bool:
    """Multiplies straight into `out`, if that ends in rows from `a` and columns from `b`."""
    only_a, only_b = set(a.labels) - set(b.labels), set(b.labels) - set(a.labels)
    rest, columns = _split_off(out.labels, only_b)
    rest, rows = _split_off(rest, only_a)
    if (only_a and not rows) or (only_b and not columns):
        return False
    batch = [(label,) for label in rest]
    inner = tuple(label for label in a.labels if label not in out.labels)
    factors = a.arranged(*batch, rows, inner), b.arranged(*batch, inner, columns)
    xp.matmul(*factors, out=out.arranged(*batch, rows, columns))
    return True


def _split_off(labels: Labels, among: set[int | str]) -> tuple[Labels, Labels]:
    """The labels before the last run of those `among`, and that run."""
    start = len(labels) - len(list(takewhile(among.__contains__, reversed(labels))))
    return labels[:start], labels[start:]
