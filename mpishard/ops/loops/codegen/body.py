"""What a loop does for one element, whatever the layout and the back end."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from mpishard.ops.loops.formulas import converted
from mpishard.ops.loops.loop import Input, Loop, Node, Output
from mpishard.ops.loops.scalar import SHORT_POWERS, cast, scalar_op
from mpishard.ops.loops.terms import Complex, Fault, Operation, Tape, Term, is_infinite, is_nan

TYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")
_KINDS = {np.dtype(kind): kind for kind in TYPES}
_MAY_OVERFLOW = frozenset({"exp", "exp2", "expm1", "sinh", "cosh", "pow", "hypot"})
_NEVER_INVALID = _MAY_OVERFLOW - {"pow"} | {"cbrt", "tanh", "atan", "atan2", "asinh"}
LIBRARY = _NEVER_INVALID | {"log", "log2", "log10", "log1p", "pow", "sin", "cos", "tan"}
LIBRARY |= {"asin", "acos", "acosh", "atanh"}
"""The operations that a math library approximates."""
_ALL_FLAGS = Fault.INVALID | Fault.DIVIDE | Fault.OVERFLOW
_MAY_BE_INVALID = {np.divide, np.sqrt, np.remainder, np.fmod, np.floor_divide}


class Unsupported(Exception):
    """It is one for NumPy."""


class Body(NamedTuple):
    operations: tuple[Operation, ...]
    slots: tuple[tuple[int, str], ...]
    """The inputs that it loads, and their types. A Python number comes once for each type."""
    results: tuple[tuple[int, ...], ...]
    """For each output, the operation that gives it; or two, for a complex one."""
    faults: tuple[tuple[Fault, int], ...]
    """The operations that tell of a fault, where the processor's own flags do not."""
    trusted: Fault
    """The processor's flags that mean what NumPy's do."""
    predicate: int | None


def kind_of(dtype: np.dtype[Any]) -> str:
    if dtype not in _KINDS:
        raise Unsupported(dtype)
    return _KINDS[dtype]


def parts_of(kind: str) -> tuple[str, ...]:
    return (f"f{int(kind[1:]) // 2}",) * 2 if kind[0] == "c" else (kind,)


@lru_cache(maxsize=1024)
def body_of(loop: Loop, exponents: tuple[tuple[int, float], ...] = ()) -> Body:
    """Raises `Unsupported`. `exponents` are inputs that have a value from `SHORT_POWERS`."""
    for each in loop.outputs:
        if each.reduction is not None:
            combiner(each.reduction, kind_of(each.dtype))
    plain = _Writer(loop, dict(exponents), _ALL_FLAGS).body()
    # A comparison with a NaN raises the invalid flag, and the library raises flags at will.
    kinds = [each.kind for each in plain.operations]
    orders = any(x.name[0] == "<" and kinds[x.operands[0]][0] == "f" for x in plain.operations)
    if any(each.name in LIBRARY for each in plain.operations):
        return _Writer(loop, dict(exponents), Fault.DIVIDE).body()
    if orders or any(each.reduction in (np.maximum, np.minimum) for each in loop.outputs):
        return _Writer(loop, dict(exponents), Fault.DIVIDE | Fault.OVERFLOW).body()
    return plain


@cache
def combiner(ufunc: np.ufunc, kind: str) -> Body:
    """One step of a reduction, for a real number or one part of a complex one."""
    is_ordered = kind[0] in "fc" and ufunc is np.multiply  # Another order might overflow.
    if is_ordered or (kind[0] == "c" and ufunc is not np.add):
        raise Unsupported(ufunc)
    dtype = np.dtype(parts_of(kind)[0])
    return body_of(Loop(0, (Input(dtype),) * 2, (Node(ufunc, (0, 1), dtype),), (Output(2, dtype),)))


class _Writer:
    def __init__(self, loop: Loop, exponents: Mapping[int, float], trusted: Fault) -> None:
        self._trusted = trusted
        self._loop, self._exponents, self._tape = loop, exponents, Tape()
        self._known = list(loop.inputs)
        self._computed: dict[int, Term | Complex] = {}
        self._slots: dict[tuple[int, str], int] = {}

    def read(self, number: int, kind: str) -> Term | Complex:
        if number in self._computed:
            return converted(self._computed[number], kind)
        dtype, weak = self._known[number]
        own = kind if weak else kind_of(dtype)
        slot = self._slots.setdefault((number, own), len(self._slots))
        loads = [self._tape.add("load", x, literal=(slot, n)) for n, x in enumerate(parts_of(own))]
        return converted(Complex(*loads) if loads[1:] else loads[0], kind)

    def compute(self, node: Node) -> None:
        kinds, numbers = (
            _operand_kinds(node, [self._known[n] for n in node.operands]),
            node.operands,
        )
        code: Callable[..., Any] | None = scalar_op(node.function).code.get(kinds[-1][0])
        if code is None:
            raise Unsupported(node.function)
        if node.function is np.power and numbers[1] in self._exponents:
            code, numbers = SHORT_POWERS[self._exponents[numbers[1]]], numbers[:1]
        operands, before = list(map(self.read, numbers, kinds)), len(self._tape.operations)
        self._computed[len(self._known)] = found = code(*operands)
        self._known.append(Input(node.dtype))
        called = {each.name for each in list(self._tape.operations)[before:]}
        may_be_invalid = node.function in _MAY_BE_INVALID or called & (LIBRARY - _NEVER_INVALID)
        if Fault.INVALID not in self._trusted and may_be_invalid and node.dtype.kind in "fc":
            is_new = _any(is_nan, _parts(found)) & ~_any(is_nan, _parts(*operands))
            self._tape.flag(Fault.INVALID, is_new)
        if called & _MAY_OVERFLOW:
            self._watch(_parts(found)[:1])

    def _watch(self, terms: list[Term]) -> None:
        if Fault.OVERFLOW not in self._trusted and terms:
            self._tape.flag(Fault.INFINITE, _any(is_infinite, terms))

    def body(self) -> Body:
        tape, trusted = self._tape, self._trusted
        for node in self._loop.nodes:
            self.compute(node)
        results = [self.read(each.source, kind_of(each.dtype)) for each in self._loop.outputs]
        self._watch([each for each in _parts(*results) if each.kind[0] == "f"])
        mask: Any = None if self._loop.predicate is None else self.read(self._loop.predicate, "b1")
        return Body(
            tuple(tape.operations),
            tuple(self._slots),
            tuple(tuple(part.number for part in _parts(each)) for each in results),
            tuple((fault, term.number) for fault, term in tape.faults.items()),
            trusted,
            None if mask is None else mask.number,
        )


def _parts(*values: Term | Complex) -> list[Term]:
    return [part for each in values for part in (each if isinstance(each, Complex) else [each])]


def _any(test: Callable[[Term], Term], terms: list[Term]) -> Term:
    return reduce(or_, map(test, terms))


def _operand_kinds(node: Node, operands: list[Input]) -> list[str]:
    """What NumPy casts the operands to. The last of them chooses the code."""
    function, result = node.function, kind_of(node.dtype)
    if function is cast and (operands[0].dtype.kind != "c" or result[0] in "bc"):  # Else it warns.
        return [result]
    if function is np.where and len(operands) == 3:
        return ["b1", result, result]
    if function in (np.real, np.imag, np.angle) and not any(dict(node.options).values()):
        return [kind_of(operands[0].dtype)]
    if node.options or not isinstance(function, np.ufunc) or function.nout > 1:
        raise Unsupported(function)
    given = [each.weak if each.weak not in (None, bool) else each.dtype for each in operands]
    try:
        *kinds, found = map(kind_of, function.resolve_dtypes((*given, None)))
    except TypeError:
        raise Unsupported(function) from None
    if found != result or len(set(kinds)) > 1:
        raise Unsupported(function)
    return kinds
