"""What the compiler knows: for each function, an expression that gives NumPy's bits.

`{0}` and `{1}` are the operands, already of the type `{T}` of NumPy's own loop. Types are named as in
NumPy's type strings. Left to NumPy are the functions that it approximates with its own SIMD code
(exp, log, sin, power), and casts from floats to integers, whose overflow LLVM leaves undefined.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.ops.loops.functions import cast
from mpishard.ops.loops.loop import Input, Node

TYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
_NAMES = {np.dtype(name): name for name in TYPES}

# Numba assumes that signed integers do not overflow, so they wrap as unsigned ones.
_NEGATIVE = "{T}(u8(0) - u8({0}))"
_SIGNED_DIVISOR = "pick(({1} == 0) | ({1} == -1), {T}(1), {1})"
_DIVISOR = "pick({1} == 0, {T}(1), {1})"
_IN_WORD = "u8({1}) < u8(64)"

_COMPARISONS: dict[Any, str] = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
}
_TABLE: dict[Any, dict[str, str]] = {
    np.add: {"f": "{0} + {1}", "iu": "{T}(u8({0}) + u8({1}))", "b": "{0} | {1}"},
    np.subtract: {"f": "{0} - {1}", "iu": "{T}(u8({0}) - u8({1}))"},
    np.multiply: {"f": "{0} * {1}", "iu": "{T}(u8({0}) * u8({1}))", "b": "{0} & {1}"},
    np.square: {"f": "{0} * {0}", "iu": "{T}(u8({0}) * u8({0}))"},
    np.divide: {"f": "{0} / {1}"},
    np.reciprocal: {"f": "{T}(1) / {0}"},
    np.floor_divide: {
        "i": "pick({1} == 0, {T}(0), pick({1} == -1, "
        + (_NEGATIVE + ", {T}({0} // " + _SIGNED_DIVISOR + ")))"),
        "u": "pick({1} == 0, {T}(0), {T}({0} // " + _DIVISOR + "))",
    },
    np.remainder: {"i": "{T}({0} % " + _SIGNED_DIVISOR + ")", "u": "{T}({0} % " + _DIVISOR + ")"},
    np.positive: {"fiu": "{0}"},
    np.conjugate: {"fiu": "{0}"},
    np.negative: {"f": "negate({0})", "iu": _NEGATIVE},
    np.absolute: {"f": "fabs({0})", "i": "pick({0} < 0, " + _NEGATIVE + ", {0})", "ub": "{0}"},
    np.fabs: {"f": "fabs({0})"},
    np.sign: {
        "f": "pick({0} > 0, {T}(1), pick({0} < 0, {T}(-1), pick({0} == 0, {T}(0), {0})))",
        "i": "{T}(i8({0} > 0) - i8({0} < 0))",
        "u": "{T}({0} != 0)",
    },
    np.sqrt: {"f": "sqrt({0})"},
    np.floor: {"f": "floor({0})", "iub": "{0}"},
    np.ceil: {"f": "ceil({0})", "iub": "{0}"},
    np.trunc: {"f": "trunc({0})", "iub": "{0}"},
    np.rint: {"f": "rint({0})"},
    np.copysign: {"f": "copysign({0}, {1})"},
    np.maximum: {
        "f": "pick(({0} > {1}) | ({0} != {0}), {0}, {1})",
        "iu": "pick({0} > {1}, {0}, {1})",
        "b": "{0} | {1}",
    },
    np.minimum: {
        "f": "pick(({0} < {1}) | ({0} != {0}), {0}, {1})",
        "iu": "pick({0} < {1}, {0}, {1})",
        "b": "{0} & {1}",
    },
    np.isnan: {"fiub": "{0} != {0}"},
    np.isinf: {"f": "fabs({0}) == inf"},
    np.isfinite: {"f": "({0} == {0}) & (fabs({0}) != inf)"},
    np.equal: {"fiub": "{0} == {1}"},
    np.not_equal: {"fiub": "{0} != {1}"},
    **{
        ufunc: {"fiu": f"{{0}} {sign} {{1}}", "b": f"u1({{0}}) {sign} u1({{1}})"}
        for ufunc, sign in _COMPARISONS.items()
    },
    np.logical_and: {"b": "{0} & {1}", "fiu": "({0} != 0) & ({1} != 0)"},
    np.logical_or: {"b": "{0} | {1}", "fiu": "({0} != 0) | ({1} != 0)"},
    np.logical_xor: {"b": "{0} ^ {1}", "fiu": "({0} != 0) ^ ({1} != 0)"},
    np.logical_not: {"fiub": "{0} == 0"},
    np.bitwise_and: {"iub": "{T}({0} & {1})"},
    np.bitwise_or: {"iub": "{T}({0} | {1})"},
    np.bitwise_xor: {"iub": "{T}({0} ^ {1})"},
    np.invert: {"iu": "{T}(~{0})", "b": "{0} == 0"},
    np.left_shift: {"iu": "pick(" + _IN_WORD + ", {T}(u8({0}) << (u8({1}) & u8(63))), {T}(0))"},
    np.right_shift: {
        "i": "{T}(i8({0}) >> pick(" + _IN_WORD + ", i8({1}), i8(63)))",
        "u": "pick(" + _IN_WORD + ", {T}(u8({0}) >> (u8({1}) & u8(63))), {T}(0))",
    },
    np.where: {"fiub": "pick({0}, {1}, {2})"},
    cast: {"fiub": "{0}"},
}
EXPRESSIONS = {
    (function, kind): text
    for function, row in _TABLE.items()
    for kinds, text in row.items()
    for kind in kinds
}

ORDERING = frozenset({*_COMPARISONS, np.maximum, np.minimum, np.sign})
"""On a NaN the processor calls these invalid, and NumPy does not."""


class Unsupported(Exception):
    """The loop is one for NumPy."""


def name_of(dtype: np.dtype[Any]) -> str:
    if dtype not in _NAMES:
        raise Unsupported(dtype)
    return _NAMES[dtype]


def converted(text: str, source: str, target: str) -> str:
    if source == target:
        return text
    if source[0] == "f" and target[0] in "iu":
        raise Unsupported(cast)
    return f"({text} != 0)" if target == "b1" else f"{target}({text})"


def expression(function: Any, name: str, *operands: str) -> str:
    if (function, name[0]) not in EXPRESSIONS:
        raise Unsupported(function)
    return EXPRESSIONS[function, name[0]].format(*operands, T=name)


def operand_types(node: Node, operands: list[Input]) -> list[str]:
    """What NumPy casts the operands to. The last of them chooses the expression."""
    result = name_of(node.dtype)
    if node.function is cast:
        return [result]
    if node.function is np.where and len(operands) == 3:
        return ["b1", result, result]
    if node.options or not isinstance(node.function, np.ufunc) or node.function.nout > 1:
        raise Unsupported(node.function)
    given = [each.weak if each.weak not in (None, bool) else each.dtype for each in operands]
    try:
        *names, found = map(name_of, node.function.resolve_dtypes((*given, None)))
    except TypeError:
        raise Unsupported(node.function) from None
    if found != result or len(set(names)) > 1:
        raise Unsupported(node.function)
    return names
