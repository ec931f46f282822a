"""`x.flat`."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import scalar_if_0d
from mpishard.arrays.core.dispatch import implements, unsupported
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.indexing.flat import flat_points, repeated_to, write_cyclic
from mpishard.arrays.indexing.selection import stored
from mpishard.arrays.indexing.subscripts import fitted_mask, normalized


def _compared(compare: Any) -> Any:
    return lambda self, other: compare(self.base.reshape(-1), other)


class FlatIterator:
    """The elements in C order. All ranks step through it together, and each element costs a message."""

    def __init__(self, base: ShardedArray) -> None:
        self.base, self.index = base, 0

    @property
    def coords(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def copy(self) -> Any:
        return self.base.flatten()

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> FlatIterator:
        return self

    def __next__(self) -> Any:
        if self.index == len(self):
            raise StopIteration
        element = self.base[self.coords]
        self.index += 1
        return element

    def __getitem__(self, index: Any) -> Any:
        entry = self._entry(index)
        return self.copy() if entry is ... else scalar_if_0d(flat_points(self.base, entry).read())

    def __setitem__(self, index: Any, value: Any) -> None:
        x, entry = self.base, self._entry(index)
        x._writable()
        if entry is not ...:
            write_cyclic(flat_points(self.base, entry), value)
        elif (values := stored(value, x.dtype).reshape(-1)).size == 1:
            assign(x, values)
        elif values.size:
            assign(x, repeated_to(values, x.size, x).reshape(x.shape))

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise unsupported("x.flat as an array (use x.ravel())")

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _compared, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )

    def _entry(self, index: Any) -> Any:
        """An ellipsis for all elements, else an array of positions."""
        entries = index if isinstance(index, tuple) else (index,)
        entry = normalized(entries[0]) if len(entries) == 1 else None
        if entry is None:
            raise IndexError(f"x.flat takes one integer, slice or array, but was given {index!r}")
        if isinstance(entry, slice):
            elements = range(len(self))[entry]
            if elements == range(len(self)):
                return ...
            return np.arange(elements.start, elements.stop, elements.step, like=self.base)
        if isinstance(entry, int | np.integer):
            return np.array(entry)
        if entry is ... or entry.dtype != bool:
            return entry
        if entry.ndim > 1:  # NumPy's refusal differs from version to version.
            np.empty(0).flat[np.empty((0,) * entry.ndim, bool)]
        return fitted_mask(entry, (len(self),), 0).nonzero()[0]


implements(np.flatiter)(FlatIterator)
