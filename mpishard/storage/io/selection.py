"""What `load` takes from its files: they are joined along one dimension, and then indexed."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpishard.arrays.indexing.subscripts import basic_index, is_basic
from mpishard.layout.box import Box, Shape, shape_of, shifted, whole
from mpishard.layout.slicing import BasicIndex
from mpishard.planner.printing import array_text
from mpishard.storage.formats.interface import Entry
from mpishard.storage.io.joining import Part


class Selection:
    def __init__(self, parts: Sequence[Part], index: Any, axis: int) -> None:
        entries, self._axis = [part.entry for part in parts], axis
        shape = _joined_shape([part.path for part in parts], entries, axis)
        dtypes = list(dict.fromkeys(entry.dtype for entry in entries))
        self.dtype = np.result_type(*dtypes) if len(dtypes) > 1 else dtypes[0]
        self._index = _normalized(index, shape)
        self._box = tuple(
            range(entry, entry + 1) if isinstance(entry, int) else entry
            for entry in self._index
            if entry is not None
        )
        self.shape = shape_of(self.in_result(whole(shape_of(self._box)), 0))
        self.is_whole = self._index == whole(shape)
        self._rows = [entry.shape[axis] if entry.shape else 0 for entry in entries]

    def parts(self) -> Iterator[tuple[int, Box, int]]:
        """Each file that has elements to give: its number, their box in it, and the rows before them."""
        if not self._box:
            yield 0, (), 0
            return
        rows = self._box[self._axis]
        ascending, start = rows if rows.step > 0 else rows[::-1], 0
        for number, count in enumerate(self._rows):
            low, high = bisect_left(ascending, start), bisect_left(ascending, start + count)
            if rows.step < 0:
                low, high = len(rows) - high, len(rows) - low
            if low < high and all(self._box):
                yield number, _with(self._box, self._axis, shifted(rows[low:high], -start)), low
            start += count

    def in_result(self, box: Box, rows_before: int) -> Box:
        """Where some of a part's elements lie in the loaded array."""
        taken = iter(box and _with(box, self._axis, shifted(box[self._axis], rows_before)))
        spans = ((entry, range(1) if entry is None else next(taken)) for entry in self._index)
        return tuple(elements for entry, elements in spans if not isinstance(entry, int))


def _joined_shape(paths: Sequence[str], entries: Sequence[Entry], axis: int) -> Shape:
    first = entries[0]
    if len(entries) == 1:
        return first.shape
    for path, entry in zip(paths[1:], entries[1:]):
        numbers = {first.dtype.kind, entry.dtype.kind} <= set("biufc")
        alike = (
            numbers
            or np.can_cast(entry.dtype, first.dtype, "equiv")
            or (first.dtype.kind == entry.dtype.kind != "V")
        )
        if not (
            first.shape
            and entry.shape
            and _with(first.shape, axis, 0) == _with(entry.shape, axis, 0)
            and alike
        ):
            raise ValueError(
                f"cannot join the files along dimension {axis}: {paths[0]!r} holds "
                f"{array_text(first.shape, first.dtype)}, but {path!r} holds "
                f"{array_text(entry.shape, entry.dtype)}.\nGive files whose arrays differ only in "
                "the length of that dimension."
            )
    return _with(first.shape, axis, sum(entry.shape[axis] for entry in entries))


def _with(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _normalized(index: Any, shape: Shape) -> BasicIndex:
    entries = [] if index is None else list(index) if isinstance(index, tuple) else [index]
    for entry in entries:
        if not is_basic(entry):
            raise IndexError(
                f"index= takes integers, slices, None and ..., not {entry!r:.100}.\n"
                "Write it as in index=np.s_[0, 10:20], or index the loaded array."
            )
    if entries:
        np.broadcast_to(False, shape)[tuple(entries)]  # Raises NumPy's own errors.
    return basic_index(entries, shape)
