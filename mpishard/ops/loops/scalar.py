"""The table of scalar operations: each one's name in saved programs, its cost and its code.

Names are only ever added, so that old programs keep loading. Code is given by the kind of NumPy's own
loop, as a function of terms that have that loop's type already. It gives NumPy's bits, unless it calls
the math library.
"""

import builtins
import operator
from collections.abc import Callable, Container, Mapping
from functools import partial
from inspect import signature
from math import pi
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mpishard.ops.core.numpy_internals import umath
from mpishard.ops.loops import formulas
from mpishard.ops.loops.terms import Complex, call, is_finite, is_infinite, is_nan, pick

F = TypeVar("F", bound=Callable[..., Any])
Options: TypeAlias = tuple[tuple[str, Any], ...]
"""A function's keyword arguments."""

CHEAP, DIVISION, COSTLY = 1, 2, 8
NUMPY_OPTIONS = {"dtype", "casting", "signature", "order", "subok", "decimals", "nan", "posinf"}
NUMPY_OPTIONS |= {"neginf", "deg", "equal_nan", "unit", "timezone", "weekmask", "holidays", "roll"}
"""The keywords that a saved program may pass on to NumPy's functions."""


class ScalarOp(NamedTuple):
    name: str | None = None
    cost: int = COSTLY
    symbol: str | None = None
    code: Mapping[str, Callable[..., Any]] = {}
    reduction: str | None = None
    """The all_reduce that combines its partial results."""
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
    code = {kind: each for key in kinds for each in [columns.pop(key)] for kind in key}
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


def _same(x: Any) -> Any:
    return x


def _by_parts(function: Callable[..., Any]) -> Callable[..., Complex]:
    return lambda *operands: Complex(*map(function, *operands))


_add, _sub, _mul, _neg = operator.add, operator.sub, operator.mul, operator.neg
_and, _or, _xor, _product = operator.and_, operator.or_, operator.xor, formulas.complex_product

_row(np.add, CHEAP, "+", fiu=_add, b=_or, c=_by_parts(_add), reduction="sum")
_row(np.subtract, CHEAP, "-", fiu=_sub, c=_by_parts(_sub))
_row(np.multiply, CHEAP, "*", fiu=_mul, b=_and, c=_product, reduction="product")
_row(np.square, CHEAP, fiu=lambda x: x * x, c=lambda z: _product(z, z))
_row(np.divide, DIVISION, "/", f=operator.truediv, c=formulas.complex_quotient)
_row(np.reciprocal, DIVISION, f=lambda x: 1 / x, c=formulas.complex_reciprocal)
_row(np.power, COSTLY, "**", f=formulas.power)
_row(np.floor_divide, COSTLY, "//", f=formulas.quotient, iu=formulas.integer_quotient)
_row(
    np.remainder,
    COSTLY,
    "%",
    f=formulas.remainder,
    iu=lambda a, b: formulas.integer_divmod(a, b)[1],
)
_row(np.sqrt, 2 * DIVISION, f=partial(call, "sqrt"))
_row(np.fmod, f=operator.mod)
_row(np.positive, CHEAP, fiuc=_same)
_row(np.conjugate, CHEAP, fiu=_same, c=lambda z: Complex(z.real, -z.imag))
_row(np.negative, CHEAP, fiu=_neg, c=_by_parts(_neg))
_row(np.absolute, CHEAP, fi=abs, ub=_same, c=formulas.modulus)
_row(np.fabs, CHEAP, f=abs)
_row(np.sign, fiu=lambda x: pick(x > 0, 1, pick(x < 0, -1, pick(x == 0, 0, x))))
_row(np.signbit, CHEAP, f=lambda x: call("copysign", x.like(1), x) < 0)
_row(np.heaviside, f=lambda x, y: pick(x == 0, y, pick(x > 0, 1, pick(x < 0, 0, x))))
_f: Any
for _f in np.floor, np.ceil, np.trunc:
    _row(_f, f=partial(call, _f.__name__), iub=_same)
for _f in (np.cbrt, np.rint, np.copysign, np.hypot, np.exp2, np.expm1, np.log, np.log2):
    _row(_f, f=partial(call, _f.__name__))
for _f in (np.log10, np.tan, np.sinh, np.cosh, np.tanh):
    _row(_f, f=partial(call, _f.__name__))
for _f in (np.arcsin, np.arccos, np.arctan, np.arctan2, np.arctanh):
    _row(_f, f=partial(call, _f.__name__.replace("arc", "a")))
for _f, _name_in_c in (np.log1p, "log1p"), (np.arcsinh, "asinh"), (np.arccosh, "acosh"):
    _row(_f, f=partial(formulas.unbounded, _name_in_c))
for _f in np.sin, np.cos:
    _row(_f, f=partial(formulas.periodic, _f.__name__))
_row(np.exp, f=formulas.exp, c=formulas.complex_exp)
for _f in np.radians, np.deg2rad:
    _row(_f, CHEAP, f=lambda x: x * (x.like(pi) / 180))
for _f in np.degrees, np.rad2deg:
    _row(_f, CHEAP, f=lambda x: x * (180 / x.like(pi)))
_row(np.real, CHEAP, c=lambda z: z.real)
_row(np.imag, CHEAP, c=lambda z: z.imag)
_row(np.angle, c=lambda z: call("atan2", z.imag, z.real))


def _extremes(function: Any, lenient: Any, beats: Any, for_truth: Any, reduction: str) -> None:
    def plain(a: Any, b: Any) -> Any:
        return pick(beats(a, b), a, b)

    floats = {
        function: lambda a, b: pick(is_nan(a), a, plain(a, b)),
        lenient: lambda a, b: pick(is_nan(b), a, plain(a, b)),
    }
    _row(function, CHEAP, f=floats[function], iu=plain, b=for_truth, reduction=reduction)
    _row(lenient, CHEAP, f=floats[lenient], iu=plain, b=for_truth)


def _logical(function: Any) -> Callable[..., Any]:
    return lambda *operands: function(*[formulas.converted(x, "b1") for x in operands])


_extremes(np.maximum, np.fmax, operator.gt, _or, "max")
_extremes(np.minimum, np.fmin, operator.lt, _and, "min")
_row(np.isnan, CHEAP, fiub=is_nan, c=lambda z: _or(*map(is_nan, z)))
_row(np.isinf, CHEAP, f=is_infinite, c=lambda z: _or(*map(is_infinite, z)))
_row(np.isfinite, CHEAP, f=is_finite, c=lambda z: _and(*map(is_finite, z)))
_row(np.equal, CHEAP, "==", fiub=operator.eq, c=lambda a, b: _and(*map(operator.eq, a, b)))
_row(np.not_equal, CHEAP, "!=", fiub=operator.ne, c=lambda a, b: _or(*map(operator.ne, a, b)))
_row(np.less, CHEAP, "<", fiub=operator.lt)
_row(np.less_equal, CHEAP, "<=", fiub=operator.le)
_row(np.greater, CHEAP, ">", fiub=operator.gt)
_row(np.greater_equal, CHEAP, ">=", fiub=operator.ge)
_row(np.logical_and, CHEAP, fiubc=_logical(_and), reduction="bitwise_and")
_row(np.logical_or, CHEAP, fiubc=_logical(_or), reduction="bitwise_or")
_row(np.logical_xor, fiubc=_logical(_xor), reduction="bitwise_xor")
_row(np.logical_not, CHEAP, fiubc=_logical(operator.invert))
_row(np.bitwise_and, CHEAP, "&", iub=_and, reduction="bitwise_and")
_row(np.bitwise_or, CHEAP, "|", iub=_or, reduction="bitwise_or")
_row(np.bitwise_xor, COSTLY, "^", iub=_xor, reduction="bitwise_xor")
_row(np.invert, CHEAP, iub=operator.invert)
_row(np.left_shift, iu=formulas.left_shift)
_row(np.right_shift, iu=formulas.right_shift)
_row(np.where, CHEAP, fiub=pick, c=lambda test, a, b: _by_parts(partial(pick, test))(a, b))
_row(np.copyto, CHEAP)
_row(cast, CHEAP, fiubc=_same)


def _half_power(x: Any) -> Any:
    """Older versions of NumPy follow C's `pow`, which differs from the root at -0 and -inf."""
    if np.signbit(np.power([-0.0, -0.0], 0.5)).all():
        return call("sqrt", x)
    return call("sqrt", pick((x == 0) | is_infinite(x), abs(x), x))


SHORT_POWERS: dict[float, Callable[[Any], Any]] = {
    -1: lambda x: 1 / x,
    0.5: _half_power,
    1: _same,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    5: lambda x: (x * x) * (x * x) * x,
}
"""For a single exponent. NumPy takes the first four this way too."""

KINDS: dict[Any, str] = {f: kind for f in FUNCTIONS.values() if (kind := scalar_op(f).reduction)}
"""The ufuncs whose blocks one all_reduce can combine."""
