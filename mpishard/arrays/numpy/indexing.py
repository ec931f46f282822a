"""`x[index]`, `x[index] = value` and `ufunc.at(x, index, value)`."""

import operator
import sys
from opcode import opmap
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import scalar_if_0d
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import assign, writing_to
from mpishard.arrays.core.views import sliced, view
from mpishard.arrays.indexing import deferred
from mpishard.arrays.indexing.masking import Masked
from mpishard.arrays.indexing.selection import Points, stored
from mpishard.arrays.indexing.subscripts import (
    are_basic,
    as_points,
    basic_index,
    normalized,
    selected,
)
from mpishard.arrays.indexing.unsized import Unsized
from mpishard.ops.indexing.fields import field_p, fields_of


@implements(operator.getitem)
def getitem(x: ShardedArray, index: Any) -> Any:
    entries = index if isinstance(index, tuple) else (index,)
    if are_basic(entries):
        found = sliced(x, basic_index(entries, x.shape))
        return found if found._value.spec.shape or ... in entries else scalar_if_0d(found)
    if _names_fields(x, index):
        return _field(x, index)
    if are_basic(entries := tuple(map(normalized, entries))):
        return getitem(x, entries)
    selection = selected(x, entries)
    found = selection.probe() if isinstance(selection, Points) else deferred.read(selection)
    return found if found.ndim or any(entry is ... for entry in entries) else scalar_if_0d(found)


@implements(operator.setitem)
def setitem(x: ShardedArray, index: Any, value: Any) -> None:
    x._writable()
    if type(index) is int and isinstance(value, ShardedArray):
        _refuse_shuffle(x, value)
    entries = index if isinstance(index, tuple) else (index,)
    if are_basic(entries):
        assign(sliced(x, basic_index(entries, x.shape)), value)
    elif _names_fields(x, index):
        assign(_field(x, index), value)
    elif are_basic(entries := tuple(map(normalized, entries))):
        setitem(x, entries, value)
    else:
        selection, (first, *others) = selected(x, entries), entries
        if isinstance(value, Unsized) and isinstance(selection, Masked):
            value.store(selection.x, selection.mask, selection.axis)
            return
        value = stored(value, x.dtype)
        if not others and first.dtype == bool and first.shape == x.shape and value.ndim > 1:
            raise TypeError("values for a mask of the array's full shape must be 0-d or 1-d")
        selection.write(value)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, /, *values: Any) -> None:
    if ufunc.nout != 1 or ufunc.nin > 2 or len(values) != ufunc.nin - 1:
        raise ValueError(
            f"{ufunc.__name__}.at needs a ufunc with one result, and values only if it is binary"
        )
    entries = [*map(normalized, indices if isinstance(indices, tuple) else (indices,))]
    with writing_to(a, *entries, *values) as target:
        if are_basic(entries):
            target = sliced(target, basic_index(entries, target.shape))[None]
            entries = [np.array(0)]
        as_points(selected(target, entries)).combine(ufunc, *values)


def _refuse_shuffle(x: ShardedArray, row: ShardedArray) -> None:
    """NumPy's `shuffle` does not dispatch, and swaps views of rows, which loses half of them.

    All that shows of it is compiled code that assigns a row of `x`, where Python's would subscript.
    """
    if row._alias is None or row._alias.memory is not x._aliased().memory:
        return
    caller = sys._getframe(4)  # Past `setitem`, `dispatch` and `__setitem__`.
    code = caller.f_code
    by_subscript = code.co_code[caller.f_lasti] == opmap["STORE_SUBSCR"]
    if not by_subscript and {"setitem", "__setitem__"}.isdisjoint(code.co_names):
        raise TypeError(
            "compiled code, such as NumPy's shuffle, is moving rows of a sharded array as if they "
            "were copies, but they are views.\nUse ms.random.shuffle(x), or assign x[j].copy()."
        )


def _names_fields(x: ShardedArray, index: Any) -> bool:
    names = index if isinstance(index, list) and index else [index]
    return x.dtype.names is not None and all(isinstance(name, str) for name in names)


def _field(x: ShardedArray, index: str | list[str]) -> ShardedArray:
    names = index if isinstance(index, str) else tuple(index)
    inner = fields_of(np.empty((), x.dtype), names).strides
    return view(field_p, x, (*x._aliased().strides, *inner), names=names)
