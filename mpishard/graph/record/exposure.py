"""Tells whether a running function can reach a block's memory through a plain array.

What it does with that array is not recorded, so no call on the block may wait. In doubt, it can.
"""

import gc
import sys
from collections.abc import Iterable
from functools import cached_property
from traceback import walk_stack
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any
from weakref import ref

import numpy as np

from mpishard.ops.core.operands import bytes_of

_LEAST_BYTES = 1 << 19
"""For a smaller array, the search costs more than waiting could gain."""
_MOST_OBJECTS = 4000
_LIBRARIES = {*sys.stdlib_module_names, "mpi4py", "mpishard", "numpy", "scipy"}
"""They keep none of the user's arrays in their modules and classes."""
_ATOMS = {NoneType, bool, int, float, complex, str, bytes, range, np.float64, np.ufunc}
_TRAVERSABLE = 1 << 14  # Py_TPFLAGS_HAVE_GC


class Exposure:
    def __init__(self, outermost: CodeType | None, *roots: Any) -> None:
        """`roots` are the function and its arguments, and `outermost` is what calls it."""
        self._outermost, self._roots = outermost, roots

    def includes(self, block: Any, hook: Any) -> bool:
        """A view that was lent under this deferral's `hook` may be anywhere, even on the stack."""
        links = [link for loan in block.loans if (link := loan()) is not None]
        if not links:
            return False
        if bytes_of(block.spec) < _LEAST_BYTES or any(x is True or x.hook == hook for x in links):
            return True
        arrays = self._arrays
        return arrays is None or any(np.may_share_memory(x, y) for x in links for y in arrays)

    @cached_property
    def _arrays(self) -> list[Any] | None:
        waiting, seen, found = list(self._roots), {}, []
        for frame, _ in walk_stack(sys._getframe()):  # It may have taken a view out of its place.
            if frame.f_code is self._outermost:
                break
            if not _is_library(frame.f_globals.get("__name__")):
                waiting += frame.f_locals.values()
        while waiting:
            if type(value := waiting.pop()) in _ATOMS or id(value) in seen:
                continue
            seen[id(value)] = value
            if type(value) is np.ndarray and not value.dtype.hasobject:
                found.append(value)
            elif len(seen) > _MOST_OBJECTS or (parts := _parts(value)) is None:
                return None
            else:
                waiting += parts
        return found


def _parts(value: Any) -> Iterable[Any] | None:
    """What code can get from it. None if it may hold something that does not show."""
    kind = type(value)
    if isinstance(value, ModuleType | type):
        if _is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__):
            return ()
        return *vars(value).values(), *getattr(value, "__bases__", ())
    if kind is FunctionType:
        names = set() if _is_library(value.__module__) else _names_in(value.__code__)
        everything = not names.isdisjoint(("globals", "eval", "exec", "modules", "_getframe"))
        found = [x for name, x in value.__globals__.items() if everything or name in names]
        imported = [sys.modules[name] for name in names & sys.modules.keys()]
        return (
            *found,
            *imported,
            value.__closure__,
            value.__defaults__,
            value.__kwdefaults__,
            vars(value),
        )
    if kind.__module__.startswith("mpishard."):
        return (getattr(value, "__wrapped__", None),) if callable(value) else ()
    if kind is ref:
        return (value(),)
    if kind.__flags__ & _TRAVERSABLE and not isinstance(value, np.ndarray):
        return *gc.get_referents(value), kind
    opaque = isinstance(value, np.ndarray | np.flatiter | np.nditer | np.void | np.broadcast)
    return () if _is_library(kind.__module__) and not opaque else None


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
