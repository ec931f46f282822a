"""`x[index]` and `x[index] = value` on a script's large arrays."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpishard.arrays.indexing.deferred import Deferred
from mpishard.arrays.indexing.subscripts import basic_index
from mpishard.executor.client import client
from mpishard.numpy.calls import call, fresh
from mpishard.numpy.sizes import limit
from mpishard.numpy.views import View
from mpishard.numpy.walks import Walk

_BASIC = {
    int,
    slice,
    type(None),
    type(...),
    *(np.dtype(code).type for code in np.typecodes["AllInteger"]),
}
_MOST_FIXED_INDICES, _MOST_SITES = 9, 4096
_CHUNK = 1 << 13
_indices: dict[tuple[Any, int], set[Any]] = {}
"""Those that each place in the program has assigned to."""


def getitem(x: View, key: Any) -> Any:
    if (walk := x.form.storage.walk) and (local := _element(walk, x, key)):
        return walk.window[local]
    if (plain := x._small()) is not None:
        return plain[key]
    if (view := _selected(x, key)) is None:
        found = call(operator.getitem, (x, key), {})
        if type(found) is Deferred:
            found.finished = fresh
        return found
    if view._shape or key is ... or (type(key) is tuple and ... in key):
        return view
    element = view.fetch()
    if element.dtype.names:  # NumPy's record is a view, and a write to this copy would be lost.
        element.flags.writeable = False
    return element[()]


def setitem(x: View, key: Any, value: Any) -> None:
    if (walk := x.form.storage.walk) and walk.is_written and (local := _element(walk, x, key)):
        walk.window[local] = value
    elif (plain := x._small()) is not None:
        plain[key] = value._plain() if isinstance(value, View) else value
    elif (view := _target(x, key)) is None:
        call(operator.setitem, (x, key, value), {})
    elif isinstance(value, View) and value.form is view.form and value.selection == view.selection:
        pass  # As after `x[key] += 1`.
    elif view.size >= limit.elements or _is_worth_recording(view):
        call(operator.setitem, (view, ..., value), {}, int(limit.elements), elementwise=True)
    else:
        view.store(value.fetch() if isinstance(value, View) else value)


def iterate(x: View) -> Iterator[Any]:
    if x.ndim != 1 or x.dtype.names:
        yield from (x[row] for row in range(len(x)))
        return
    at = 0
    while at < len(x):  # A chunk at a time, until the loop writes the array.
        state = _state(x)
        for element in x.select((range(len(x))[at : at + (_CHUNK if state else 1)],)).fetch():
            at += 1
            yield element
            if _state(x) != state:
                break


def _compares(compare: Any) -> Any:
    return lambda self, other: compare(self.base.reshape(-1), other)


class Flat:
    """`x.flat`"""

    def __init__(self, base: View) -> None:
        self.base = base
        self._elements: Iterator[Any] | None = None
        self.index = 0

    @property
    def coords(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Any:
        self._elements = self._elements or iter(self.base.reshape(-1))
        element = next(self._elements)
        self.index += 1
        return element

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer) and 0 <= key < len(self):
            return self.base[np.unravel_index(key, self.base.shape)]
        return call(lambda x, key: x.flat[key], (self.base, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        call(lambda x, key, value: x.flat.__setitem__(key, value), (self.base, key, value), {})

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.base.reshape(-1), dtype)

    def copy(self) -> Any:
        return self.base.flatten()

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(
        _compares, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    )


def _element(walk: Walk, x: View, key: Any) -> tuple[int, ...] | None:
    """The shortest way, for the loops that go element by element."""
    if x.selection is None and walk.form() is x.form and x._dtype.names is None:
        return walk.element(key if type(key) is tuple else (key,))
    return None


def _selected(x: View, key: Any) -> View | None:
    """None unless the index is basic."""
    entries = key if type(key) is tuple else (key,)
    for each in entries:
        if type(each) not in _BASIC:
            return None
    return x.select(basic_index(entries, x._shape))


def _target(x: View, key: Any) -> View | None:
    try:
        return _selected(x, key)
    except IndexError:
        x._writable()  # NumPy refuses a read-only array before it looks at the index.
        raise


def _is_worth_recording(view: View) -> bool:
    """A boundary condition rides along with its step. An index that moves would be planned each time."""
    if not ((remote := client()) and remote.is_recording):
        return False
    caller = sys._getframe(2)
    if len(_indices) > _MOST_SITES:
        _indices.clear()
    seen = _indices.setdefault((caller.f_code, caller.f_lasti), set())
    if len(seen) <= _MOST_FIXED_INDICES:
        seen.add(view.selection)
    return len(seen) <= _MOST_FIXED_INDICES


def _state(x: View) -> Any:
    storage = x.form.storage
    is_pinned = storage.is_special and isinstance(x.form.resolved(), np.ndarray)
    return None if is_pinned else (storage.version, storage.writes)
