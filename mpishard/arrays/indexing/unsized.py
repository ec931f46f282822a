"""`x[mask]` while `jit` traces: a selection whose length nobody knows yet."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, python_scalar
from mpishard.arrays.core.elementwise import assign, cast, elementwise
from mpishard.arrays.reducing import complain
from mpishard.executor.sites import user_site
from mpishard.layout.reductions import identity

_ELEMENTWISE: set[Any] = {np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose}
_ELEMENTWISE |= {np.sinc, np.angle, np.copy, np.astype, np.zeros_like, np.ones_like, np.full_like}
_TOTALS: set[Any] = {np.sum, np.prod, np.any, np.all, np.nansum}
_TOTALS |= {np.mean, np.var, np.std, np.nanmean}
_EXTREMES = {np.max: "max", np.amax: "max", np.min: "min", np.amin: "min"}


class Choice(NamedTuple):
    """A mask as it was when it selected, with room for the `after` dimensions that follow it."""

    where: ShardedArray
    after: int
    given: ShardedArray
    writes: int

    @staticmethod
    def of(mask: ShardedArray, after: int) -> Choice:
        where = mask.copy()[(..., *[None] * after)]
        return Choice(where, after, mask, mask._aliased().memory.counter.writes)

    def is_same(self, other: Choice) -> bool:
        return self.given is other.given and (self.after, self.writes) == (
            other.after,
            other.writes,
        )


class Unsized(ShardedArray):
    """The selected elements stay where they are, in an array of the full shape.

    It can go through functions of single elements, be reduced, and be assigned under the same mask.
    All else needs its value, and so raises.
    """

    __slots__ = ("_choice", "_elements")
    _has_value = False

    def __init__(self, elements: ShardedArray, choice: Choice) -> None:
        self._elements, self._choice, self._alias = elements, choice, elements._aliased()

    @classmethod
    def of(cls, x: ShardedArray, mask: ShardedArray, axis: int) -> Unsized:
        choice = Choice.of(mask, x.ndim - axis - mask.ndim)
        elements = elementwise(np.where, choice.where, x, np.zeros((), x.dtype))
        return cls(cast(elements, x.dtype), choice)

    @property
    def _value(self) -> NoReturn:  # type: ignore[override]
        raise _unknown_length()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._elements.dtype

    @property
    def ndim(self) -> int:
        return self._elements.ndim - self._choice.given.ndim + 1

    def store(self, x: ShardedArray, mask: Any, axis: int) -> None:
        """`x[:, ..., :, mask] = self`"""
        if not isinstance(mask, ShardedArray):
            raise _unknown_length()
        self._check_same(Choice.of(mask, x.ndim - axis - mask.ndim))
        assign(x, self._elements, where=self._choice.where)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        (out, *_) = keywords.pop("out", [None])
        elementwise = method == "__call__" and ufunc.nout == 1 and not ufunc.signature
        if not elementwise or "where" in keywords or not isinstance(out, Unsized | None):
            raise _unknown_length()
        # The other elements are not touched, so they cause no warning and no error.
        elements, target = map(self._spread, inputs), self._spread(out)
        found = ufunc(*elements, out=(target,), where=self._choice.where, **keywords)
        return self._like(found) if out is None else out

    def __array_function__(
        self,
        function: Any,
        types: Collection[type],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        if "out" in keywords or (function is np.where and len(arguments) == 1):
            raise _unknown_length()
        if function in _ELEMENTWISE:
            options = {name: self._spread(each) for name, each in keywords.items()}
            found = function(*map(self._spread, arguments), **options)
            return self._like(found)
        if function is np.count_nonzero and len(arguments) == 1:
            count = np.sum(self.astype(bool), **keywords)
            is_int = isinstance(np.count_nonzero(np.empty((0,) * self.ndim), **keywords), int)
            return python_scalar(count) if is_int else count  # As before NumPy 2.3.
        if function in (*_TOTALS, *_EXTREMES) and len(arguments) in (1, 2) and arguments[0] is self:
            return self._reduced(function, *arguments[1:], **keywords)
        raise _unknown_length()

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, **options)

    def __repr__(self) -> str:
        return f"<a selection of {self.dtype} by a mask, while jit traces>"

    def _like(self, elements: ShardedArray) -> Unsized:
        return Unsized(elements, self._choice)

    def _check_same(self, other: Choice) -> None:
        """Where tracing cannot tell, the program compares the two masks when it runs."""
        where, after, _, _ = self._choice
        if (after, where.shape) != (other.after, other.where.shape):
            raise _unknown_length()
        if not self._choice.is_same(other):
            message = (
                f"{user_site()}: under jit, selections that meet must be made by the same mask, "
                "but these masks differ.\nMove this line out of the compiled function."
            )
            complain(where != other.where, message, ValueError)

    def _spread(self, value: Any) -> Any:
        """An operand, ready to meet the array of the full shape."""
        if isinstance(value, Unsized):
            self._check_same(value._choice)
            return value._elements
        array = arraylike(value) if isinstance(value, list | tuple) else value
        if isinstance(ndim := getattr(array, "ndim", 0), int) and ndim > self._choice.after:
            raise _unknown_length()
        return value

    def _reduced(self, function: Any, axis: Any = None, **options: Any) -> Any:
        elements, (where, after, mask, _) = self._elements, self._choice
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        first = self.ndim - after - 1
        if first not in axes or options.keys() - {"dtype", "ddof", "initial"}:
            raise _unknown_length()
        if function in _EXTREMES and "initial" not in options:
            complain(~np.any(where), "a mask that selects nothing has no extreme.", ValueError)
            if self.dtype.kind not in "biuf":
                raise _unknown_length()
            options["initial"] = identity(_EXTREMES[function], self.dtype)[()]
        others = (dim + (mask.ndim - 1) * (dim > first) for dim in axes if dim != first)
        return function(
            elements, (*range(first, first + mask.ndim), *others), where=where, **options
        )


def _unknown_length() -> TypeError:
    return TypeError(
        f"{user_site()}: x[mask] has a shape that depends on the data, which is not known while "
        "jit traces.\nIt may go through ufuncs, be reduced, or be assigned to y[mask]. For all "
        "else use numpy.where or where=, or select outside the compiled function."
    )


def _method(function: Any) -> Any:
    return lambda *arguments, **keywords: function(*arguments, **keywords)


for _function in (*_TOTALS, *_EXTREMES, *_ELEMENTWISE):
    if hasattr(np.ndarray, _function.__name__) and _function is not np.clip:
        setattr(Unsized, _function.__name__, _method(_function))
