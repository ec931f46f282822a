"""The standard's array, and the way from a function of sharded arrays to one of these."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpishard.array_api import devices
from mpishard.array_api.devices import Device, chosen
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import Wrapper, complete, replicated
from mpishard.arrays.creation import converting
from mpishard.executor.client import client
from mpishard.layout.box import Shape
from mpishard.layout.splits import is_replicated, rank_count

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_HOST = 1, 0

Function = Callable[..., Any]


def adapted(function: Function) -> Function:
    """A function of sharded arrays as one of `Array`s."""

    @wraps(function, updated=())
    def adapter(*arguments: Any, **keywords: Any) -> Any:
        return call(function, arguments, keywords)

    return adapter


def call(function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    operands: list[Array] = []

    def run(unwrapped: Callable[[Array], ShardedArray]) -> Any:
        return function(
            *_replaced(arguments, Array, unwrapped),
            **{name: _replaced(each, Array, unwrapped) for name, each in keywords.items()},
        )

    def noted(x: Array) -> ShardedArray:
        operands.append(x)
        return x._unwrapped()

    def wrapped(x: Any) -> Array:
        if isinstance(x, ShardedArray) and not x._is_scalar:
            return Array(x)
        device = operands[0].device if operands else chosen(None)
        return Array(converting.array(x, sharding=device.sharding(x.shape)))

    found = run(noted)
    if operands and _would_be_left_behind(found, operands[0]._array):
        found = run(lambda x: x._array)
    return _replaced(found, (ShardedArray, np.generic, np.ndarray), wrapped)


def _would_be_left_behind(found: Any, source: ShardedArray) -> bool:
    """Whether it is a view of a script's large array, which only its own views follow as it moves."""
    first = found[0] if isinstance(found, list | tuple) and found else found
    if not (isinstance(first, ShardedArray) and first._alias):
        return False
    now = source._as_sharded()
    return now is not source and first._alias.memory.counter is now._aliased().memory.counter


def _replaced(value: Any, kinds: Any, change: Function) -> Any:
    if isinstance(value, kinds):
        return change(value)
    if not isinstance(value, list | tuple):
        return value
    items = [_replaced(each, kinds, change) for each in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _operators(function: np.ufunc) -> tuple[Function, Function, Function]:
    """`a + b`, `b + a` and `a += b`."""

    def forward(self: Array, other: Any, /) -> Any:
        return call(function, (self, other), {})

    def reflected(self: Array, other: Any, /) -> Any:
        return call(function, (other, self), {})

    def in_place(self: Array, other: Any, /) -> Array:
        x = self._unwrapped()
        function(x, _replaced(other, Array, Array._unwrapped), out=x)
        return self

    return forward, reflected, in_place


def _unary(function: np.ufunc) -> Function:
    return lambda self, /: call(function, (self,), {})


def _converted(convert: Any) -> Function:
    return lambda self, /: convert(self._unwrapped())


class Array(Wrapper):
    """A sharded array as the standard wants it: no operation gives a scalar in place of an array.

    `asarray` makes one, and `mpishard.asarray` gives the sharded array back. Neither copies.
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._array.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements in the whole array."""
        return self._array.size

    @property
    def device(self) -> Device:
        """The ranks and the memory that it is in."""
        return Device(self._array.mesh)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """The array itself if it is on this device, and otherwise a copy that is."""
        if stream is not None:
            raise ValueError(f"to_device takes no stream, but was given {stream!r}.\nLeave it out.")
        target = chosen(device, self._array.mesh)
        if target == self.device:
            return self
        return Array(converting.array(self._unwrapped(), sharding=target.sharding(self.shape)))

    T = property(adapted(np.transpose), doc="The transpose: a view.")
    mT = property(adapted(np.matrix_transpose), doc="A view with the last two axes swapped.")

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
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __rpow__, __ipow__ = _operators(np.power)[1:]
    __pow__, __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        adapted(getattr(operator, name)) for name in ("pow", "lt", "le", "gt", "ge", "eq", "ne")
    )
    __neg__, __pos__, __abs__, __invert__ = map(
        _unary, (np.negative, np.positive, np.abs, np.invert)
    )
    __getitem__, __setitem__ = adapted(operator.getitem), adapted(operator.setitem)
    __bool__, __int__, __float__, __complex__, __index__, __len__, __str__ = map(
        _converted, (bool, int, float, complex, operator.index, len, str)
    )

    def __round__(self, digits: int | None = None) -> Any:
        return round(np.asarray(self).item(), digits)

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in VERSIONS:
            raise ValueError(
                f"version {api_version!r} of the Array API was asked for, which is not known.\n"
                f"Ask for one of {', '.join(VERSIONS)}."
            )
        return sys.modules["mpishard.array_api"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        found = call(getattr(ufunc, method), inputs, keywords)
        out = keywords.get("out", ())
        return out[0] if len(out) == 1 else found  # So `plain += x` stays plain.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        x = self._at_hand(copy)
        if not is_replicated(x._value.spec):
            raise TypeError(self._not_at_hand("NumPy"))
        return x.__array__(dtype, copy)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        x = self._at_hand(copy)
        # Not by this rank's own block, or only some ranks would raise.
        is_whole = is_replicated(x._value.spec) or rank_count(x.mesh) == 1
        if not is_whole or (client() and copy is False):
            raise BufferError(self._not_at_hand("DLPack"))
        whole: Any = x.gather() if client() else complete(x).local
        options: dict[str, Any] = {"max_version": max_version, "dl_device": dl_device, "copy": copy}
        return whole.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        on_host = client() or self._array.mesh.device == "cpu"
        return _DLPACK_HOST if on_host else self._array.local.__dlpack_device__()

    def __copy__(self, memo: object = None) -> Array:
        return Array(self._unwrapped().copy("K"))

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Function, tuple[Any, ...]]:
        """A fitted model's arrays are small, so it can be saved."""
        return _unpickled, (np.asarray(self),)

    def __format__(self, spec: str) -> str:
        return format(self._unwrapped(), spec)

    def __repr__(self) -> str:
        return f"Array({self._array!r})"

    def _at_hand(self, copy: bool | None) -> ShardedArray:
        """Libraries hand small results to NumPy, wherever those have come to lie."""
        x = self._unwrapped()
        return replicated(x) if x.size <= devices.SMALL and copy is not False else x

    def _not_at_hand(self, taker: str) -> str:
        return (
            f"{taker} was asked to take all of an array of shape {self.shape}, but it lies on the "
            f"ranks as {self._array.sharding!r}. Only up to {devices.SMALL} elements are gathered "
            "unasked, and none with copy=False.\nCall ms.asarray(x).gather() for the whole array. "
            "If a library asked, that function lacks Array API support, or it is not switched on: "
            "set SCIPY_ARRAY_API=1 and sklearn.set_config(array_api_dispatch=True)."
        )


def _unpickled(plain: NDArray[Any]) -> Array:
    return Array(converting.array(plain, sharding=chosen(None).sharding(plain.shape)))
