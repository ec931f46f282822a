"""Leads Python's operators, NumPy's protocols and ndarray's methods to the table of functions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpishard.arrays.core.aliases import Alias, is_c_order
from mpishard.arrays.core.dispatch import FUNCTIONS, dispatch, takes_like
from mpishard.errors import ShardingError
from mpishard.layout.splits import is_replicated
from mpishard.ops.core import WEAK_TYPES, ArrayValue, RunTimeNumber, bind
from mpishard.ops.core.stack import on_top
from mpishard.ops.loops.elementwise import elementwise_p

_Method = Callable[..., Any]


def defers_to(other: Any) -> bool:
    """Whether it has opted out of ufuncs, so that its own reflected operator must get the call."""
    return getattr(other, "__array_ufunc__", True) is None


def _forward(ufunc: np.ufunc) -> _Method:
    def method(self: Any, other: Any) -> Any:
        # The commonest call of all goes straight to `bind`.
        kind = type(other)
        if self._alias is None and self._value.spec.shape:
            if kind is type(self) and other._alias is None:
                return kind(bind(elementwise_p, self._value, other._value, function=ufunc))
            if kind in WEAK_TYPES:
                return type(self)(bind(elementwise_p, self._value, other, function=ufunc))
        elif (
            (kind is type(self) or kind in WEAK_TYPES)
            and (self._alias and is_c_order(self._alias.strides) and self._has_value)
            and (values := _ready_values((self, other), type(self)))
        ):
            return type(self)(bind(elementwise_p, *values, function=ufunc))
        return NotImplemented if defers_to(other) else ufunc(self, other)

    return method


def _reflected(ufunc: np.ufunc) -> _Method:
    is_simple = ufunc.nout == 1 and not ufunc.signature

    def method(self: Any, other: Any) -> Any:
        may_be_ready = is_simple and type(other) in WEAK_TYPES and self._has_value
        if may_be_ready and (values := _ready_values((other, self), type(self))):
            return type(self)(bind(elementwise_p, *values, function=ufunc))
        return NotImplemented if defers_to(other) else ufunc(other, self)

    return method


def _operators(function: Any, forward: _Method | None = None) -> tuple[_Method, _Method, _Method]:
    """`a + b`, `b + a` and `a += b`."""

    def in_place(self: Any, other: Any) -> Any:
        return function(self, other) if self._is_scalar else function(self, other, out=(self,))

    return forward or _forward(function), _reflected(function), in_place


def _dispatched(function: Any) -> _Method:
    def method(*arguments: Any, **keywords: Any) -> Any:
        found = dispatch(function, arguments, keywords)
        return _as_eager(found, function, arguments, keywords) if on_top.get() else found

    return method


def _assignable(function: Any, doc: str) -> property:
    get = _dispatched(function)
    return property(get, lambda self, value: get(self).__setitem__(..., value), doc=doc)


def _unary(ufunc: np.ufunc) -> _Method:
    return lambda self: ufunc(self)


def _plainly(ufunc: np.ufunc) -> _Method:
    return lambda self, other: NotImplemented if defers_to(other) else ufunc(self, other)


def _converted(convert: Callable[[Any], Any]) -> _Method:
    def method(self: Any) -> Any:
        # NumPy decides, and words the error, for a stand-in of the same shape.
        element = self[(0,) * self.ndim] if self.size == 1 else np.zeros((), self.dtype)
        return convert(np.broadcast_to(np.asarray(element, self.dtype), self.shape))

    return method


class NumPyProtocols:
    __slots__ = ()
    _alias: Alias | None
    _value: ArrayValue
    _has_value = True

    @property
    def _is_plain(self) -> bool:
        return self._has_value and self._value.is_plain

    @property
    def _is_scalar(self) -> bool:
        return not self.ndim and self._value.is_scalar

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        simple = method == "__call__" and not (keywords or ufunc.signature) and ufunc.nout == 1
        kind: Any = type(self)
        if simple and (values := _ready_values(inputs, kind)):
            return kind(bind(elementwise_p, *values, function=ufunc))
        for each in (*inputs, *keywords.get("out", ())):
            if type(each) is not kind and _wraps_arrays(type(each)):
                return NotImplemented
        if method != "at" and "out" not in keywords:
            refuse_matrices(map(type, inputs))
        if ufunc.signature and method == "__call__":
            function = ufunc
        else:
            function, inputs = getattr(np.ufunc, method), (ufunc, *inputs)
        return _as_eager(dispatch(function, inputs, keywords), function, inputs, keywords)

    def __array_function__(
        self,
        function: Any,
        types: Collection[type],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        if takes_like(function):
            keywords = {**keywords, "like": self}
        found = dispatch(function, arguments, keywords)
        if len(types) > 1 and isinstance(found, NumPyProtocols):
            refuse_matrices(types)
        return _as_eager(found, function, arguments, keywords)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul, _plainly(np.matmul))
    __divmod__, __rdivmod__ = _operators(np.divmod, _plainly(np.divmod))[:2]
    __lt__, __le__, __gt__, __ge__ = map(
        _forward, (np.less, np.less_equal, np.greater, np.greater_equal)
    )
    __rpow__ = _operators(np.power)[1]
    __pow__, __ipow__ = _dispatched(operator.pow), _dispatched(operator.ipow)
    __eq__, __ne__ = _dispatched(operator.eq), _dispatched(operator.ne)
    __getitem__, __setitem__ = _dispatched(operator.getitem), _dispatched(operator.setitem)
    __bool__, __int__, __float__, __complex__ = map(_converted, (bool, int, float, complex))
    __index__ = _converted(operator.index)
    __neg__, __pos__, __abs__, __invert__ = map(
        _unary, (np.negative, np.positive, np.abs, np.invert)
    )

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    T = property(_dispatched(np.transpose), doc="The transpose: a view.")
    mT = property(_dispatched(np.matrix_transpose), doc="A view with the last two axes swapped.")
    flat = _assignable(np.flatiter, "Its elements in C order, to index, assign to or iterate over.")
    real = _assignable(np.real, "The real part: a view.")
    imag = _assignable(np.imag, "The imaginary part: a view, if the array is complex.")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _ready_values(inputs: Sequence[Any], kind: Any) -> list[Any] | None:
    """A ufunc's operands, if all are numbers or complete arrays with dimensions in C order."""
    values = []
    for each in inputs:
        if type(each) in WEAK_TYPES:
            values.append(each)
            continue
        if type(each) is not kind:
            return None
        alias, value = each._alias, each._base
        shape, _, sharding = value.spec
        if not shape or sharding._partial or (alias and not is_c_order(alias.strides)):
            return None
        values.append(value)
    return values


def _as_eager(found: Any, function: Any, arguments: Sequence[Any], keywords: Any) -> Any:
    """In a trace, arrays stand in for NumPy's own. Notes which results do, and where that fails."""
    if not ((top := on_top.get()) and top.traces):
        return found
    results, given = _arrays_in(found), _arrays_in([*arguments, *keywords.values()])
    if given and all(each._is_plain for each in given):
        for each in results:
            if each._has_value and is_replicated(each._value.spec):
                each._value.is_plain = True
            else:
                top.note_difference()
    if _needs_an_integer(function, arguments, results):
        top.note_difference()
    return found


def _needs_an_integer(function: Any, arguments: Sequence[Any], results: list[Any]) -> bool:
    """Whether a real scalar does what its stand-in cannot: pick a view, or repeat a list."""
    if function is operator.getitem:
        picks = {each._is_scalar for each in _arrays_in(arguments[1])} == {True}
        return picks and not all(each._is_scalar for each in results)
    repeats = any(type(x) in (list, tuple) for x in arguments) and arguments[0] is np.multiply
    return repeats and any(each._is_scalar for each in _arrays_in(arguments))


def _arrays_in(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [array for each in nested for array in _arrays_in(each)]
    return [nested] if isinstance(nested, NumPyProtocols) else []


def _wraps_arrays(kind: type) -> bool:
    """Whether this is a container such as xarray's, which will unwrap itself and ask again."""
    plain = np.ndarray.__array_ufunc__  # A subclass with another, as for units, is a container too.
    return getattr(kind, "__array_ufunc__", plain) is not plain and not (
        issubclass(kind, NumPyProtocols | RunTimeNumber)
        or hasattr(kind, "__cuda_array_interface__")
    )


def refuse_matrices(kinds: Iterable[type]) -> None:
    """NumPy's result would be a matrix too, whose `*` and `**` mean something else."""
    for kind in kinds:
        if issubclass(kind, np.matrix):
            raise ShardingError(
                "a sharded array cannot be combined with a numpy.matrix, whose * is a matrix "
                "product.\nPass matrix.A, and write @ for that product."
            )


def function_behind(name: str) -> Any:
    """ndarray's method if the table has it; else the function of that name, if that does the same."""
    own, function = getattr(np.ndarray, name), getattr(np, name, None)
    alike = function in FUNCTIONS and name not in _UNLIKE_THE_FUNCTION
    return function if alike and own not in FUNCTIONS else own


def _method(name: str) -> _Method:
    def method(*arguments: Any, **keywords: Any) -> Any:
        found = dispatch(function := function_behind(name), arguments, keywords)
        if arguments[0]._is_scalar and type(found) is type(arguments[0]) and not found.ndim:
            found._value.is_scalar = True
        return _as_eager(found, function, arguments, keywords)

    method.__name__, method.__doc__ = name, f"As `numpy.ndarray.{name}`."
    return method


_UNLIKE_THE_FUNCTION = ("compress", "partition", "resize", "sort")

for _name, _member in vars(np.ndarray).items():
    if callable(_member) and not _name.startswith("_"):
        setattr(NumPyProtocols, _name, _method(_name))
