"""What a rule may know of an operand: a sharded value, a plain array, or a Python number."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpishard.errors import ShardingError
from mpishard.layout.box import Shape
from mpishard.layout.spec import ArraySpec

WEAK_TYPES = frozenset({bool, int, float, complex})
"""Python's numbers, which take their precision from the other operands."""


class RunTimeNumber:
    """Stands for a number whose value may change from one call of a traced function to the next."""

    spec: Spec

    def as_operand(self) -> Any:
        """What a primitive takes for it."""
        raise NotImplementedError

    def needed(self) -> Any:
        """Its value, for which alone the program then holds."""
        raise NotImplementedError

    def as_array(self, dtype: np.dtype[Any] | None = None) -> Any:
        """A replicated or a plain array without dimensions."""
        raise NotImplementedError

    def stored_as(self, dtype: np.dtype[Any]) -> Any:
        """The element that it becomes in an array of this dtype."""
        raise NotImplementedError


class Plain(NamedTuple):
    """An array or a number that every rank has."""

    shape: Shape
    dtype: np.dtype[Any]
    weak: type | None = None


Spec: TypeAlias = ArraySpec | Plain
_WEAK_SPECS: dict[type, Plain] = {kind: Plain((), np.dtype(kind), kind) for kind in WEAK_TYPES}


def spec_of(operand: Any) -> Spec:
    if type(operand) in WEAK_TYPES:
        return _WEAK_SPECS[type(operand)]
    if operand is None:  # A rank that has no block to give.
        return Plain((0,), np.dtype(bool))
    return getattr(operand, "spec", None) or Plain(operand.shape, operand.dtype)


def sample(spec: Spec, length: int = 1) -> Any:
    """A tiny stand-in with as many dimensions, from which NumPy tells a result's dtype, or raises."""
    if isinstance(spec, Plain) and spec.weak:
        return spec.weak(1)
    return np.ones((length,) * len(spec.shape), spec.dtype)


def no_elements(spec: Spec) -> Any:
    """Like `sample`, for a function of elements, which then has no value to warn about."""
    return sample(spec) if isinstance(spec, Plain) and spec.weak else np.empty(0, spec.dtype)


def bytes_of(spec: Spec) -> int:
    return prod(spec.shape) * spec.dtype.itemsize


def sharded_among(specs: tuple[Spec, ...]) -> list[ArraySpec]:
    sharded = [spec for spec in specs if isinstance(spec, ArraySpec)]
    places = {spec.sharding._mesh._place for spec in sharded}
    if len(places) > 1 and len({getattr(place, "communicator", None) for place in places}) > 1:
        raise ShardingError(
            "the operands' meshes were made on different communicators, or in different calls to "
            "simulate.\nMake all meshes on one communicator, and pick their ranks with ranks=."
        )
    return sharded
