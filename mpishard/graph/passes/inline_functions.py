"""Expands the library's own functions of elements into ufuncs, `where` and casts, which can be fused.

Each is called on stand-ins that write down what is done to them. One that does anything else, or
whose result would come out differently, stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import Usage, called, same_spec
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import WEAK_TYPES, sample, spec_of
from mpishard.ops.loops.elementwise import elementwise_p, update_p
from mpishard.ops.loops.scalar import cast, scalar_op


def inline_element_functions(graph: Graph) -> Graph:
    usage, instructions = Usage(graph), []
    scalars = {
        value: held
        for value, held in graph.constants.items()
        if not value.spec.shape and usage.is_settled(value)
    }
    for each in graph.instructions:
        expansion = _Expansion(each.site)
        if _calls_composite(each) and expansion.replaces(each, scalars):
            instructions += expansion.instructions
            graph.constants.update(expansion.constants)
        else:
            instructions.append(each)
    graph.instructions = instructions
    return graph


def _calls_composite(instruction: Instruction) -> bool:
    return (
        instruction.primitive in (elementwise_p, update_p)
        and len(instruction.results) < 2
        and scalar_op(instruction.parameters["function"]).composite
        and all(value.spec.dtype.kind in "biufc" for value in instruction.operands)
    )


class _CannotInline(Exception):
    pass


class _Expansion:
    def __init__(self, site: str) -> None:
        self._site = site
        self.instructions: list[Instruction] = []
        self.constants: dict[Value, Any] = {}

    def replaces(self, call: Instruction, scalars: dict[Value, Any]) -> bool:
        """Traces the call's function. What it does to `scalars` alone is computed here and now."""
        parameters, updates = call.parameters, call.primitive is update_p
        end = len(call.operands) - parameters.get("masked", False)
        elements = [
            scalars[value] if value in scalars else _Elements(self, value, temporary=False)
            for value in call.operands[updates:end]
        ]
        try:
            with np.errstate(all="raise"):
                found = parameters["function"](*elements, **dict(parameters.get("options", ())))
        except (_CannotInline, ArithmeticError, AttributeError, TypeError, ValueError):
            return False
        if not (isinstance(found, _Elements) and found.temporary):
            return False
        if updates:
            operands = call.operands[0], found.value, *call.operands[end:]
            assigning = parameters | {"function": np.copyto, "options": ()}
            self.instructions.append(Instruction(update_p, operands, assigning, (), self._site))
            return True
        last = self.instructions[-1]
        is_last, last.results = last.results == (found.value,), call.results
        return is_last and same_spec(found.value.spec, call.results[0].spec)

    def apply(self, function: Callable[..., Any], *operands: Any, **options: Any) -> _Elements:
        values = list(map(self._value_of, operands))
        if not any(isinstance(value.spec, ArraySpec) for value in values):
            raise _CannotInline
        if set(np.geterr().values()) != {"raise"}:  # The function silences some warnings.
            raise _CannotInline
        parameters = {"function": function, "options": tuple(options.items())}
        self.instructions.append(called(elementwise_p, values, self._site, **parameters))
        return _Elements(self, self.instructions[-1].results[0], temporary=True)

    def _value_of(self, operand: Any) -> Value:
        if isinstance(operand, _Elements):
            return operand.value
        is_numpy = isinstance(operand, np.generic | np.ndarray)
        if not (type(operand) in WEAK_TYPES or (is_numpy and not operand.shape)):
            raise _CannotInline
        self.constants[value := Value(spec_of(operand))] = operand
        return value


class _Elements(NDArrayOperatorsMixin):
    """Stands for a block. It has no shape, since that differs from rank to rank."""

    def __init__(self, expansion: _Expansion, value: Value, temporary: bool) -> None:
        self.expansion, self.value, self.temporary = expansion, value, temporary
        self.dtype = value.spec.dtype

    def astype(self, dtype: Any, copy: bool = True) -> _Elements:
        if dtype == self.dtype and not copy:
            return self
        return self.expansion.apply(cast, self, dtype=np.dtype(dtype))

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is not int or exponent != 2:  # NumPy's operator has other shortcuts too.
            raise _CannotInline
        return np.square(self)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any
    ) -> Any:
        if method != "__call__" or ufunc.nout > 1 or ufunc.signature or options:
            raise _CannotInline
        found = self.expansion.apply(ufunc, *inputs)
        if not out:
            return found
        (target,) = out
        if not (isinstance(target, _Elements) and target.temporary):
            raise _CannotInline
        target.value = found.astype(target.dtype, copy=False).value
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self.expansion.apply(np.where, *args)
        if function not in _COMPOSITES or keywords:
            raise _CannotInline
        return _COMPOSITES[function](*args)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise _CannotInline

    __array__ = __bool__ = __ipow__ = _refuse


def _result_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(sample(x.value.spec) if type(x) is _Elements else x for x in operands))


def _converted(operand: Any, dtype: np.dtype[Any]) -> Any:
    """A plain operand that is known only at run time is left to NumPy's promotion."""
    if not isinstance(operand, _Elements):
        return np.array(operand, dtype)[()]
    if isinstance(operand.value.spec, ArraySpec):
        return operand.astype(dtype, copy=False)
    if operand.value.spec.weak is int and dtype.kind != "f":  # It might not fit.
        raise _CannotInline
    return operand


def _clip(elements: Any, low: Any, high: Any) -> Any:
    dtype = _result_type(*(each for each in (elements, low, high) if each is not None))
    if dtype.kind not in "iuf" or not isinstance(elements, _Elements):
        raise _CannotInline
    elements = _converted(elements, dtype)
    for limit, bound in ((np.maximum, low), (np.minimum, high)):
        elements = elements if bound is None else limit(elements, _converted(bound, dtype))
    return elements


def _select(conditions: Sequence[Any], choices: Sequence[Any], default: Any) -> Any:
    dtype = _result_type(*choices, default)
    found = _converted(default, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        found = np.where(condition, _converted(choice, dtype), found)
        if found.dtype != dtype:
            raise _CannotInline
    return found


_COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.select: _select,
    np.result_type: _result_type,
}
