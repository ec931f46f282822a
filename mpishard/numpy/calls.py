"""Runs one of NumPy's calls where it belongs: on the ranks, or in NumPy on the controller."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from operator import getitem, setitem
from typing import Any
from zlib import crc32

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import filled, new_spec, shard
from mpishard.errors import ShardingError
from mpishard.executor.context import current
from mpishard.executor.memory.loans import is_only_holder
from mpishard.layout.box import whole
from mpishard.numpy.layouts import align
from mpishard.numpy.sizes import home_dim, limit, split_along
from mpishard.numpy.starting import make_ready
from mpishard.numpy.storage import Storage, fetched, in_own_order, laid_out, scattered
from mpishard.numpy.views import View

Function = Callable[..., Any]

NOT_DISTRIBUTED = (TypeError, NotImplementedError, ShardingError)
"""What the ranks' functions raise for a call that they leave out. If it is wrong, NumPy will too."""
_LARGEST_REPLICA = 1 << 13  # Elements of a plain operand that all ranks are sent in any case.
_LARGEST_COMPARED = 4 << 20  # Bytes.
_ARRAYS = ShardedArray, np.ndarray
_NESTED = (*_ARRAYS, list, tuple)
_HOLE = np.empty(0)
_LONGEST_SEARCH = 64  # A longer list is one of arrays only if it starts with one.


class _NeedsNumPy(NotImplementedError):
    """The call would write, or give a view of, the ranks' copy of a plain array."""


def call(
    function: Function,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    size: int = 0,
    elementwise: bool = False,
) -> Any:
    """`function` takes plain and sharded arrays alike. `size` is the result's, if that may be larger."""
    views = views_in([*arguments, *keywords.values()])
    if not views and hasattr(function, "_implementation"):
        # NumPy has found one where we do not look, as in a deque, and would only ask us again.
        return new_result(function._implementation(*arguments, **keywords), arguments, keywords)
    if (largest := max([size, *[view.size for view in views]])) < limit.elements:
        return on_controller(function, arguments, keywords, may_distribute=True)
    if elementwise or function not in (getitem, setitem):  # A lookup touches only a part.
        limit.distributed += largest
    try:
        return distributed(function, arguments, keywords, views, elementwise)
    except NOT_DISTRIBUTED:
        pass  # Outside the handler, so that an error is only NumPy's own.
    return on_controller(function, arguments, keywords)


def distributed(
    function: Function,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    views: Sequence[View],
    elementwise: bool = False,
) -> Any:
    arrays = [view.resolved() for view in views]
    if any(isinstance(array, np.ndarray) for array in arrays):
        raise _NeedsNumPy
    if elementwise and len(views) > 1 and align(views, arrays):
        arrays = [view.resolved() for view in views]
    resolved, copies = dict(zip(map(id, views), arrays)), list[ShardedArray]()
    originals: dict[int, Any] = {}

    def operand(value: Any) -> Any:
        if isinstance(value, View):
            return resolved[id(value)]
        if not isinstance(value, np.ndarray):
            return value
        if getattr(value, "stands_for_ndarray", False):
            original, value = value, value.view(np.ndarray)
            originals[id(value)] = original
        if type(value) is not np.ndarray or value.dtype.hasobject:
            raise _NeedsNumPy
        if value.size < max(limit.elements, _LARGEST_REPLICA):
            return value
        copies.append(copy := spread(value, home_dim(value.shape)))
        return copy

    given = _all_replaced(arguments, keywords, operand)
    try:
        found = function(*given[0], **given[1])
    except ValueError as error:
        if copies and "read-only" in str(error):
            raise _NeedsNumPy from None
        raise
    if type(found) is ShardedArray and found._alias is None and not any(found is x for x in arrays):
        return fresh(found)

    def result(path: tuple[int, ...], x: Any) -> Any:
        if isinstance(x, np.ndarray):  # It may be one that was given, as `out` is.
            return originals.get(id(x), x)
        if not isinstance(x, ShardedArray):
            return x
        for view, array in zip(views, arrays):
            if x is array:
                return view
        for view, array in zip(views, arrays):
            if _are_linked(x, array):
                step = partial(_step, function, _with_hole(given, array), path)
                return _view_of(view, array, step, x)
        if any(_are_linked(x, copy) for copy in copies):
            raise _NeedsNumPy
        return fresh(x)

    return _each_result(result, (), found)


def on_controller(
    function: Function,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    may_distribute: bool = False,
) -> Any:
    """NumPy's own function, on copies of the sharded arrays. What it writes is carried back."""
    views = views_in([*arguments, *keywords.values()])
    outs = {id(view) for view in views_in([keywords.get("out")])}
    outs |= {id(arguments[0])} if getattr(function, "__name__", "") == "at" else set()
    copies, before = {}, dict[int, bytes | int | None]()
    for view in views:
        view._small()
        if isinstance(array := view.form.resolved(), np.ndarray):
            copies[id(view)] = view.resolved()
            continue
        copies[id(view)] = copy = view.fetch()
        if view.size >= limit.elements or view.selection is None:
            copies[id(view)] = copy = in_own_order(copy, view.resolved())
        # To compare a large one afterwards would cost more than a second try.
        is_large = copy.nbytes > _LARGEST_COMPARED and id(view) not in outs
        if is_large or not array._aliased().writeable:
            copy.flags.writeable = False
        else:
            before[id(view)] = None if id(view) in outs else copy.tobytes()

    def run() -> Any:
        plain = partial(_looked_up, copies)
        return _called(function, arguments, keywords, plain)

    try:
        found = run()
    except ValueError as error:
        locked = [
            view for view in views if not copies[id(view)].flags.writeable and view._alias.writeable
        ]
        if not (locked and ("read-only" in str(error) or "writ" in str(error))):
            raise
        for view in locked:
            copies[id(view)] = copies[id(view)].copy("K")
            before[id(view)] = crc32(copies[id(view)].tobytes())
        found = run()
    for view in views:
        if id(view) in before and _has_changed(copies[id(view)], before[id(view)]):
            view.store(copies[id(view)])

    own = {id(copies[id(view)]): view for view in views}
    moved = [
        copies[id(view)]
        for view in views
        if id(view) in before or not copies[id(view)].flags.writeable
    ]
    results = [x for x in _arrays_in([found]) if id(x) not in own]
    if any(np.may_share_memory(x, copy) for x in results for copy in moved):
        if may_distribute:
            with suppress(*NOT_DISTRIBUTED):
                return distributed(function, arguments, keywords, views)
        return pinned(function, arguments, keywords)
    given = {id(x) for x in _arrays_in([*arguments, *keywords.values()])}
    return replaced(
        found,
        lambda x: own[id(x)] if id(x) in own else x if id(x) in given or not views else fresh(x),
    )


def pinned(function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """For one of NumPy's functions whose result goes on using the arrays' memory."""
    views = views_in([*arguments, *keywords.values()])
    pins = [view.form.storage.pin() for view in views]  # noqa: F841
    plain = partial(_looked_up, {id(view): view.resolved() for view in views})
    return _called(function, arguments, keywords, plain)


def fresh(x: Any) -> Any:
    """A new array as the script gets it: plain if it is small, and else split over all ranks."""
    if type(x) is ShardedArray:
        shape, _, sharding = x._value.spec
        if prod(shape) < limit.elements:
            return Plain.kept(in_own_order(fetched(x, whole(shape)), x))
        if shape and not (any(sharding.axes) and sharding.mesh.size == current().default_mesh.size):
            x = laid_out(x, home_dim(shape))
    elif type(x) is not np.ndarray:
        return x
    elif x.size < limit.elements or x.dtype.hasobject or not _is_own(x):
        return Plain.kept(x)
    else:
        make_ready()
        try:
            x = scattered(x)
        except ShardingError:  # A dtype that the ranks cannot hold.
            return x
    return View.of(Storage(x), (), x)


def new_result(found: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`fresh`, unless it is one of the arguments, as `out` is."""
    return found if is_given(found, arguments, keywords) else fresh(found)


def is_given(found: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    return id(found) in map(id, (*arguments, *keywords.values()))


def spread(plain: Any, dim: int) -> ShardedArray:
    """The ranks' copy of a plain operand, which must not be written."""
    make_ready()
    compact = plain[tuple(slice(None) if stride else slice(1) for stride in plain.strides)]
    if compact.size < _LARGEST_REPLICA:
        x = filled(new_spec(plain.shape, plain.dtype, split_along(dim)), range(plain.ndim), compact)
    else:
        x = shard(plain, split_along(dim))
    x._alias = x._aliased()._replace(writeable=False)
    return x


class Plain:
    """What is done to a new plain array. `growing.py` sets it."""

    kept: Callable[[Any], Any]


def views_in(values: Sequence[Any]) -> list[View]:
    return list({id(x): x for x in _arrays_in(values) if isinstance(x, View)}.values())


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to the arrays, also to those within lists and tuples."""
    if isinstance(value, ShardedArray | np.ndarray):
        return change(value)
    if isinstance(value, list | tuple) and _holds_arrays(value):
        return _rebuilt(value, [replaced(each, change) for each in value])
    return value


def _all_replaced(
    arguments: Sequence[Any], keywords: Mapping[str, Any], change: Callable[[Any], Any]
) -> tuple[list[Any], dict[str, Any]]:
    return (
        [replaced(x, change) for x in arguments],
        {key: replaced(x, change) for key, x in keywords.items()},
    )


def _called(
    function: Function,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    change: Callable[[Any], Any],
) -> Any:
    arguments, keywords = _all_replaced(arguments, keywords, change)
    return function(*arguments, **keywords)


def _holds_arrays(items: Sequence[Any]) -> bool:
    return len(items) <= _LONGEST_SEARCH or isinstance(items[0], _NESTED)


def _arrays_in(values: Sequence[Any]) -> list[Any]:
    found = []
    for each in values:
        if isinstance(each, _ARRAYS):
            found.append(each)
        elif isinstance(each, list | tuple) and _holds_arrays(each):
            found += _arrays_in(each)
    return found


def _each_result(change: Function, path: tuple[int, ...], found: Any) -> Any:
    """No closure, since one that calls itself would keep the arrays until Python collects garbage."""
    if isinstance(found, list | tuple) and _holds_arrays(found):
        return _rebuilt(
            found, [_each_result(change, (*path, n), x) for n, x in enumerate(found[:])]
        )
    return change(path, found)


def _rebuilt(like: Any, items: list[Any]) -> Any:
    return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)


def _looked_up(arrays: Mapping[int, Any], x: Any) -> Any:
    if isinstance(x, ShardedArray) and not isinstance(x, View):
        return fetched(x, whole(x.shape))
    return arrays.get(id(x), x)


def _has_changed(copy: Any, before: bytes | int | None) -> bool:
    return before is None or before != (
        copy.tobytes() if type(before) is bytes else crc32(copy.tobytes())
    )


def _is_own(x: Any) -> bool:
    """Whether nothing else has its memory."""
    return x.flags.writeable and (
        x.base is None
        or (type(x.base) is np.ndarray and x.base.flags.owndata and is_only_holder(x))
    )


def _are_linked(x: ShardedArray, other: ShardedArray) -> bool:
    return bool(
        x._alias and other._alias and x._alias.memory.counter is other._alias.memory.counter
    )


def _view_of(view: View, array: ShardedArray, step: Function, x: ShardedArray) -> View:
    storage, recipe = view.form.storage, (*view.recipe, step)
    if x._aliased().memory is not array._aliased().memory:
        storage = storage.linked_copy(x, recipe)
        return View.of(storage, (), storage.array)
    owner = storage.array
    if (x.shape, x.dtype, x._aliased()[1:]) == (owner.shape, owner.dtype, owner._aliased()[1:]):
        recipe = ()  # Or a loop that turns an array to and fro would make it ever longer.
    return View.of(storage, recipe, x)


def _with_hole(given: tuple[Any, Mapping[str, Any]], array: ShardedArray) -> Any:
    """Only the other arrays' shapes can matter to a view, and they must not be kept alive."""

    def kept(x: Any) -> Any:
        if isinstance(x, ShardedArray):
            return _HOLE if x is array else np.broadcast_to(np.zeros((), x.dtype), x.shape)
        return x

    return _all_replaced(given[0], given[1], kept)


def _step(function: Function, given: Any, path: tuple[int, ...], array: Any) -> Any:
    def fill(x: Any) -> Any:
        return array if x is _HOLE else x

    found = _called(function, given[0], given[1], fill)
    for number in path:
        found = found[number]
    return found
