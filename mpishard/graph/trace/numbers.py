"""Numbers among a traced function's arguments, and what is computed from them alone.

Each has the value of the call that is traced. If anything asks for that value, the `Guards` notes
it, and the program is used again only for calls in which it comes out the same.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.sites import user_site
from mpishard.graph.trace.builder import Builder, Traced, tracing
from mpishard.graph.trace.guards import Guards, Line, exactly, is_number
from mpishard.graph.trace.trees import mapped
from mpishard.ops.core import Plain, RunTimeNumber, Spec, bind, primitive, sample, spec_of

_TAKE_RUN_TIME_NUMBERS = (np.where, np.clip, np.copyto, np.full_like)


def _unless_numbers(*specs: Spec, function: Any, spec: Spec) -> str | None:
    numbers = all(isinstance(each, Plain) and not each.shape for each in (spec, *specs))
    return None if numbers else "arithmetic of numbers that is applied to an array"


@primitive(
    "number", lambda *specs, function, spec: spec, writes=(), aliases=(), refusal=_unless_numbers
)
def number_p(result: Plain, *operands: Any, function: Callable[..., Any], spec: Plain) -> Any:
    """One of Python's operators, a ufunc or a scalar type, applied to numbers."""
    return function(*operands)


class Number(RunTimeNumber):
    """Without guards it has no value at all, like a loop's counter."""

    def __init__(
        self,
        traced: Traced,
        value: Any = None,
        guards: Guards | None = None,
        line: Line | None = None,
    ) -> None:
        self._traced, self._value, self._guards, self._line = traced, value, guards, line
        self.spec = traced.spec

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(dt, float)` says what it says without jit."""
        return getattr(self.spec, "weak", None) or self.spec.dtype.type

    def as_operand(self) -> Any:
        return self.needed() if self.is_settled or tracing() is None else self._traced

    @property
    def is_settled(self) -> bool:
        """Once its value was needed it is that value for good, also as the key of somebody's cache."""
        return bool(self._guards and self._line and self._line.number in self._guards.relied_on)

    def stored_as(self, dtype: np.dtype[Any]) -> Any:
        if dtype.kind in "biufc":
            return _computed(dtype.type, self)
        element = np.empty((), dtype)
        element[...] = self.needed()
        return element

    def as_array(self, dtype: np.dtype[Any] | None = None) -> Any:
        element, tracer = self.stored_as(dtype or self.spec.dtype), tracing()
        if type(element) is Number and tracer:
            return tracer.replicated(element._traced)
        return np.asarray(element)

    def needed(self) -> Any:
        if self.is_settled:
            return self._value
        guards, line = self._guards, self._line

        self._traced.tracer.check_running()
        if guards is None or line is None:
            raise TypeError(
                f"{user_site()}: this needs the value of a number that changes as the program "
                "runs, which is not known while jit traces.\nUse ms.lax.dynamic_slice or "
                "ms.lax.dynamic_update_slice to index, ms.cond to choose, or ms.callback to look."
            )
        guards.relied_on[line.number] = exactly(self._value)
        return self._value

    def __getattr__(self, name: str) -> Any:
        stand_in = self._stand_in()
        if name.startswith("_") or not hasattr(stand_in, name):
            raise AttributeError(f"{type(stand_in).__name__!r} object has no attribute {name!r}")
        if name == "astype":
            return lambda dtype, **_: self.stored_as(np.dtype(dtype))
        same_for_all = name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes")
        return getattr(stand_in if same_for_all else self.needed(), name)

    def _stand_in(self) -> Any:
        return self.__class__(1) if self._guards is None else self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.needed(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        everything = (*inputs, *keywords.get("out", ()), keywords.get("where"))
        tracer = tracing()
        if tracer:
            for each in everything:
                if isinstance(each, ShardedArray):
                    return each.__array_ufunc__(ufunc, method, *inputs, **keywords)
            if method == "__call__" and not keywords and not ufunc.signature:
                if ufunc.nout == 1 and all(map(_is_any_number, inputs)):
                    return _computed(ufunc, *inputs)
                if any(type(each) is np.ndarray for each in inputs):
                    return ufunc(*(_lifted(tracer, each) for each in inputs))
        return getattr(ufunc, method)(*mapped(_needed, inputs), **mapped(_needed, keywords))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if ShardedArray in types and function in _TAKE_RUN_TIME_NUMBERS:
            return NotImplemented
        if function in (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj):
            return function(*(x._stand_in() if type(x) is Number else x for x in arguments))
        return function(*mapped(_needed, arguments), **mapped(_needed, keywords))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __deepcopy__(self, memo: object = None) -> Number:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        if self._guards is None or self._traced.tracer.finished:
            return f"<traced {self.__class__.__name__}>"
        return repr(self.needed())


def _is_any_number(value: Any) -> bool:
    return type(value) is Number or is_number(value)


def _needed(value: Any) -> Any:
    return value.needed() if type(value) is Number else value


def _lifted(tracer: Builder, value: Any) -> Any:
    return tracer.replicated(value) if type(value) is np.ndarray else value


def _computed(function: Callable[..., Any], *operands: Any) -> Any:
    tracer = tracing()
    operands = tuple(x._value if type(x) is Number and x.is_settled else x for x in operands)
    numbers = [each for each in operands if type(each) is Number]
    if tracer is None or not numbers:
        return function(*map(_needed, operands))
    guards = numbers[0]._guards
    value = None
    if guards and all(each._guards is guards for each in numbers):
        try:
            value = function(*(x._value if type(x) is Number else x for x in operands))
        except (ArithmeticError, ValueError):
            if tracer is numbers[0]._traced.tracer:  # Else the branch may never be taken.
                return function(*map(_needed, operands))
    if value is None or guards is None:
        with np.errstate(all="ignore"):
            spec = spec_of(function(*(sample(spec_of(each)) for each in operands)))
        return Number(bind(number_p, *operands, function=function, spec=spec))
    sources = [each._line if type(each) is Number else each for each in operands]
    line = guards.add(function, sources)
    if function is operator.pow:  # Its type depends on signs: 2 ** -1, and (-1) ** 0.5.
        kind = guards.add(type, [line])
        guards.relied_on[kind.number] = exactly(type(value))
    found = bind(number_p, *operands, function=function, spec=spec_of(value))
    return Number(found, value, guards, line)


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if _is_any_number(other):
            return _computed(function, *operands)
        if isinstance(other, ShardedArray):
            return NotImplemented
        if type(other) is np.ndarray and (tracer := tracing()):
            return function(*(_lifted(tracer, each) for each in operands))
        return function(*map(_needed, operands))

    return method


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: _computed(function, self)


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.needed(), *others)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
):
    setattr(Number, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _unary(getattr(operator, _name)))
for _function in (bool, int, float, complex, str, hash, format, round):
    setattr(Number, f"__{_function.__name__}__", _by_value(_function))
for _other in (operator.index, math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_other.__name__}__", _by_value(_other))
