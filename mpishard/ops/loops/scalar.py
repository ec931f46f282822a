"""The table of scalar operations: each one's name in saved programs, its cost and its code.

Names are only ever added, so that old programs keep loading. Code is given by the kind of NumPy's own
loop, and gives NumPy's bits: `{0}` and `{1}` are the operands, already of its type `{T}`. Left to NumPy
are the functions that it approximates with SIMD code of its own (exp, log, sin, power).
"""

import builtins
import operator
from collections.abc import Callable, Container, Mapping
from inspect import signature
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy._core import umath

F = TypeVar("F", bound=Callable[..., Any])
Options: TypeAlias = tuple[tuple[str, Any], ...]
"""A function's keyword arguments."""

CHEAP, COSTLY = 1, 8
NUMPY_OPTIONS = {"dtype", "casting", "signature", "order", "subok", "decimals", "nan", "posinf"}
NUMPY_OPTIONS |= {"neginf", "deg", "equal_nan", "unit", "timezone", "weekmask", "holidays", "roll"}
"""The keywords that a saved program may pass on to NumPy's functions."""


class ScalarOp(NamedTuple):
    name: str | None = None
    cost: int = COSTLY
    symbol: str | None = None
    code: Mapping[str, str] = {}
    cuda: str | None = None
    """The template that stands for the code where C's operator is not Python's."""
    reduction: str | None = None
    """The all_reduce that combines its partial results."""
    orders: bool = False
    """Whether it compares. On a NaN the processor calls that invalid, and NumPy does not."""
    composite: bool = False
    """Whether it is written in terms of the others, so that a compiler can expand it."""
    options: tuple[str, ...] = ()
    """A composite's own keywords."""


FUNCTIONS: dict[str, Callable[..., Any]] = {}
SCALAR_OPS: dict[int, ScalarOp] = {}
"""By the function's `id`, since a parameter that is looked up here may have no hash."""


def scalar_op(function: Any) -> ScalarOp:
    return SCALAR_OPS.get(id(function)) or ScalarOp()


def composite(name: str) -> Callable[[F], F]:
    """Names a function of single elements that works on NumPy and CuPy arrays alike."""

    def define(function: F) -> F:
        _name(name, function, composite=True, options=tuple(signature(function).parameters))
        return function

    return define


def unknown_option(options: Options, known: Container[str]) -> str | None:
    return next(
        (f"the unknown option {key!r:.100}" for key, _ in options if key not in known), None
    )


def _name(name: str, function: Any, **columns: Any) -> None:
    FUNCTIONS[name], SCALAR_OPS[id(function)] = function, ScalarOp(name, **columns)


def _members(prefix: str, module: Any, names: str = "") -> None:
    """Those that this NumPy has; by default, all ufuncs."""
    for name in names.split():
        if hasattr(module, name):
            _name(prefix + name.lstrip("_"), getattr(module, name))
    for each in () if names else vars(module).values():
        if isinstance(each, np.ufunc):
            _name(prefix + each.__name__, each)


def _row(function: Any, cost: int = COSTLY, symbol: str | None = None, **columns: Any) -> None:
    """A keyword that is no column lists kinds, and gives their code."""
    kinds = [key for key in columns if key not in ScalarOp._fields]
    code = {kind: text for key in kinds for text in [columns.pop(key)] for kind in key}
    SCALAR_OPS[id(function)] = ScalarOp(scalar_op(function).name, cost, symbol, code, **columns)


def cast(elements: Any, *, dtype: np.dtype[Any]) -> Any:
    return elements.astype(dtype)


_members("numpy.umath.", umath, "clip count endswith find index rfind rindex startswith _slice")
_members("numpy.umath.", umath, "_strip_chars _lstrip_chars _rstrip_chars")
_members("numpy.umath.", umath, "_strip_whitespace _lstrip_whitespace _rstrip_whitespace")
_members("numpy.strings.", np.strings)
_members("numpy.", np)
_members("numpy.strings.", np.strings, "capitalize lower swapcase title upper")
_members("numpy.", np, "copyto where round angle isclose nan_to_num fix i0 sinc iscomplex isreal")
_members("numpy.", np, "isneginf isposinf datetime_as_string is_busday busday_count busday_offset")
_members("operator.", operator, "add sub mul truediv floordiv mod pow neg pos abs invert")
_members("operator.", operator, "lt le eq ne gt ge and_ or_ xor lshift rshift not_")
_members("", builtins, "bool int float complex type")
for _kind in (np.dtype(code).type for code in "?bBhHiIlLqQefdgFDG"):
    _name(f"numpy.{_kind.__name__}", _kind)
_name("cast", cast)

# Numba assumes that signed integers do not overflow, so they wrap as unsigned ones.
_SUM, _DIFFERENCE, _PRODUCT = (f"{{T}}(u8({{0}}) {sign} u8({{1}}))" for sign in "+-*")
_NEGATIVE = "{T}(u8(0) - u8({0}))"
_SIGNED_DIVISOR = "pick(({1} == 0) | ({1} == -1), {T}(1), {1})"
_DIVISOR = "pick({1} == 0, {T}(1), {1})"
_IN_WORD = "u8({1}) < u8(64)"

_row(np.add, CHEAP, "+", f="{0} + {1}", iu=_SUM, b="{0} | {1}", reduction="sum")
_row(np.subtract, CHEAP, "-", f="{0} - {1}", iu=_DIFFERENCE)
_row(np.multiply, CHEAP, "*", f="{0} * {1}", iu=_PRODUCT, b="{0} & {1}", reduction="product")
_row(np.square, CHEAP, f="{0} * {0}", iu="{T}(u8({0}) * u8({0}))")
_row(np.divide, COSTLY, "/", f="{0} / {1}")
_row(np.reciprocal, f="{T}(1) / {0}")
_row(np.power, COSTLY, "**")
_row(
    np.floor_divide,
    symbol="//",
    i="pick({1} == 0, {T}(0), pick({1} == -1, "
    + _NEGATIVE
    + ", {T}({0} // "
    + _SIGNED_DIVISOR
    + ")))",
    u="pick({1} == 0, {T}(0), {T}({0} // " + _DIVISOR + "))",
    cuda="quotient",
)
_row(
    np.remainder,
    symbol="%",
    i="{T}({0} % " + _SIGNED_DIVISOR + ")",
    u="{T}({0} % " + _DIVISOR + ")",
    cuda="modulus",
)
_row(np.positive, fiu="{0}")
_row(np.conjugate, fiu="{0}")
_row(np.negative, CHEAP, f="negate({0})", iu=_NEGATIVE)
_row(np.absolute, CHEAP, f="fabs({0})", i="pick({0} < 0, " + _NEGATIVE + ", {0})", ub="{0}")
_row(np.fabs, f="fabs({0})")
_row(
    np.sign,
    f="pick({0} > 0, {T}(1), pick({0} < 0, {T}(-1), pick({0} == 0, {T}(0), {0})))",
    i="{T}(i8({0} > 0) - i8({0} < 0))",
    u="{T}({0} != 0)",
    orders=True,
)
_row(np.sqrt, f="sqrt({0})")
_row(np.floor, f="floor({0})", iub="{0}")
_row(np.ceil, f="ceil({0})", iub="{0}")
_row(np.trunc, f="trunc({0})", iub="{0}")
_row(np.rint, f="rint({0})")
_row(np.copysign, f="copysign({0}, {1})")
for _f, _sign, _bits, _all in (np.maximum, ">", "|", "max"), (np.minimum, "<", "&", "min"):
    _test = f"{{0}} {_sign} {{1}}"
    _code = {
        "f": f"pick(({_test}) | ({{0}} != {{0}}), {{0}}, {{1}})",
        "iu": f"pick({_test}, {{0}}, {{1}})",
    }
    _row(_f, CHEAP, None, **_code, b=f"{{0}} {_bits} {{1}}", reduction=_all, orders=True)
_row(np.isnan, fiub="{0} != {0}")
_row(np.isinf, f="fabs({0}) == inf")
_row(np.isfinite, f="({0} == {0}) & (fabs({0}) != inf)")
_row(np.equal, CHEAP, "==", fiub="{0} == {1}")
_row(np.not_equal, CHEAP, "!=", fiub="{0} != {1}")
for _c, _s in (np.less, "<"), (np.less_equal, "<="), (np.greater, ">"), (np.greater_equal, ">="):
    _row(_c, CHEAP, _s, fiu=f"{{0}} {_s} {{1}}", b=f"u1({{0}}) {_s} u1({{1}})", orders=True)
_row(np.logical_and, CHEAP, b="{0} & {1}", fiu="({0} != 0) & ({1} != 0)", reduction="bitwise_and")
_row(np.logical_or, CHEAP, b="{0} | {1}", fiu="({0} != 0) | ({1} != 0)", reduction="bitwise_or")
_row(np.logical_xor, b="{0} ^ {1}", fiu="({0} != 0) ^ ({1} != 0)", reduction="bitwise_xor")
_row(np.logical_not, CHEAP, fiub="{0} == 0")
_row(np.bitwise_and, CHEAP, "&", iub="{T}({0} & {1})", reduction="bitwise_and")
_row(np.bitwise_or, CHEAP, "|", iub="{T}({0} | {1})", reduction="bitwise_or")
_row(np.bitwise_xor, COSTLY, "^", iub="{T}({0} ^ {1})", reduction="bitwise_xor")
_row(np.invert, CHEAP, iu="{T}(~{0})", b="{0} == 0")
_row(np.left_shift, iu="pick(" + _IN_WORD + ", {T}(u8({0}) << (u8({1}) & u8(63))), {T}(0))")
_row(
    np.right_shift,
    i="{T}(i8({0}) >> pick(" + _IN_WORD + ", i8({1}), i8(63)))",
    u="pick(" + _IN_WORD + ", {T}(u8({0}) >> (u8({1}) & u8(63))), {T}(0))",
)
_row(np.where, CHEAP, fiub="pick({0}, {1}, {2})")
_row(np.copyto, CHEAP)
_row(cast, CHEAP, fiub="{0}")

KINDS: dict[Any, str] = {f: kind for f in FUNCTIONS.values() if (kind := scalar_op(f).reduction)}
"""The ufuncs whose blocks one all_reduce can combine."""
