"""The large array of an unchanged script. It does all that an `ndarray` does."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from mpishard.numpy import indexing
from mpishard.numpy.arithmetic import apply_ufunc, operators, takes_over, unary
from mpishard.numpy.calls import (
    Function,
    call,
    fresh,
    on_controller,
    pinned,
    replaced,
)
from mpishard.numpy.growing import grown, result_shape
from mpishard.numpy.inspecting import Flags, as_printed, stand_in
from mpishard.numpy.lending import instruction, is_scipys, lent, shares_memory
from mpishard.numpy.sizes import limit
from mpishard.numpy.storage import Storage, scattered
from mpishard.numpy.views import Form, View

_FULL_RO = 0x11C  # inspect.BufferFlags has it from Python 3.12 on.
_TAKE_BUFFERS = {"memoryview", "bytes", "bytearray"}
_COMPAT = "array_api_compat"
_ELEMENTWISE = {np.where, np.clip, np.copyto, np.isclose, np.putmask}
_INQUIRIES = {
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.iscomplexobj,
    np.isrealobj,
    np.can_cast,
    np.common_type,
}


class HoldsLarge(Exception):
    """Stops NumPy's `array` before it gathers a member of a list."""

    callers: set[Any] = set()  # noqa: RUF012


@cache
def _method_named(name: str) -> Function:
    """As a function that takes plain and sharded arrays alike."""
    return lambda x, /, *arguments, **keywords: getattr(x, name)(*arguments, **keywords)


def _method(name: str, run: Callable[..., Any] = call) -> Function:
    def method(self: Array, /, *arguments: Any, **keywords: Any) -> Any:
        return run(_method_named(name), (self, *arguments), keywords)

    method.__name__, method.__doc__ = name, getattr(np.ndarray, name).__doc__
    return method


def _attribute(name: str) -> property:
    get = operator.attrgetter(name)
    return property(
        lambda self: call(get, (self,), {}), lambda self, value: get(self).__setitem__(..., value)
    )


class Array(View):
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_priority__, device = 0.0, "cpu"
    _of_own_kind = staticmethod(fresh)
    """What `returned` makes of a result, if it was given one of these."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(map(takes_over, inputs)) and not any(
            isinstance(x, np.ndarray) and takes_over(x) for x in inputs
        ):
            return on_controller(getattr(ufunc, method), inputs, keywords)
        is_plain = method == "__call__" and not ufunc.signature
        if is_plain and not keywords:
            return apply_ufunc(ufunc, inputs)
        function = getattr(ufunc, method)
        if "out" not in keywords and (shape := result_shape(ufunc, method, inputs)):
            return grown(function, inputs, keywords, shape, is_plain)
        return call(function, inputs, keywords, elementwise=is_plain)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function in _INQUIRIES:
            return function(
                *[stand_in(x) if type(x) is Array else x for x in arguments], **keywords
            )
        if function in (np.shares_memory, np.may_share_memory):
            return shares_memory(function, arguments, keywords)
        found = call(function, arguments, keywords, elementwise=function in _ELEMENTWISE)
        if is_scipys(caller := sys._getframe(1)):
            return replaced(found, lambda x: lent(x, caller) if type(x) is Array else x)
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        caller = sys._getframe(1)
        if caller.f_code in HoldsLarge.callers:
            raise HoldsLarge
        return lent(self, caller, dtype, copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Only for code that reads it by name, as Pillow does. NumPy is to call `__array__`."""
        if not instruction(sys._getframe(1)).startswith("LOAD_ATTR"):
            raise AttributeError("__array_interface__")
        plain = np.ascontiguousarray(self.__array__())
        return {
            **plain.__array_interface__,
            "data": plain.data.toreadonly(),
            "strides": plain.strides,
        }

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """By this, SciPy knows to convert it. It must be the one that the caller has for NumPy."""
        library, found, _ = str(sys._getframe(1).f_globals.get("__package__")).partition(_COMPAT)
        return import_module(f"{library}{found}.numpy") if found else np

    def __dlpack__(self, **keywords: Any) -> Any:
        return pinned(_method_named("__dlpack__"), (self,), keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __buffer__(self, flags: int) -> memoryview:
        """NumPy tries this first, with the flags of `memoryview`, but is to call `__array__`."""
        if flags == _FULL_RO and _TAKE_BUFFERS.isdisjoint(sys._getframe(1).f_code.co_names):
            raise BufferError("this array is split over the ranks.\nPass memoryview(x) instead.")
        return memoryview(self.__array__())

    __getitem__, __setitem__ = indexing.getitem, indexing.setitem
    __add__, __radd__, __iadd__ = operators("add")
    __sub__, __rsub__, __isub__ = operators("sub")
    __mul__, __rmul__, __imul__ = operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators("floordiv")
    __mod__, __rmod__, __imod__ = operators("mod")
    __pow__, __rpow__, __ipow__ = operators("pow")
    __lshift__, __rlshift__, __ilshift__ = operators("lshift")
    __rshift__, __rrshift__, __irshift__ = operators("rshift")
    __and__, __rand__, __iand__ = operators("and")
    __or__, __ror__, __ior__ = operators("or")
    __xor__, __rxor__, __ixor__ = operators("xor")
    __matmul__, __rmatmul__, __imatmul__ = operators("matmul")
    __divmod__, __rdivmod__ = operators("divmod")[:2]
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        operators(name)[0] for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )
    __neg__, __pos__, __abs__, __invert__ = map(
        unary, (operator.neg, operator.pos, operator.abs, operator.invert)
    )
    T, mT, real, imag = map(_attribute, ("T", "mT", "real", "imag"))

    def __iter__(self) -> Any:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return indexing.iterate(self)

    @property
    def flat(self) -> indexing.Flat:
        return indexing.Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        indexing.Flat(self)[...] = values

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        found = self.reshape(shape)
        if not (
            found.form.storage.first is self.form.storage.first
            if isinstance(found, View)
            else np.shares_memory(found, self)
        ):
            raise AttributeError(
                f"this array cannot take the shape {shape} in place.\nUse reshape, which can copy."
            )
        self._become_view(found, operator.methodcaller("reshape", found.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._become_view(self.view(dtype), operator.methodcaller("view", dtype))

    @property
    def strides(self) -> tuple[int, ...]:
        array = self.resolved()
        return tuple(array.strides if isinstance(array, np.ndarray) else array._aliased().strides)

    @property
    def flags(self) -> Any:
        # Before SciPy 1.17, it hands a writeable array to compiled code without converting it.
        if sys._getframe(1).f_globals.get("__name__") == "scipy.interpolate._rgi":
            return np.broadcast_to(0, self.shape).flags
        return Flags(self)

    @property
    def base(self) -> Any:
        """An array that has all of a view's memory, though not the very object that it was made from."""
        storage = self.form.storage.first
        if storage is self.form.storage and not self.recipe:
            return None
        owner = storage.current()
        return owner if isinstance(owner, np.ndarray) else View.of(storage, (), owner)

    @property
    def data(self) -> Any:
        # In `variable[:] = x`, netCDF4 asks for it to tell whether `x` needs converting.
        if instruction(sys._getframe(1)) in ("STORE_SUBSCR", "STORE_SLICE"):
            raise AttributeError("data")
        return pinned(operator.attrgetter("data"), (self,), {})

    ctypes = property(lambda self: pinned(operator.attrgetter("ctypes"), (self,), {}))

    def view(self, *arguments: Any, **keywords: Any) -> Any:
        kinds = [
            x
            for x in (*arguments, *keywords.values())
            if isinstance(x, type) and issubclass(x, np.ndarray)
        ]
        is_subclass = any(kind != np.ndarray for kind in kinds)
        return (pinned if is_subclass else call)(
            _method_named("view"), (self, *arguments), keywords
        )

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        wanted = shape[0] if len(shape) == 1 else shape
        if np.prod(wanted) == self.size and self.flags.c_contiguous:  # Its views stay.
            self.shape = wanted
            return
        plain = self.fetch()
        plain.resize(*shape, refcheck=False)
        array = scattered(plain)
        self._become(View.of(Storage(array), (), array))

    def setflags(self, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
        if write is not None:
            step = partial(_with_writeable, bool(write))
            self._become_view(call(step, (self,), {}, int(limit.elements)), step)

    def __copy__(self, memo: object = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__array__(copy=True).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(as_printed(self))

    def __str__(self) -> str:
        return str(as_printed(self))

    def __format__(self, spec: str) -> str:
        return format(as_printed(self), spec)

    def _repr_html_(self) -> None:  # type: ignore[override]
        """A notebook shows its `repr`, as for NumPy's."""

    @property
    def index(self) -> Any:
        raise AttributeError("index")  # Libraries ask, to tell a pandas Series.

    @property
    def to_numpy(self) -> Function:
        """Without it, matplotlib's `hist` and `boxplot` would take the rows for the columns."""
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("matplotlib."):
            raise AttributeError("to_numpy")
        return self.__array__

    @property
    def _typ(self) -> str:
        """pandas takes `table[x]` for a list of labels, unless `x` has a type that it knows."""
        asker = sys._getframe(1)
        while asker.f_back and asker.f_code.co_name in ("_check", "_instancecheck"):
            asker = asker.f_back
        if not asker.f_code.co_name.startswith(("is_bool_indexer", "is_array_like")):
            raise AttributeError("_typ")
        return "extension"

    def _become(self, other: View) -> None:
        View.__init__(self, other.form, other.selection, other.shape, other.dtype)

    def _become_view(self, found: Any, step: Function) -> None:
        if not isinstance(found, View):  # It is pinned.
            form = Form(self.form.storage, (*self.recipe, step), None)
            found = Array(form, None, found.shape, found.dtype)
        self._become(found)


def _with_writeable(writeable: bool, x: Any) -> Any:
    found = x[...]
    if isinstance(found, np.ndarray):
        found.flags.writeable = writeable
    else:
        found._alias = found._aliased()._replace(writeable=writeable)
    return found


View.kind, Array.__name__, Array.__qualname__, Array.__module__ = (
    Array,
    "ndarray",
    "ndarray",
    "mpishard.numpy",
)
for _name, _member in vars(np.ndarray).items():
    if callable(_member) and not _name.startswith("_") and _name not in vars(Array):
        setattr(Array, _name, _method(_name, on_controller if _name == "tolist" else call))
