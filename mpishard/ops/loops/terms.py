"""The arithmetic of one element, written down in steps that a processor or its math library has."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntFlag
from typing import Any, NamedTuple


class Fault(IntFlag):
    """NumPy's floating-point errors."""

    INVALID, DIVIDE, OVERFLOW = 1, 2, 4
    INFINITE = 8
    """No error, but it shows that the processor's report of an overflow can be believed."""


class Operation(NamedTuple):
    name: str
    kind: str
    """Of its result, as NumPy spells it: b1, i4, f8 and so on."""
    operands: tuple[int, ...] = ()
    literal: Any = None
    """A constant's text; or for a load, the slot and the part of a complex number."""


class Tape:
    """Equal operations are written only once."""

    def __init__(self) -> None:
        self.operations: dict[Operation, int] = {}
        self.faults: dict[Fault, Term] = {}

    def add(self, name: str, kind: str, *operands: Term, literal: Any = None) -> Term:
        operation = Operation(name, kind, tuple([each.number for each in operands]), literal)
        return Term(self, self.operations.setdefault(operation, len(self.operations)), kind)

    def flag(self, fault: Fault, condition: Term) -> None:
        self.faults[fault] = self.faults[fault] | condition if fault in self.faults else condition


def _operator(name: str, kind: str = "", swapped: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        operands = (self.like(other), self) if swapped else (self, self.like(other))
        return self.tape.add(name, kind or self.kind, *operands)

    return method


class Term:
    """A real number or a truth value. Integers wrap around, and their quotients go towards zero."""

    def __init__(self, tape: Tape, number: int, kind: str) -> None:
        self.tape, self.number, self.kind = tape, number, kind

    def like(self, value: Term | float) -> Term:
        if isinstance(value, Term):
            return value
        number = float(value) if self.kind[0] == "f" else int(value)
        return self.tape.add("constant", self.kind, literal=repr(number))

    def to(self, kind: str) -> Term:
        """A float that is cast to an integer must fit."""
        if kind == self.kind:
            return self
        return self != 0 if kind == "b1" else self.tape.add("cast", kind, self)

    __add__, __sub__, __mul__ = map(_operator, ("add", "subtract", "multiply"))
    __truediv__, __mod__ = map(_operator, ("divide", "remainder"))
    __and__, __or__, __xor__ = map(_operator, ("and", "or", "xor"))
    __lshift__, __rshift__ = map(_operator, ("left_shift", "right_shift"))
    __rtruediv__ = _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("<", "b1"), _operator("<", "b1", swapped=True)
    __le__, __ge__ = _operator("<=", "b1"), _operator("<=", "b1", swapped=True)
    __eq__: Any = _operator("==", "b1")
    __ne__: Any = _operator("!=", "b1")

    def __neg__(self) -> Term:
        return call("negate", self) if self.kind[0] == "f" else self.like(0) - self

    def __invert__(self) -> Term:
        return self ^ (1 if self.kind == "b1" else -1)

    def __abs__(self) -> Term:
        return call("fabs", self) if self.kind[0] == "f" else pick(self < 0, -self, self)


class Complex(NamedTuple):
    real: Term
    imag: Term


def call(name: str, first: Term, *others: Term | float) -> Term:
    """One of C's functions. `fma` rounds twice where the processor lacks it, as in NumPy."""
    return first.tape.add(name, first.kind, first, *map(first.like, others))


def pick(condition: Term, x: Any, y: Any) -> Term:
    """Both are computed. One of them may be a Python number."""
    model = x if isinstance(x, Term) else y
    return condition.tape.add("pick", model.kind, condition, model.like(x), model.like(y))


def rarely(condition: Term, x: Term, y: Any) -> Term:
    """As `pick`, but the host computes `x` only for the vectors in which some element needs it."""
    return x.tape.add("rarely", x.kind, condition, x, x.like(y))


def is_nan(x: Term) -> Term:
    return x.tape.add("!=", "b1", x, x)


def is_infinite(x: Term) -> Term:
    return abs(x) >= float("inf")


def is_finite(x: Term) -> Term:
    return abs(x) < float("inf")
