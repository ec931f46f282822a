"""Lets arrays that meet lie alike, by moving one of them for good and not at every step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpishard.arrays.core.aliases import is_c_order
from mpishard.arrays.core.array import ShardedArray
from mpishard.numpy.views import View

_MOST_MOVES = 3
"""An array that is pulled both ways then stays, and is moved for each call."""


def align(views: Sequence[View], arrays: Sequence[ShardedArray]) -> bool:
    """For the operands of an elementwise call, and what they resolve to. True if any has moved.

    The latest array decides, so constants follow the results of an FFT. But a transposed one gives way.
    """
    size = max([view.size for view in views])
    splits = [
        _split_dim(array) if view.size == size else None for view, array in zip(views, arrays)
    ]
    if len({*splits, None}) <= 2:
        return False
    found = [each for each in zip(views, arrays, splits) if each[2] is not None]
    leader, _, wanted = max(
        found, key=lambda each: (is_c_order(each[1]._aliased().strides), each[0].form.storage.age)
    )
    done = {leader.form.storage}
    for view, array, split in found:
        storage = view.form.storage
        if split == wanted or storage in done or storage.is_special or storage.moves >= _MOST_MOVES:
            continue
        assert wanted
        if -wanted <= array.ndim and array.shape[wanted] > 1:
            owner = storage.array
            step, steps = abs(array._aliased().strides[wanted]), owner._aliased().strides
            dims = [dim for dim, n in enumerate(owner.shape) if steps[dim] <= step < steps[dim] * n]
            if dims and dims[0] - owner.ndim != _split_dim(owner):
                storage.split_along(dims[0])
                done.add(storage)
    return len(done) > 1


def as_old_as(operands: Sequence[View], result: Any) -> Any:
    """What is computed from constants alone must not lead where they would follow."""
    if isinstance(result, View) and operands:
        result.form.storage.age = max([each.form.storage.age for each in operands])
    return result


def _split_dim(array: ShardedArray) -> int | None:
    """Counted from the end, as broadcasting does."""
    shape, _, sharding = array._value.spec
    for dim, names in enumerate(sharding.axes):
        if names:
            return dim - len(shape) if sharding.mesh.size > 1 else None
    return None
