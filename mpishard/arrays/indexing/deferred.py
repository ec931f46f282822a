"""`x[mask]` while calls are recorded: it stays a predicate, unless something needs its length."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.indexing.consumers import is_used_up
from mpishard.arrays.indexing.masking import Masked
from mpishard.arrays.indexing.unsized import Choice, Unsized
from mpishard.executor.sites import user_frame
from mpishard.ops.core import current_interpreter
from mpishard.ops.loops.choice import WORTH_COMPILING


def read(selection: Masked) -> ShardedArray:
    x, mask = selection.x, selection.mask
    pays = (
        current_interpreter().defers
        and isinstance(mask, ShardedArray)
        and x.dtype.kind in "biufc"
        and any(x.sharding.axes)
        and x._value.spec.layout.largest_block >= WORTH_COMPILING
    )
    return (
        Deferred.of(x, mask, selection.axis)
        if pays and is_used_up(user_frame([1]))
        else selection.read()
    )


class Deferred(NDArrayOperatorsMixin, Unsized):
    __slots__ = ("_sized", "finished")
    __pow__, __ipow__ = Unsized.__pow__, Unsized.__ipow__

    def __init__(self, elements: ShardedArray, choice: Choice) -> None:
        self._elements, self._choice, self._alias = elements, choice, None
        self._sized: ShardedArray | None = None
        self.finished: Callable[[ShardedArray], Any] = lambda array: array
        """Makes of the selected elements what the program expects."""

    @property
    def _value(self) -> Any:  # type: ignore[override]
        if self._sized is None:
            where, after, mask, _ = self._choice
            axis = self._elements.ndim - mask.ndim - after
            self._sized = Masked(self._elements, where[(..., *[0] * after)], axis).read()
        return self._sized._base

    def store(self, x: ShardedArray, mask: Any, axis: int) -> None:
        with suppress(TypeError, ValueError):
            if self._sized is None and (mask.ndim, x.ndim) == (
                self._choice.given.ndim,
                self._elements.ndim,
            ):
                return super().store(x, mask, axis)
        return Masked(x, mask, axis).write(ShardedArray(self._value, self._aliased()))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        with suppress(TypeError, ValueError):
            return Unsized.__array_ufunc__(self, ufunc, method, *inputs, **keywords)
        return getattr(ufunc, method)(*_sized(inputs), **_sized(keywords))

    def __array_function__(
        self,
        function: Any,
        types: Collection[type],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        with suppress(TypeError, ValueError):
            if self._sized is None:
                return super().__array_function__(function, types, arguments, keywords)
        return function(*_sized(arguments), **_sized(keywords))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """For another library's container, which the source cannot tell from one of ours."""
        return np.array(_sized(self), dtype)

    def __repr__(self) -> str:
        return repr(_sized(self))

    def _like(self, elements: ShardedArray) -> Unsized:
        found = Deferred(elements, self._choice)
        found.finished = self.finished
        return found

    def _check_same(self, other: Choice) -> None:
        if self._sized is not None or not self._choice.is_same(other):
            raise TypeError("the selections need their lengths")

    def _spread(self, value: Any) -> Any:
        if isinstance(value, Deferred):
            value._check_same(self._choice)
        return super()._spread(value)


def _sized(value: Any) -> Any:
    if isinstance(value, Deferred):
        return value.finished(ShardedArray(value._value, value._alias))
    if isinstance(value, Mapping):
        return {key: _sized(each) for key, each in value.items()}
    return type(value)(map(_sized, value)) if type(value) in (list, tuple) else value
